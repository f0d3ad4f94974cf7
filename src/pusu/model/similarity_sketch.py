"""Locality-sensitive hashes of a sample of the learned rows. They show whether new rows have relatives among those.

Leave-one-out cannot exclude a relative that was learned earlier, such as last month's row of the same customer.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pusu.features.base import State
from pusu.model.fingerprints import RowFingerprints
from pusu.native.arrays import validate_array

MAX_SKETCH_ROWS = 1_024
MAX_SKETCH_COLUMNS = 32  # of numbers, and of categories

_MIN_RELATED_FRACTION = 0.08
_MIN_Z_SCORE, _MIN_CHANCE_RATIO = 4.5, 2.0
_MAX_EXPOSURE = 100.0  # earlier batches decay beyond this, so that only small batches pool their evidence


class MatchCounts(NamedTuple):
    """By band, sums over the rows of recent batches."""

    matched: np.ndarray  # rows whose key is that of exactly one row of the sketch
    expected: np.ndarray  # the mean of that for unrelated rows
    relative_size: np.ndarray  # the number of rows over the sketch's
    exposure: np.ndarray  # the excess over `expected` if every row had a relative

    def find_related_bands(self) -> np.ndarray:
        """The mask of the bands that have too many matches for chance."""
        # `expected` is itself estimated from the sketch's rows, which share keys in pairs.
        deviations = np.sqrt(self.expected * (1 + 4 * self.relative_size) + 0.5)
        min_excess = np.maximum(_MIN_RELATED_FRACTION * self.exposure, _MIN_Z_SCORE * deviations)
        return (self.matched - self.expected > min_excess) & (self.matched > _MIN_CHANCE_RATIO * self.expected)


@dataclass(frozen=True, eq=False)
class SimilaritySketch:
    """Unrelated rows in random order, so that any prefix is a uniform sample."""

    row_hashes: np.ndarray  # of their cells, by which `forget` finds them
    keys: np.ndarray  # int32, bands × rows: related rows are likely to share at least one
    cell_widths: np.ndarray  # by number column, for the bands that round
    match_counts: MatchCounts

    @classmethod
    def from_keys(cls, row_hashes: np.ndarray, keys: np.ndarray, cell_widths: np.ndarray) -> Self:
        return cls(row_hashes, keys, cell_widths, MatchCounts(*np.zeros((len(MatchCounts._fields), len(keys)))))

    @property
    def has_relatives(self) -> bool:
        """Whether recent rows had relatives among the earlier ones."""
        return bool(self.match_counts.find_related_bands().any())

    def _take(self, indices: np.ndarray) -> Self:
        return replace(self, row_hashes=self.row_hashes[indices], keys=self.keys.take(indices, 1))

    def match_keys(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bands × rows: whether a key is that of exactly one row here. And by band, the chance of that.

        The chance is the Good-Turing estimate: the fraction of the rows here whose key exactly one other has.
        """
        distinct_keys, sizes = np.unique(_tag_bands(self.keys), return_counts=True)
        pair_counts = np.bincount((distinct_keys[sizes == 2] + 2**31) >> 32, minlength=len(keys))
        chances = (2 * pair_counts + 1) / (len(self.row_hashes) + 2)
        return _find_members(_tag_bands(keys), distinct_keys[sizes == 1]), chances

    def add_sketch(
        self, other: Self, weight: float, added_weight: float, min_chances: np.ndarray | float | None = 0.0
    ) -> Self:
        """The sketch of the `weight` of rows that this one samples and the `added_weight` that `other` samples.

        `min_chances` bounds each band's chance of a match. If it is None, the matches are not counted.
        """
        if not np.array_equal(self.cell_widths, other.cell_widths) or len(self.keys) != len(other.keys):
            return self if weight >= added_weight else other
        other = other._take(np.flatnonzero(~_find_members(other.row_hashes, np.sort(self.row_hashes))))
        size, row_count, counts = len(self.row_hashes), len(other.row_hashes), self.match_counts
        if min_chances is not None:
            is_matched, chances = self.match_keys(other.keys)
            chances = np.maximum(chances, min_chances)
            exposure = row_count * size / max(weight, size, 1)
            decay = min(1.0, max(0.0, _MAX_EXPOSURE - exposure) / (counts.exposure.max(initial=0) + 1e-9))
            added_counts = is_matched.sum(1), row_count * chances, row_count / (size + 1), exposure
            counts = MatchCounts(*(decay * old + new for old, new in zip(counts, added_counts, strict=True)))
            # In the sketch, relatives would pass for chance.
            other = other._take(np.flatnonzero(~is_matched[counts.find_related_bands()].any(0)))
        priorities = np.concatenate(
            [(np.arange(size) + 0.5) / (weight + 1e-9), (np.arange(len(other.row_hashes)) + 0.5) / added_weight]
        )
        row_hashes, keys = np.concatenate([self.row_hashes, other.row_hashes]), np.hstack([self.keys, other.keys])
        union = replace(self, row_hashes=row_hashes, keys=keys, match_counts=counts)
        return union._take(np.lexsort((row_hashes, priorities))[:MAX_SKETCH_ROWS])

    def remove_rows(self, removed: RowFingerprints) -> Self:
        """Without the rows of `removed`, and those that it may have but does not track."""
        is_absent = removed.get_weights(self.row_hashes) == 0
        return self._take(np.flatnonzero(is_absent & removed.is_tracked(self.row_hashes)))

    def export_state(self) -> State:
        arrays = {"rows": self.row_hashes, "keys": self.keys, "widths": self.cell_widths}
        return State({"bands": len(self.keys)}, arrays | {"matches": np.array(self.match_counts)})

    @classmethod
    def import_state(cls, state: State, number_count: int) -> Self:
        (settings, arrays), subject = state, "row fingerprints"
        row_hashes = validate_array(arrays["rows"], subject, np.int64, (None,), -np.inf)
        keys = validate_array(arrays["keys"], subject, np.int32, (settings["bands"], len(row_hashes)), -np.inf)
        cell_widths = validate_array(
            arrays["widths"], subject, np.float64, (min(number_count, MAX_SKETCH_COLUMNS),), 1e-300, 1e301
        )
        shape = len(MatchCounts._fields), len(keys)
        match_counts = validate_array(arrays["matches"], subject, np.float64, shape, 0, 1e100)
        return cls(row_hashes, keys, cell_widths, MatchCounts(*match_counts))


def _find_members(values: np.ndarray, sorted_values: np.ndarray) -> np.ndarray:
    """`np.isin`, without sorting."""
    if not len(sorted_values):
        return np.zeros(values.shape, bool)
    return sorted_values.take(sorted_values.searchsorted(values), mode="clip") == values


def _tag_bands(keys: np.ndarray) -> np.ndarray:
    """As int64, in which keys of different bands are never equal."""
    return keys + (np.arange(len(keys), dtype=np.int64) << 32)[:, None]
