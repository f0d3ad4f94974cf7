"""Keeping each text column within `max_terms`, by dropping joins and never words: see docs/auto.md.

An input with far too many joins gets a preliminary pass that chooses which of them to count, so that memory is bounded.
After any counting or merging, the least frequent joins that exceed the limit are dropped.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask
from pusu.model.model import Model
from pusu.model.term_limit import list_limited_features
from pusu.text.ngrams import TermEncoder
from pusu.text.term_filter import MAX_PRIORITY, JoinSample, create_filter, deduplicate_joins
from pusu.training.counting import Backend, RowTracker
from pusu.training.row_hashes import hash_rows

MIN_CANDIDATE_JOINS = 1_000_000
"""Under a lower limit, this many joins are still counted, and the most frequent of them are kept."""

_MAX_OVERSHOOT = 1.5  # an input is counted without a filter if it has fewer joins than this many times the capacity
_ADMITTED_SHARE = 0.19  # of the capacity: admitted joins occur in many classes, so each takes more space
_ESTIMATE_BYTES = 1 << 20


class JoinSampler(RowTracker):
    is_preliminary = True

    def __init__(self, encoders: dict[str, TermEncoder], capacity: int) -> None:
        self.encoders, self.samples = (
            encoders,
            {name: JoinSample(capacity, int(_ADMITTED_SHARE * capacity)) for name in encoders},
        )

    def find_matches(self, batch: FeatureBatch, class_indices: np.ndarray, task: BatchTask) -> dict[str, np.ndarray]:
        entries = {}
        for name, encoder in self.encoders.items():
            texts = FeatureBatch(batch.size, {name: batch.texts[name]})
            priorities = hash_rows(texts, np.zeros(batch.size)) >> 20 & MAX_PRIORITY
            rows = np.flatnonzero(priorities <= self.samples[name].max_priority)
            entries[name] = _list_joins(encoder, texts.take(rows), priorities[rows])
        return entries

    def add_matches(self, matches: dict[str, np.ndarray]) -> None:
        for name, entries in matches.items():
            self.samples[name].add_entries(entries)

    def merge(self, other: Self) -> None:
        for name, sample in self.samples.items():
            sample.merge(other.samples[name])


def _list_joins(encoder: TermEncoder, batch: FeatureBatch, priorities: np.ndarray) -> np.ndarray:
    """The distinct joins of the only text column of `batch`, each as its hash | its lowest priority."""
    (texts,) = batch.texts.values()
    tokens, buffers = encoder.split_words(texts)
    hashes = encoder.hash_joins(tokens, buffers, batch.size)
    return deduplicate_joins(
        (hashes | priorities.repeat(np.diff(tokens.document_offsets[: batch.size + 1])))[hashes != 0]
    )


def _may_exceed(encoder: TermEncoder, sample: FeatureBatch, row_count: int, join_count: float) -> bool:
    """Whether `row_count` rows like the `sample` have `join_count` distinct joins, extrapolating by Heaps' law."""
    (texts,) = sample.texts.values()
    row_bytes = (texts.offsets[-1] - texts.offsets[0]) / sample.size
    if row_count * row_bytes < 4 * join_count:  # no language has a new join in every four bytes
        return False
    size = min(sample.size, max(8, int(_ESTIMATE_BYTES / row_bytes)))
    sizes = max(1, size // 4), size
    small, large = (len(_list_joins(encoder, sample.take(slice(0, n)), np.zeros(n, np.int64))) + 1 for n in sizes)
    exponent = math.log(large / small) / math.log(size / sizes[0]) if size > 1 else 1
    return large * (row_count / size) ** min(exponent, 1) > join_count


@contextmanager
def admit_joins(backend: Backend, model: Model, sample: FeatureBatch, row_count: int) -> Iterator[None]:
    """Within the block, the empty `model` and its empty copies count only as many joins as fit in memory."""
    capacity = max(model.options.term_limit or 0, MIN_CANDIDATE_JOINS)
    features = {
        name: (feature, encoder)
        for feature in list_limited_features(model)
        if model.options.term_limit and (encoder := feature.get_join_encoder())
        for name in feature.column_names
    }
    encoders = {
        name: encoder
        for name, (_, encoder) in features.items()
        if _may_exceed(
            encoder, FeatureBatch(sample.size, {name: sample.texts[name]}), row_count, _MAX_OVERSHOOT * capacity
        )
    }
    if encoders:
        sampler, silent_backend = JoinSampler(encoders, capacity), copy.copy(backend)
        silent_backend.progress = None
        silent_backend.count_rows(model.create_empty(model.target), [sampler])
        for name, joins in sampler.samples.items():
            entries = joins.select_entries()
            if joins.is_truncated:
                features[name][0].set_join_filter(create_filter(entries))
    yield
    for feature in list_limited_features(model):  # a cluster replaces the features
        feature.set_join_filter(None)
