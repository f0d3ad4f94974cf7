"""Near-duplicate table rows, found by a gap in the distances to a row's nearest neighbours."""

from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask
from pusu.data.schema import Schema
from pusu.training.group_detection.distances import Neighbours, NumberIndices, RowDistances, select_numbers
from pusu.training.group_detection.linking import MAX_GROUP_ROWS, MIN_GROUPS, MIN_GROUPS_PER_CLASS, merge_pairs
from pusu.training.groups import Signature
from pusu.training.row_hashes import hash_rows, mix_matrix_rows

_MIN_COLUMNS = 2
_NEIGHBOUR_COUNT = 128
_SCREENING_PROBES, _PROBES = 40, 400
_MIN_LABEL_EFFECT = 0.025  # the fraction of probes whose label agrees before the gap and not after it
_MAX_LINK_RATIO = 0.7  # of a relative's distance, to that of a neighbour beyond the usual group
_BAND_COUNT = 6


class _GapRule(NamedTuple):
    """An excess is the fraction of rows with a gap, beyond that in a table of independent columns."""

    ratio: float  # a gap is a neighbour more than this many times as far as the one before
    min_excess: float
    min_labelled_excess: float  # if labels disagree `disagreement_ratio` times as often after the gap as before it
    disagreement_ratio: float
    scales_with_sampling: bool  # narrow gaps are too common in ordinary tables for a lower `min_labelled_excess`


_GAP_RULES = _GapRule(4, 0.35, 0.08, 5, True), _GapRule(2.01, 0.55, 0.33, 2, False)


class _Gaps(NamedTuple):
    """For each probe row that has a gap: the farthest neighbour before its last gap, and the nearest after it."""

    probe_count: int
    rows: np.ndarray
    inner_counts: np.ndarray
    inner_rows: np.ndarray
    outer_rows: np.ndarray

    @property
    def fraction(self) -> float:
        return len(self.rows) / self.probe_count

    def count_disagreements(self, class_indices: np.ndarray) -> list[int]:
        """Of the rows' labels with those of the inner and of the outer neighbours."""
        return (class_indices[self.rows] != class_indices[[self.inner_rows, self.outer_rows]]).sum(axis=1).tolist()


@dataclass
class GridSignature(Signature):
    """A key is the cell of a row in a randomly shifted grid, whose cells are wider than the differences in a group."""

    number_indices: NumberIndices
    cell_widths: np.ndarray  # 0 where related rows are equal
    category_names: list[str]  # those in which related rows are equal

    def compute_keys(self, batch: FeatureBatch, task: BatchTask | None) -> np.ndarray:
        seeds, is_binned = np.zeros(batch.size), self.cell_widths > 0
        categories = FeatureBatch(batch.size, categories={name: batch.categories[name] for name in self.category_names})
        keys = np.vstack([hash_rows(batch, seeds), np.tile(hash_rows(categories, seeds), (_BAND_COUNT, 1))])
        if len(self.cell_widths):
            values = select_numbers(batch, self.number_indices)
            with np.errstate(over="ignore"):
                positions = values[:, is_binned] / self.cell_widths[is_binned]
            for band, shifts in zip(
                keys[1:], np.random.default_rng(0).random((_BAND_COUNT, is_binned.sum())), strict=True
            ):
                values[:, is_binned] = np.floor(positions + shifts)
                mix_matrix_rows(values, band)
        return keys


def detect_similar_rows(
    batch: FeatureBatch, class_indices: np.ndarray, schema: Schema, sampling_rate: float
) -> tuple[Signature, np.ndarray, np.ndarray] | None:
    """The signature, keys and group indices, if enough of the distinct rows in `batch` have a near-duplicate."""
    metric = RowDistances.from_batch(batch, schema)
    if metric is None or len(metric.columns) < _MIN_COLUMNS:
        return None
    if (gaps := _detect_gaps(metric, class_indices, sampling_rate)) is None:
        return None
    # Some gaps are there by chance, so the closer pairs define what related rows are like.
    distances = metric.compute_distances(gaps.rows, gaps.inner_rows)
    is_close = distances <= 3 * np.median(distances)
    signature = _create_signature(batch, metric, gaps.rows[is_close], gaps.inner_rows[is_close])
    keys = signature.compute_keys(batch, None)
    return signature, keys, _link_neighbours(metric, gaps, keys[0])


def _create_signature(
    batch: FeatureBatch, metric: RowDistances, rows: np.ndarray, relatives: np.ndarray
) -> GridSignature:
    numbers = select_numbers(batch, metric.number_indices)
    is_varying = (metric.columns[:, rows] != metric.columns[:, relatives]).mean(axis=1) > 0.05
    is_varying_number, is_varying_category = np.split(is_varying, [numbers.shape[1]])
    with np.errstate(over="ignore", invalid="ignore"):
        mean_differences = np.nan_to_num(np.abs(numbers[rows] - numbers[relatives])).mean(axis=0)
        widths = 2 * is_varying_number.sum() * mean_differences * is_varying_number
    return GridSignature(metric.number_indices, widths, list(compress(metric.category_names, ~is_varying_category)))


def _link_neighbours(metric: RowDistances, gaps: _Gaps, row_hashes: np.ndarray) -> np.ndarray:
    """Relatives are as close as the probes' are, or much closer than a neighbour beyond the usual group."""
    inner, outer = (np.median(metric.compute_distances(gaps.rows, each)) for each in (gaps.inner_rows, gaps.outer_rows))
    neighbour_count = min(2 * int(np.quantile(gaps.inner_counts, 0.75)) + 4, len(row_hashes) // 2)
    distances, neighbours = metric.find_neighbours(len(row_hashes), neighbour_count)
    radii = np.clip(_MAX_LINK_RATIO * distances[:, -1:], min(3 * inner, outer / 2), max(4 * inner, outer))
    rows, ranks = np.nonzero(distances <= radii)
    pairs = np.stack([rows, neighbours[rows, ranks]])[:, distances[rows, ranks].argsort(kind="stable")]
    return merge_pairs(row_hashes, pairs, max(MAX_GROUP_ROWS, 2 * neighbour_count))


def _detect_gaps(metric: RowDistances, class_indices: np.ndarray, sampling_rate: float) -> _Gaps | None:
    """The gaps of the first rows, if they show groups. A sparse sample has fewer of each row's relatives."""
    visibility = min(1.0, 2 * sampling_rate)
    max_sizes = np.minimum(np.bincount(class_indices) // MIN_GROUPS_PER_CLASS, len(class_indices) // MIN_GROUPS)
    max_sizes = max_sizes[class_indices]
    neighbour_count = max(2, min(_NEIGHBOUR_COUNT, int(max_sizes.max())))
    probes = metric.find_neighbours(min(_PROBES, int(_SCREENING_PROBES / visibility)), neighbour_count)
    if not (
        rules := [
            rule
            for rule in _GAP_RULES
            if _passes_screening(rule, _find_gaps(probes, rule.ratio, max_sizes), class_indices, visibility)
        ]
    ):
        return None
    probes = metric.find_neighbours(min(5 * _PROBES, int(_PROBES / visibility)), neighbour_count)
    for rule in rules:
        gaps, scale = _find_gaps(probes, rule.ratio, max_sizes), visibility if rule.scales_with_sampling else 1
        inner, outer = gaps.count_disagreements(class_indices)
        min_outer = max(8, rule.disagreement_ratio * inner, inner + _MIN_LABEL_EFFECT * scale * gaps.probe_count)
        min_excess = rule.min_labelled_excess * scale if outer >= min_outer else rule.min_excess
        if gaps.fraction >= min_excess:
            independent = metric._replace(columns=np.random.default_rng(0).permuted(metric.columns, axis=1))
            chance_gaps = _find_gaps(independent.find_neighbours(_PROBES // 2, neighbour_count), rule.ratio, max_sizes)
            if gaps.fraction - chance_gaps.fraction >= min_excess:
                return gaps
    return None


def _passes_screening(rule: _GapRule, gaps: _Gaps, class_indices: np.ndarray, visibility: float) -> bool:
    inner, outer = gaps.count_disagreements(class_indices)
    min_fraction = 0.75 * rule.min_labelled_excess * (visibility if rule.scales_with_sampling else 1)
    predicts_labels = len(gaps.rows) >= 3 and outer > rule.disagreement_ratio * inner / 2
    return gaps.fraction >= (min_fraction if predicts_labels else 0.85 * rule.min_excess)


def _find_gaps(probes: Neighbours, ratio: float, max_sizes: np.ndarray) -> _Gaps:
    """`max_sizes` is the largest group that each row can be in."""
    distances, neighbours = probes
    is_gap = (ratio * distances[:, :-1] < distances[:, 1:]) & np.isfinite(distances[:, 1:])
    is_gap &= np.arange(2, distances.shape[1] + 1) <= max_sizes[: len(distances), None]
    rows = np.flatnonzero(is_gap.any(axis=1))
    counts = is_gap.shape[1] - is_gap[rows, ::-1].argmax(axis=1)
    return _Gaps(len(distances), rows, counts, neighbours[rows, counts - 1], neighbours[rows, counts])
