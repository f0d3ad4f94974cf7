"""The stems of a text's words, so that a rare label is also predicted by other forms of its words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from pusu.data.batch import TOKEN_SEPARATOR, CsrMatrix, FeatureBatch, StringColumn
from pusu.features.base import PlanRequest
from pusu.features.discrete.text import TextFeature
from pusu.features.drift.rates import DriftReference
from pusu.features.summaries import Contribution
from pusu.native.jit import Bytes, Ints, OutBytes, OutInts, kernel
from pusu.native.threads import OrderedLock
from pusu.text.ngrams import TERM_COUNTS
from pusu.text.segmentation import SegmentedText

_STEM_LENGTH = 5
_SEPARATOR, _PLURAL_ENDING = ord(TOKEN_SEPARATOR), ord("s")


class StemFeature(TextFeature):
    """A stem is a word's first _STEM_LENGTH characters, without a final "s" if three others precede it."""

    type_name = "label stems"
    is_stacked = True
    can_drop_joins = False  # it has none

    @classmethod
    def plan_features(cls, request: PlanRequest) -> list[Self]:
        return super().plan_features(replace(request, ngrams=1))

    def _list_stems(self, texts: StringColumn) -> StringColumn:
        tokens, row_count = self.encoder.tokenizer(texts), len(texts.offsets) - 1
        token_count = tokens.document_offsets.item(row_count)
        data, offsets = (
            np.empty(tokens.starts.item(token_count) + token_count, np.uint8),
            np.zeros(row_count + 1, np.int64),
        )
        _join_stems(tokens.text, tokens.starts, tokens.document_offsets, data, offsets)
        return StringColumn(offsets, data[: offsets[-1]], is_tokenized=True)

    def encode_batch(self, batch: FeatureBatch, distinct: bool, lock: OrderedLock | None = None) -> CsrMatrix:
        return self.encoder.encode_texts(self._list_stems(batch.texts[self.name]), TERM_COUNTS, lock)

    def create_drift_references(
        self, count_scale: float, total_weight: float, class_factors: np.ndarray
    ) -> list[DriftReference]:
        """The column's words are compared instead."""
        return []

    def select_top_term_candidates(self) -> None:  # type: ignore[override]
        """The column's words are listed instead."""

    def create_contributions(
        self,
        row: FeatureBatch,
        ids: list[int],
        log_odds: list[float],
        absent_log_odds: float | None,
        subword_log_odds: Sequence[float] = (),
    ) -> list[Contribution]:
        """Each stem's log odds are divided equally among its occurrences."""
        segmented, scores = SegmentedText(self.encoder, row.texts[self.name]), dict(zip(ids, log_odds, strict=True))
        stems = self._list_stems(row.texts[self.name]).get_text(0).split(TOKEN_SEPARATOR)[:-1]
        stem_ids = self.encoder.vocabulary.encode_words(StringColumn.from_texts(stems), False).tolist()
        occurrences, totals = Counter(stem_ids), dict[str, float]()
        for word, stem_id in zip(segmented.token_words, stem_ids, strict=False):
            if stem_id in scores:
                totals[word] = totals.get(word, 0.0) + scores[stem_id] / occurrences[stem_id]
        spans = {word: segmented.words[word][0] for word in totals}
        return [
            Contribution(self.column_names, segmented.text[slice(*spans[word][0])], total, "word", tuple(spans[word]))
            for word, total in totals.items()
        ]


@kernel
def _join_stems(text: Bytes, starts: Ints, document_offsets: Ints, data: OutBytes, offsets: OutInts) -> None:
    size = 0
    for row in range(len(offsets) - 1):
        for token in range(document_offsets[row], document_offsets[row + 1]):
            length = 0
            for index in range(starts[token], starts[token + 1]):
                is_lead_byte = text[index] & 0xC0 != 0x80
                if is_lead_byte and length == _STEM_LENGTH:
                    break
                data[size], size, length = text[index], size + 1, length + is_lead_byte
            size -= length > 3 and data[size - 1] == _PLURAL_ENDING
            data[size], size = _SEPARATOR, size + 1
        offsets[row + 1] = size
