"""Row fingerprints: which rows a model has learned, and with what weight, without storing the rows.

A key is 43 bits of the hash of a row's cells, followed by its class index. Past MAX_FINGERPRINTS keys, only those
below a threshold are kept. Whether a row is in that sample depends on its cells alone, so samples add and subtract.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.features.base import State
from pusu.messages import Message
from pusu.native.arrays import downcast_array, require_valid, validate_array

MAX_FINGERPRINTS = 1 << 18

_CLASS_MASK = (1 << 20) - 1
_MAX_KEY = (1 << 63) - 1
_MAX_LEVEL = 42
_MAX_UNMERGED_KEYS = 2_048  # a lookup sorts up to this many recent keys instead of merging them with all the others


class _Run(NamedTuple):
    keys: np.ndarray
    weights: np.ndarray


@dataclass(eq=False)
class RowFingerprints:
    level: int = 0  # a fraction 2^-level of all possible rows is tracked
    _merged: _Run = field(default_factory=lambda: _Run(np.zeros(0, np.int64), np.zeros(0)))  # sorted, distinct keys
    _recent: list[_Run] = field(default_factory=list)
    _recent_size: int = 0
    _by_cells: _Run | None = None  # `_merged` summed over classes

    def copy(self) -> Self:
        """The arrays are shared, because they are never modified."""
        return type(self)(self.level, self._merged, self._recent.copy(), self._recent_size)

    def add_rows(self, hashes: np.ndarray, class_indices: np.ndarray, weights: np.ndarray) -> None:
        self._append_run(_create_keys(hashes, class_indices), weights.copy())

    def add_fingerprints(self, other: Self, class_map: np.ndarray, sign: float = 1.0) -> None:
        """Add or subtract `other`, whose class c is class_map[c] here, or is skipped if that is −1."""
        keys, weights = other._list_keys(class_map)
        self.level = max(self.level, other.level)
        self._append_run(keys, sign * weights)

    def is_tracked(self, hashes: np.ndarray) -> np.ndarray:
        return hashes & _MAX_KEY <= _MAX_KEY >> self.level

    def get_weights(self, hashes: np.ndarray, class_indices: np.ndarray | None = None) -> np.ndarray:
        """The learned weight of each row under its class, or under any class. Meaningful only where `is_tracked`."""
        if class_indices is not None:
            return self._get_key_weights(_create_keys(hashes, class_indices))
        return _look_up(self._merge_classes(), _create_keys(hashes, 0))

    def count_unlearned(self, other: Self, class_map: np.ndarray) -> int:
        """The number of distinct tracked rows that have more weight in `other` than here."""
        weights, learned_weights = self._compare_weights(other, class_map)
        return int((learned_weights < weights * (1 - ROUNDING_TOLERANCE)).sum())

    def measure_overlap(self, other: Self, class_map: np.ndarray) -> float:
        """The fraction of the weight of `other` that is here with the same label; 0 if chance explains it."""
        weights, learned_weights = self._compare_weights(other, class_map)
        is_learned, unit_weight = learned_weights > 0, min(1.0, weights.min(initial=1.0))
        if is_learned.sum() < 2:
            return 0.0
        fraction = float(weights[is_learned].sum() / weights.sum())
        return fraction * _exceeds_chance(self._merge_runs(), fraction, weights.sum() / unit_weight)

    def exceeds_chance(self, learned_fraction: float, row_count: float) -> bool:
        """Whether new rows are unlikely to match the cells of learned rows in this fraction of `row_count`."""
        return _exceeds_chance(self._merge_classes(), learned_fraction, row_count)

    def export_state(self) -> State:
        keys, weights = self._merge_runs()
        return State({"level": self.level}, {"keys": keys, "weights": downcast_array(weights)})

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        (settings, arrays), description = state, Message("row fingerprints")
        require_valid(type(settings["level"]) is int and 0 <= settings["level"] <= _MAX_LEVEL, description)
        keys = validate_array(arrays["keys"], description, np.int64, (None,), 0)
        weights = validate_array(arrays["weights"], description, np.float64, keys.shape, 0, 1e300)
        require_valid((keys[1:] > keys[:-1]).all() and (keys & _CLASS_MASK < class_count).all(), description)
        require_valid(weights.all(), description)
        return cls(settings["level"], _Run(keys, weights))

    def _append_run(self, keys: np.ndarray, weights: np.ndarray) -> None:
        if self.level:
            keys, weights = keys[is_tracked := self.is_tracked(keys)], weights[is_tracked]
        self._recent.append(_Run(keys, weights))
        self._recent_size += len(keys) + 1
        if self._recent_size > MAX_FINGERPRINTS or len(self._recent) > _MAX_UNMERGED_KEYS:
            self._merge_runs()

    def _merge_runs(self) -> _Run:
        """Sum the runs, and raise `level` just enough for the result to fit, so that it does not depend on order."""
        if self._recent:
            keys, weights = _sum_runs([self._merged, *self._recent])
            while (size := keys.searchsorted(_MAX_KEY >> self.level, "right")) > MAX_FINGERPRINTS:
                self.level += 1
            is_positive = weights[:size] > 0
            self._merged = _Run(keys[:size][is_positive], weights[:size][is_positive])
            self._recent, self._recent_size, self._by_cells = [], 0, None
        return self._merged

    def _merge_classes(self) -> _Run:
        keys, weights = self._merge_runs()
        if self._by_cells is None:
            self._by_cells = _sum_runs([_Run(keys & ~_CLASS_MASK, weights)])
        return self._by_cells

    def _get_key_weights(self, keys: np.ndarray) -> np.ndarray:
        if self._recent_size > _MAX_UNMERGED_KEYS:
            self._merge_runs()
        weights = _look_up(self._merged, keys)
        if self._recent:
            self._recent = [_sum_runs(self._recent)]
            totals = weights + _look_up(self._recent[0], keys)
            return np.where(totals > ROUNDING_TOLERANCE * weights, totals, 0)
        return weights

    def _list_keys(self, class_map: np.ndarray) -> _Run:
        keys, weights = self._merge_runs()
        class_indices = class_map[keys & _CLASS_MASK]
        return _Run(_create_keys(keys, class_indices)[class_indices >= 0], weights[class_indices >= 0])

    def _compare_weights(self, other: Self, class_map: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row that both track: its weight in `other`, and here. A class that is not here has none."""
        keys, weights = other._list_keys(np.where(class_map < 0, _CLASS_MASK, class_map))
        learned_weights = self._get_key_weights(keys)  # which may raise `level`
        is_tracked = self.is_tracked(keys)
        return weights[is_tracked], learned_weights[is_tracked]


def _create_keys(hashes: np.ndarray, class_indices: np.ndarray | int) -> np.ndarray:
    return hashes & _MAX_KEY - _CLASS_MASK | class_indices


def _sum_runs(runs: list[_Run]) -> _Run:
    """One sorted run of distinct keys. Weights that cancel to within rounding become 0."""
    keys, weights = (np.concatenate(arrays) for arrays in zip(*runs, strict=True))
    if not len(keys):
        return _Run(keys, weights)
    if weights.min() == weights.max():  # sorting is several times faster than argsort
        keys.sort()
    else:
        keys, weights = keys[order := keys.argsort(kind="stable")], weights[order]
    is_first = np.concatenate([[True], keys[1:] != keys[:-1]])
    if is_first.all():
        return _Run(keys, weights)
    starts = np.flatnonzero(is_first)
    sums, magnitudes = np.add.reduceat(weights, starts), np.maximum.reduceat(np.abs(weights), starts)
    return _Run(keys[starts], np.where(np.abs(sums) > ROUNDING_TOLERANCE * magnitudes, sums, 0))


def _look_up(run: _Run, keys: np.ndarray) -> np.ndarray:
    if not len(run.keys):
        return np.zeros(len(keys))
    indices = run.keys.searchsorted(keys)
    return run.weights.take(indices, mode="clip") * (run.keys.take(indices, mode="clip") == keys)


def _exceeds_chance(learned: _Run, fraction: float, row_count: float) -> bool:
    """The Good-Turing rate at which a new row repeats a learned one is the share of learned rows that are repeats.

    Weights are read as multiples of the smallest, so learning a whole input twice does not change the rate.
    """
    if not fraction or not len(learned.weights):
        return False
    multiples = learned.weights / learned.weights.min()
    total = multiples.sum()
    is_frequency = np.allclose(multiples, multiples.round())  # other weights say nothing about repeats
    rate = (is_frequency * multiples[multiples > 1.5].sum() + 1) / (total + 2)
    return bool(fraction > rate + 3 * np.sqrt(rate * (1 - rate) * (1 / row_count + 1 / total)))
