"""The textbook event models: from counts by id and class to log likelihoods.

With n an id's count in a class and α the smoothing, a likelihood is

    multinomial   (n + α) / (the class's total + α × the number of ids)
    complement    1 / the same for all other classes together
    presence      (n + α) / (the class's row count + 2α)
    Bernoulli     the same, and 1 minus it for every id that is absent from the row

Where α = 0 makes a factor zero, its limit is used: α times a coefficient, with `log_zero` for log α.
Scores are linear in `log_zero`, so scoring with two values of it counts the zero factors.
"""

from typing import Any, NamedTuple

import numpy as np

from pusu.counts.score_cache import (
    EPOCH,
    SCALAR,
    SCALAR_IS_SCORE,
    ScoreCache,
    add_row_scores,
    create_epoch,
    find_stale_ids,
    get_buffer_size,
)
from pusu.counts.sparse_counts import SIZE_MASK, START_SHIFT, CountStorage, SparseCounts
from pusu.data.batch import CsrMatrix
from pusu.native.intrinsics import BLOCK_SIZE, count_trailing_zeros, fence, to_unsigned
from pusu.native.jit import Floats, Ids, Ints, OutFloats2, inline, kernel
from pusu.native.simd import LANES, load_lanes, log, select_if_above, store_lanes

MULTINOMIAL, COMPLEMENT, PRESENCE, BERNOULLI = range(4)
_RELATIVE_TOLERANCE = 1e-12  # a difference of counts below this fraction of the total is rounding error


class EventModel(NamedTuple):
    formula: int
    counts_repeats: bool  # in training; otherwise a row counts once for each of its distinct ids
    scores_repeats: bool


EVENT_MODELS = {
    "multinomial": EventModel(MULTINOMIAL, True, True),
    "hybrid": EventModel(MULTINOMIAL, True, False),
    "binary": EventModel(MULTINOMIAL, False, False),
    "presence": EventModel(PRESENCE, False, False),
    "bernoulli": EventModel(BERNOULLI, False, False),
    "complement": EventModel(COMPLEMENT, True, True),
}


def compute_smoothed_log(
    count: np.ndarray, alpha: np.ndarray | float, outcome_count: np.ndarray | float, log_zero: float
) -> np.ndarray:
    """log(count + alpha × outcome_count)"""
    total = count + alpha * outcome_count
    is_zero = total <= 0
    return np.log(np.where(is_zero, np.maximum(outcome_count, 1), total)) + is_zero * log_zero


def subtract_counts(total: np.ndarray, part: np.ndarray) -> np.ndarray:
    """total − part, or 0 where the difference is rounding error."""
    return np.where(total - part > _RELATIVE_TOLERANCE * total, total - part, 0.0)


class Likelihoods:
    """One event model over the current counts. `alphas` has one entry, or one for each of the `width` ids.

    `vectors` is 2 × classes: the log denominator that each scored id adds, and Bernoulli's Σ log(1 − P) over all ids.
    """

    def __init__(
        self,
        counts: SparseCounts,
        width: int,
        formula: int,
        alphas: np.ndarray,
        class_counts: np.ndarray,
        log_zero: float,
        previous_cache: ScoreCache | None = None,
    ) -> None:
        counts.reserve(width, len(class_counts))
        self.counts, self.width, self.formula, self.alphas = counts, width, formula, alphas
        self.class_counts, self.log_zero, self.entry_count = class_counts, log_zero, counts.entry_count
        self.storage, self.cache = counts.storage, ScoreCache.allocate(counts.storage, previous_cache)
        self.settings = np.array([create_epoch(), formula, log_zero])
        self.vectors = np.zeros((2, len(class_counts)))
        self.vectors[0] = self.compute_denominators(counts.totals, class_counts, width)
        if formula == BERNOULLI:
            self.vectors[1] = self._score_all_absent()

    def compute_denominators(self, totals: np.ndarray, class_counts: np.ndarray, width: np.ndarray | int) -> np.ndarray:
        """The term that each scored id adds independently of its counts, by class (the last axis)."""
        alpha = self.alphas.item() if len(self.alphas) == 1 else self.alphas.mean()
        if self.formula == MULTINOMIAL:
            if alpha > 0 and width is self.width and width:  # fast path: single-row learning runs this for each row
                return -np.log(totals + alpha * width)
            return -compute_smoothed_log(totals, alpha, width, self.log_zero)
        if self.formula == COMPLEMENT:
            complement_totals = subtract_counts(totals.sum(-1, keepdims=True), totals)
            return compute_smoothed_log(complement_totals, alpha, width, self.log_zero)
        return -compute_smoothed_log(class_counts, alpha, 2 if self.formula == PRESENCE else 1, self.log_zero)

    def score_absent(self, count: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
        """Bernoulli's log(1 − P) for an id that occurs in `count` of a class's `class_counts` rows."""
        alpha = self.alphas.item()
        numerator = compute_smoothed_log(subtract_counts(class_counts, count), alpha, 1, self.log_zero)
        return numerator - compute_smoothed_log(class_counts, alpha, 2, self.log_zero)

    def _score_all_absent(self) -> np.ndarray:
        """Σ log(1 − P) over all ids: the only step that iterates over the vocabulary."""
        (_, classes, counts), class_counts = self.counts.list_entries(), self.class_counts
        zero_count_scores = self.score_absent(np.zeros(1), class_counts)
        deltas = self.score_absent(counts, class_counts[classes]) - zero_count_scores[classes]
        return np.bincount(classes, deltas, len(class_counts)) + self.width * zero_count_scores

    def add_scores(self, matrix: CsrMatrix, scores: np.ndarray) -> None:
        offsets, ids, amounts, _ = matrix
        derive_likelihoods(self.storage, self.cache, ids, self.settings, self.alphas, self.class_counts)
        buffer = np.empty(get_buffer_size(scores.shape[1]))
        add_row_scores(self.storage, self.cache, offsets, ids, amounts, self.vectors, SCALAR_IS_SCORE, buffer, scores)

    def score_ids(self, ids: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """Ids × classes: the score that each id adds by being present."""
        scores = np.zeros((len(ids), len(self.class_counts)))
        self.add_scores(CsrMatrix(np.arange(len(ids) + 1), ids, amounts, self.width), scores)
        return scores - self.vectors[1]

    def score_leave_one_out(
        self,
        matrix: CsrMatrix,
        increments: np.ndarray,
        class_indices: np.ndarray,
        excluded_weights: np.ndarray,
        has_fixed_ids: bool,
    ) -> np.ndarray:
        """Rows × classes: each row's scores with `excluded_weights` × `increments` subtracted from its ids' counts.

        Unless `has_fixed_ids`, an id that occurs only in that row becomes unknown.
        """
        row_count, class_count = len(class_indices), len(self.class_counts)
        row_indices = np.repeat(np.arange(row_count), np.diff(matrix.offsets))
        one_hot, excluded_counts = (
            np.arange(class_count) == class_indices[:, None],
            increments * excluded_weights[row_indices],
        )
        true_class_counts, id_totals = self.counts.get_counts(matrix.ids, class_indices[row_indices])
        is_known = (subtract_counts(id_totals, excluded_counts) > 0) | has_fixed_ids
        amounts = matrix.values * is_known
        scores = np.zeros((row_count, class_count))
        self.add_scores(matrix._replace(values=amounts), scores)
        _adjust_numerators(
            self.storage, matrix.offsets, matrix.ids, amounts, class_indices, true_class_counts, id_totals,
            excluded_counts, excluded_weights, self.settings, self.alphas, self.class_counts, scores,
        )  # fmt: skip
        class_counts = subtract_counts(self.class_counts, one_hot * excluded_weights[:, None])
        totals = subtract_counts(
            self.counts.totals, one_hot * np.bincount(row_indices, excluded_counts, row_count)[:, None]
        )
        unknown_counts = np.bincount(row_indices, ~is_known, row_count)[:, None]
        row_totals = np.bincount(row_indices, amounts, row_count)[:, None]
        scores += row_totals * (
            self.compute_denominators(totals, class_counts, self.width - unknown_counts) - self.vectors[0]
        )
        scores -= (row_totals > 0) * self.vectors[1]
        if self.formula == BERNOULLI:
            # Σ log(1 − P) over the ids that remain known.
            class_sizes = class_counts[one_hot]
            absent_scores = self._score_all_absent_resized(class_indices, class_sizes)
            remaining_counts, sizes = subtract_counts(true_class_counts, excluded_counts), class_sizes[row_indices]
            deltas = self.score_absent(remaining_counts, sizes) - self.score_absent(true_class_counts, sizes)
            absent_scores[one_hot] += np.bincount(row_indices, deltas, row_count)
            absent_scores -= unknown_counts * self.score_absent(np.zeros(1), class_counts)
            scores += absent_scores * ((row_totals > 0) | has_fixed_ids)
        return scores

    def _score_all_absent_resized(self, class_indices: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
        """Rows × classes: Σ log(1 − P) over all ids, where row i's class has class_sizes[i] rows."""
        entries, scores = self.counts.list_entries(), np.tile(self.vectors[1], (len(class_indices), 1))
        for class_index in np.unique(class_indices).tolist():
            counts, frequencies = np.unique(entries.counts[entries.classes == class_index], return_counts=True)
            counts, frequencies = np.append(counts, 0), np.append(frequencies, self.width - frequencies.sum())
            rows = np.flatnonzero(class_indices == class_index)
            sizes, inverse = np.unique(class_sizes[rows], return_inverse=True)
            scores[rows, class_index] = np.array([self.score_absent(counts, size) @ frequencies for size in sizes])[
                inverse
            ]
        return scores


@inline
def _compute_log(count: Any, total: Any, alpha: float, log_zero: float) -> Any:
    """log(count + alpha), where a count that is rounding error relative to `total` is 0."""
    smoothed = select_if_above(count, _RELATIVE_TOLERANCE * total, count, 0.0) + alpha
    return select_if_above(smoothed, 0.0, log(smoothed), log_zero)


@inline
def _compute_numerator(formula: float, count: Any, total: float, class_size: Any, alpha: float, log_zero: float) -> Any:
    """The term of an id's log likelihood that depends on its `count` in a class and its `total` in all classes.

    `count` and `class_size` are scalars for one class, or SIMD vectors for several.
    """
    if formula == COMPLEMENT:
        return 0.0 - _compute_log(total - count, total, alpha, log_zero)
    value = _compute_log(count, total, alpha, log_zero)
    if formula == BERNOULLI:
        log_size = _compute_log(class_size, class_size, alpha, log_zero)
        value = value + (log_size - _compute_log(class_size - count, class_size, alpha, log_zero))
    return value


@kernel
def derive_likelihoods(
    storage: CountStorage, cache: ScoreCache, ids: Ids, settings: Floats, alphas: Floats, class_counts: Floats
) -> None:
    """Update the stale cache entries of `ids`. Concurrent calls are safe, as they write identical values."""
    heads, classes, counts = storage
    values, metadata = cache
    epoch, formula, log_zero, class_count = settings[0], settings[1], settings[2], len(class_counts)
    for block in range(0, len(ids), BLOCK_SIZE):
        pending = find_stale_ids(storage, cache, ids, block, epoch)
        while pending:
            term, pending = ids[block + count_trailing_zeros(pending)], pending & pending - 1
            start = heads[term] >> START_SHIFT
            end = start + (heads[term] >> 1 & SIZE_MASK)
            alpha, total = alphas[term if len(alphas) > 1 else 0], 0.0
            for slot in range(start, end):
                total += counts[to_unsigned(slot)]
            baseline = _compute_numerator(formula, 0.0, total, 1.0, alpha, log_zero)
            if heads[term] & 1 and end - start == class_count >= LANES:
                for step in range(0, class_count, LANES):
                    offset = step if step + LANES < class_count else class_count - LANES  # the last vector may overlap
                    count_lanes, size_lanes = load_lanes(counts, start + offset), load_lanes(class_counts, offset)
                    deltas = _compute_numerator(formula, count_lanes, total, size_lanes, alpha, log_zero) - baseline
                    store_lanes(values, start + offset, select_if_above(count_lanes, 0.0, deltas, 0.0))
            else:
                for slot in range(start, end):
                    count, class_index, value = counts[to_unsigned(slot)], classes[to_unsigned(slot)], baseline
                    if count > 0 and class_index < class_count:
                        value = _compute_numerator(formula, count, total, class_counts[class_index], alpha, log_zero)
                    values[to_unsigned(slot)] = value - baseline
            metadata[term, SCALAR] = baseline
            fence("release")
            metadata[term, EPOCH] = epoch
    fence("acquire")


@inline
def _compute_log_decrease(count: float, excluded_count: float, total: float, alpha: float, log_zero: float) -> float:
    return _compute_log(count, total, alpha, log_zero) - _compute_log(count - excluded_count, total, alpha, log_zero)


@kernel
def _adjust_numerators(
    storage: CountStorage,
    offsets: Ints,
    ids: Ids,
    amounts: Floats,
    class_indices: Ids,
    true_class_counts: Floats,
    id_totals: Floats,
    excluded_counts: Floats,
    excluded_weights: Floats,
    settings: Floats,
    alphas: Floats,
    class_counts: Floats,
    scores: OutFloats2,
) -> None:
    """Replace the numerators in `scores` with their values after `excluded_counts` are subtracted."""
    heads, classes, counts = storage
    formula, log_zero = settings[1], settings[2]
    for row in range(len(class_indices)):
        true_class = class_indices[row]
        for entry in range(offsets[row], offsets[row + 1]):
            amount, excluded = amounts[entry], excluded_counts[entry]
            if amount == 0:
                continue
            alpha, total = alphas[ids[entry] if len(alphas) > 1 else 0], id_totals[entry]
            if formula != COMPLEMENT:
                count, size = true_class_counts[entry], class_counts[true_class]
                before = _compute_numerator(formula, count, total, size, alpha, log_zero)
                after = _compute_numerator(
                    formula, count - excluded, total, size - excluded_weights[row], alpha, log_zero
                )
                scores[row, true_class] += amount * (after - before)
                continue
            # The row is in the complement of every other class.
            head, baseline = heads[ids[entry]], _compute_log_decrease(total, excluded, total, alpha, log_zero)
            for class_index in range(scores.shape[1]):
                scores[row, class_index] += amount * baseline * (class_index != true_class)
            for slot in range(head >> START_SHIFT, (head >> START_SHIFT) + (head >> 1 & SIZE_MASK)):
                if counts[slot] > 0 and classes[slot] != true_class:
                    decrease = _compute_log_decrease(total - counts[slot], excluded, total, alpha, log_zero)
                    scores[row, classes[slot]] += amount * (decrease - baseline)
