"""Goodness of fit for terms: the IDF-weighted shares of a row's words and word pairs that occur in a class.

With a few broad classes, most words occur in all of them. Pairs, and the lack of frequent words, then set other topics
apart: the fit is (ln word share + 2 ln pair share + ln commonness / 2) / 3, where the commonness is Σ −ln(1 − p) over
the row's words, and p is a word's count per training row.
"""

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE, SIZE_MASK, START_SHIFT, CountStorage
from pusu.data.batch import FeatureBatch
from pusu.features.discrete.base import DiscreteFeature
from pusu.features.fit_scores import Exclusion, FitScorer
from pusu.native.intrinsics import to_unsigned
from pusu.native.jit import Floats, Ids, Ints, OutFloats, OutFloats2, kernel
from pusu.text.hash_table import JOIN
from pusu.text.vocabulary import PAIR

_HALF_COVERAGE = 0.5  # a word with count n in the class is covered by n / (n + this)
_COVERAGE_FLOOR = 0.01  # added before the log, so that confidence ranks the rows with no coverage
_PAIR_FLOOR = 0.2  # higher, since a short text on a known topic often has no known pair
_COMMONNESS_FLOOR, _MAX_WORD_RATE = 0.05, 0.99
_PAIR_PREFIX = (JOIN | PAIR << 60) >> 60  # of a pair's key


class CoverageScorer(FitScorer):
    def __init__(self, feature: DiscreteFeature, class_counts: np.ndarray, has_pairs: bool = False) -> None:
        feature.counts.reserve(feature.width, len(class_counts))
        self.feature, self.class_counts, self.statistic_name = feature, class_counts, f"terms of {feature.name}"
        self._count_scale, self._has_pairs = feature.compute_count_scale(class_counts), has_pairs

    def score_fit(self, batch: FeatureBatch, exclusion: Exclusion | None) -> np.ndarray:
        feature, commonness = self.feature, np.zeros(batch.size)
        words, pairs = np.zeros((2, batch.size, len(self.class_counts)))
        token_counts, matrix = feature.count_tokens(batch), feature.encode_batch(batch, True)
        class_indices, weights = exclusion or (np.full(batch.size, -1, np.int32), np.zeros(batch.size))
        excluded_counts = feature.compute_increments(matrix, token_counts) * weights.repeat(np.diff(matrix.offsets))
        for is_pair, coverage in enumerate([words, pairs][: 1 + self._has_pairs]):
            _compute_coverage(
                feature.counts.storage, feature.get_term_keys(), *matrix[:3], token_counts, class_indices,
                excluded_counts, self._count_scale, self.class_counts.sum(), bool(is_pair), coverage, commonness,
            )  # fmt: skip
        shares = words + _COVERAGE_FLOOR
        pair_shares = np.where(token_counts[:, None] > 1, pairs + _PAIR_FLOOR, shares) if self._has_pairs else shares
        return np.log(shares * pair_shares**2 * np.sqrt(commonness + _COMMONNESS_FLOOR)[:, None]) / 3


@kernel
def _compute_coverage(
    storage: CountStorage,
    keys: Ints,
    offsets: Ints,
    ids: Ids,
    amounts: Floats,
    token_counts: Floats,
    class_indices: Ids,
    excluded_counts: Floats,
    count_scale: float,
    row_count: float,
    is_pair: bool,
    coverage: OutFloats2,
    commonness: OutFloats,
) -> None:
    """Fill `coverage` (zeros, rows × classes) for pairs, or for words with `commonness` (zeros).

    Tokens beyond a row's known terms are unknown, with the maximum IDF.
    """
    heads, classes, counts = storage
    class_count = coverage.shape[1]
    for row in range(len(coverage)):
        unknown_count, idf_sum = token_counts[row] - is_pair, 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            term, excluded = to_unsigned(ids[entry]), excluded_counts[entry]
            if amounts[entry] == 0 or term >= len(heads):
                continue
            if term < len(keys) and (keys[term] >> 60 != _PAIR_PREFIX if is_pair else keys[term] < 0):
                continue
            start, total = heads[term] >> START_SHIFT, 0.0
            end = start + (heads[term] >> 1 & SIZE_MASK)
            for slot in range(start, end):
                total += counts[to_unsigned(slot)]
            if total - excluded <= ROUNDING_TOLERANCE * total:
                unknown_count += len(keys) == 0  # a matrix has no tokens to start from
                continue
            if not is_pair:
                commonness[row] -= np.log1p(-min((total - excluded) * count_scale / row_count, _MAX_WORD_RATE))
            idf = np.log(1 + row_count / (1 + (total - excluded) * count_scale))
            unknown_count, idf_sum = unknown_count - amounts[entry] * (len(keys) > 0), idf_sum + idf
            for slot in range(start, end):
                count = counts[to_unsigned(slot)]
                class_index = slot - start if heads[term] & 1 else classes[to_unsigned(slot)]
                remaining = count - excluded * (class_index == class_indices[row])
                if remaining > ROUNDING_TOLERANCE * count and 0 <= class_index < class_count:
                    coverage[row, to_unsigned(class_index)] += (
                        idf * remaining / (remaining + _HALF_COVERAGE / count_scale)
                    )
        idf_sum += max(unknown_count, 0.0) * np.log(1 + row_count)
        scale = 1 / idf_sum if idf_sum > 0 else np.nan
        for class_index in range(class_count):
            coverage[row, class_index] *= scale
