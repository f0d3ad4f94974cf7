"""Near-duplicate texts and rows of counts, detected by MinHash and then linked by their rare terms."""

from collections.abc import Iterator

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask
from pusu.native.intrinsics import mix_hash, shift_right
from pusu.native.jit import Floats, Ints, OutFloats, OutFloats2, OutIds2, OutInts, kernel
from pusu.text.long_documents import excerpt_texts
from pusu.text.tokenizer import Tokenizer
from pusu.text.vocabulary import compute_word_keys
from pusu.training.group_detection.linking import (
    MAX_GROUP_ROWS,
    MIN_ROWS,
    estimate_grouped_fraction,
    link_rows,
    merge_pairs,
)
from pusu.training.groups import Signature
from pusu.training.row_hashes import hash_rows, mix_matrix_rows

_BAND_COUNT, _BAND_WIDTH = 16, 4  # two rows of Jaccard similarity J share a key with probability 1 − (1 − J⁴)¹⁶
_HASH_COUNT = _BAND_COUNT * _BAND_WIDTH
_MIN_SIMILARITY = 0.5
_MIN_ITEMS = 6  # shorter rows are similar by chance
_MIN_GROUPED_FRACTION = 0.15
_MIN_COSINE, _MAX_LINKS = 0.4, 8  # of a row, to its most similar ones
_MIN_RELATIVE_COSINE = 0.65  # to the highest of either row
_MIN_SHARED_TERMS, _MAX_MEAN_TERMS = 3, 100
_MAX_TERM_ROWS = 100  # a term in more rows says little about one case
# If texts are mostly too short for MinHash, this fraction must have another text at this cosine.
_MIN_TWIN_FRACTION, _MIN_TWIN_COSINE = 0.4, 0.8
_PROBE_BYTES = 1 << 17
_MULTIPLIER, _NO_HASH = 0x5851F42D4C957F2D, 2**31 - 1


def _iterate_items(batch: FeatureBatch) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """For each column: the rows' offsets, their token keys or ids, and whether those are in order."""
    for text in batch.texts.values():
        tokens = Tokenizer("unicode")(excerpt_texts(text))
        offsets = tokens.document_offsets[: batch.size + 1]
        items = np.empty(offsets[-1], np.int64)
        compute_word_keys(tokens.text, tokens.starts, len(items), items)
        yield offsets, items, True
    if batch.counts is not None:
        yield batch.counts.offsets, batch.counts.ids.astype(np.int64), False


class MinHashSignature(Signature):
    """A row is the set of its pairs of adjacent tokens, or of its ids in a count matrix."""

    def compute_min_hashes(self, batch: FeatureBatch) -> tuple[np.ndarray, np.ndarray]:
        """Rows × _HASH_COUNT minima, and the number of items in each row.

        The last band is a hash of the bag of tokens instead, which a reordered copy shares.
        """
        min_hashes, item_counts = np.full((batch.size, _HASH_COUNT), _NO_HASH, np.int32), np.zeros(batch.size, np.int64)
        bag_hashes = np.zeros(batch.size, np.int64)
        for offsets, items, is_ordered in _iterate_items(batch):
            _update_min_hashes(offsets, items, is_ordered, min_hashes, bag_hashes)
            item_counts += np.diff(offsets)
        min_hashes[:, -_BAND_WIDTH:] = np.tile(bag_hashes.view(np.int32).reshape(-1, 2), _BAND_WIDTH // 2)
        return min_hashes, item_counts

    def compute_keys(self, batch: FeatureBatch, task: BatchTask | None) -> np.ndarray:
        return _compute_band_keys(batch, *self.compute_min_hashes(batch))


def _compute_band_keys(batch: FeatureBatch, min_hashes: np.ndarray, item_counts: np.ndarray) -> np.ndarray:
    """Band 0 is the hash of the row itself, as is every band of a short row."""
    keys = np.zeros((batch.size, _BAND_COUNT), np.int64)
    mix_matrix_rows(min_hashes.reshape(-1, _BAND_WIDTH), keys.ravel())
    row_hashes = hash_rows(batch, np.zeros(batch.size))
    return np.vstack([row_hashes, np.where(item_counts >= _MIN_ITEMS, keys.T, row_hashes)])


@kernel
def _update_min_hashes(offsets: Ints, items: Ints, use_pairs: bool, min_hashes: OutIds2, bag_hashes: OutInts) -> None:
    for row in range(len(min_hashes)):
        minima = min_hashes[row]
        for index in range(offsets[row], offsets[row + 1]):
            bag_hashes[row] += mix_hash(items[index] + _MULTIPLIER, _MULTIPLIER)
        for index in range(offsets[row] + use_pairs, offsets[row + 1]):
            previous = items[index - use_pairs]
            item = mix_hash(mix_hash(previous + _MULTIPLIER, _MULTIPLIER) ^ items[index], _MULTIPLIER)
            # Double hashing derives all the hash functions from two halves of one hash.
            value, step = np.int32(item), np.int32(shift_right(item, 32))
            for function in range(_HASH_COUNT):
                candidate = np.int32(value + np.int32(function) * step)
                minima[function] = candidate if candidate < minima[function] else minima[function]


def _link_texts(signature: MinHashSignature, batch: FeatureBatch) -> tuple[np.ndarray, np.ndarray] | None:
    """The keys and group indices of the rows; None if too few share a key to matter."""
    min_hashes, item_counts = signature.compute_min_hashes(batch)
    keys = _compute_band_keys(batch, min_hashes, item_counts)
    sorted_keys = np.sort(keys[1:, item_counts >= _MIN_ITEMS], axis=1)
    if np.count_nonzero(sorted_keys[:, 1:] == sorted_keys[:, :-1]) < min(60, batch.size / 4):
        return None

    def are_similar(first_rows: np.ndarray, second_rows: np.ndarray) -> np.ndarray:
        is_equal = min_hashes[first_rows] == min_hashes[second_rows]
        return (is_equal.mean(axis=1) >= _MIN_SIMILARITY) | is_equal[:, -_BAND_WIDTH:].all(axis=1)

    return keys, link_rows(keys, are_similar)


def detect_similar_texts(batch: FeatureBatch, sampling_rate: float) -> tuple[Signature, np.ndarray, np.ndarray] | None:
    """The signature, keys and group indices, if enough of the distinct rows in `batch` have a near-duplicate.

    The rows are in random order, so a prefix is tested first.
    """
    if not batch.texts and batch.counts is None:
        return None
    signature = MinHashSignature()
    byte_count = sum(len(text.data) for text in batch.texts.values()) + (
        4 * len(batch.counts.ids) if batch.counts else 0
    )
    # A prefix of n rows has about n² / 2N of the pairs among N, so n must be many times √N.
    row_count = max(
        int(batch.size * _PROBE_BYTES / (byte_count + 1)), int(20 * (batch.size / sampling_rate) ** 0.5), MIN_ROWS
    )
    for size in [row_count, batch.size] if 2 * row_count < batch.size else [batch.size]:
        result = _link_texts(signature, batch.take(slice(0, size)))
        if result is None:
            return _detect_short_copies(batch, sampling_rate)
        keys, group_indices = result
        distinct_groups = group_indices[np.unique(keys[0], return_index=True)[1]]
        if estimate_grouped_fraction(distinct_groups, sampling_rate * size / batch.size) < _MIN_GROUPED_FRACTION:
            return _detect_short_copies(batch, sampling_rate)
    return signature, keys, _link_by_rare_terms(batch, keys[0], group_indices)[0]


def _detect_short_copies(batch: FeatureBatch, sampling_rate: float) -> tuple[Signature, np.ndarray, np.ndarray] | None:
    """Only for text alone: beside other columns, a short text may recur as a category does."""
    if not batch.texts or batch.categories or batch.numbers is not None:
        return None
    signature = MinHashSignature()
    if np.median(signature.compute_min_hashes(batch.take(slice(0, MIN_ROWS)))[1]) > _MIN_ITEMS + 1:
        return None
    keys = signature.compute_keys(batch, None)
    group_indices, best_cosines = _link_by_rare_terms(batch, keys[0], np.arange(batch.size))
    first_rows, copy_counts = np.unique(keys[0], return_index=True, return_counts=True)[1:]
    is_twin = (best_cosines[first_rows] >= _MIN_TWIN_COSINE) & (copy_counts == 1)  # not one text under two labels
    return (signature, keys, group_indices) if is_twin.mean() >= _MIN_TWIN_FRACTION * max(sampling_rate, 0.25) else None


def _link_by_rare_terms(
    batch: FeatureBatch, row_hashes: np.ndarray, group_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add the pairs that MinHash misses, such as short, truncated or edited copies, by their IDF-weighted cosine.

    Returns the new group indices, and each row's highest cosine.
    """
    row_parts, term_parts = [], []
    for offsets, items, is_ordered in _iterate_items(batch):
        rows = np.arange(batch.size).repeat(np.diff(offsets))
        is_pair = (rows[1:] == rows[:-1]) & is_ordered
        row_parts += [rows, rows[1:][is_pair]]
        term_parts += [items, ((items[:-1] ^ items[:-1] >> 29) * _MULTIPLIER + items[1:])[is_pair]]
    if not len(terms := np.concatenate(term_parts)):
        return group_indices, np.zeros(batch.size)
    terms = (terms ^ terms >> 32) * _MULTIPLIER >> 24
    is_sampled = terms & 0xFF <= 0xFF * _MAX_MEAN_TERMS * batch.size / len(terms)  # the same terms in every row
    # Sorting one key of a term's hash and its row gives the inverted index.
    postings = np.sort(terms[is_sampled] << 24 | np.concatenate(row_parts)[is_sampled])
    postings = postings[np.diff(postings, prepend=~postings[0]) != 0]
    starts = np.flatnonzero(np.diff(postings >> 24, prepend=~postings[0] >> 24))
    sizes, rows = np.diff(starts, append=len(postings)), postings & (1 << 24) - 1
    squares, terms = np.log(1 + batch.size / sizes) ** 2, np.arange(len(sizes)).repeat(sizes)
    squares[sizes > _MAX_TERM_ROWS] = 0
    norms = np.sqrt(np.bincount(rows, squares[terms], batch.size))
    entries = np.flatnonzero(((sizes > 1) & (squares > 0))[terms])
    entries = entries[rows[entries].argsort(kind="stable")]
    row_offsets = rows[entries].searchsorted(np.arange(batch.size + 1))
    cosines, links = np.zeros((batch.size, _MAX_LINKS)), np.zeros((batch.size, _MAX_LINKS), np.int32)
    scratch = np.zeros(batch.size), np.zeros(batch.size, np.int64), np.empty(batch.size, np.int64)
    index = np.append(starts, len(postings)), rows, squares
    _find_similar_rows(row_offsets, terms[entries], *index, norms, *scratch, cosines, links)
    best_cosines = cosines.max(axis=1)
    cosines[cosines < _MIN_RELATIVE_COSINE * np.maximum(best_cosines[:, None], best_cosines[links])] = 0
    order = np.argsort(-cosines, axis=None, kind="stable")[: np.count_nonzero(cosines)]
    first_rows, inverse = np.unique(group_indices, return_index=True, return_inverse=True)[1:]
    known_pairs = np.stack([np.arange(batch.size), first_rows[inverse]])
    pairs = np.hstack([known_pairs, np.stack([order // _MAX_LINKS, links.ravel()[order]])])
    return merge_pairs(row_hashes, pairs, max(MAX_GROUP_ROWS, 2 * int(np.bincount(inverse).max()))), best_cosines


@kernel
def _find_similar_rows(
    row_offsets: Ints,
    row_terms: Ints,
    term_offsets: Ints,
    term_rows: Ints,
    squares: Floats,
    norms: Floats,
    products: OutFloats,
    shared_counts: OutInts,
    candidates: OutInts,
    cosines: OutFloats2,
    links: OutIds2,
) -> None:
    """Fill each row's most similar rows, in no order. `products`, `shared_counts` and `cosines` start as zeros."""
    for row in range(len(norms)):
        candidate_count = 0
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            term = row_terms[entry]
            for posting in range(term_offsets[term], term_offsets[term + 1]):
                other = term_rows[posting]
                if other != row:
                    candidates[candidate_count] = other
                    candidate_count += shared_counts[other] == 0
                    shared_counts[other] += 1
                    products[other] += squares[term]
        for index in range(candidate_count):
            other = candidates[index]
            cosine = products[other] / (norms[row] * norms[other])
            if cosine >= _MIN_COSINE and shared_counts[other] >= _MIN_SHARED_TERMS:
                weakest = 0
                for link in range(_MAX_LINKS):
                    if cosines[row, link] < cosines[row, weakest]:
                        weakest = link
                if cosine > cosines[row, weakest]:
                    cosines[row, weakest], links[row, weakest] = cosine, other
            products[other], shared_counts[other] = 0, 0
