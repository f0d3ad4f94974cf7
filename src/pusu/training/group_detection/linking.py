"""From pairs of related rows to groups."""

from collections.abc import Callable

import numpy as np

from pusu.native.jit import Ints, OutInts, inline, kernel

MIN_ROWS = 30
"""With fewer distinct rows, groups are not detected."""

MIN_GROUPS, MIN_GROUPS_PER_CLASS = 20, 4
"""With fewer, they are the clusters of the classes, which new rows fall in too."""

_BUCKET_NEIGHBOURS = 3  # each row is compared with this many others that share a key
_MAX_GROUP_FRACTION, MAX_GROUP_ROWS = 0.05, 40  # a larger component is a dense region, not one case


def link_rows(keys: np.ndarray, are_related: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """A group index for each row: the connected components of the pairs that share a key and pass `are_related`.

    Rows that share the key of band 0 are identical, and are always in one group.
    """
    first_rows, inverse = np.unique(keys[0], return_index=True, return_inverse=True)[1:]
    pairs = []
    for band in keys[1:, first_rows]:
        order = np.argsort(band)
        for offset in range(1, _BUCKET_NEIGHBOURS + 1):
            positions = np.flatnonzero(band[order[offset:]] == band[order[:-offset]])
            pair = np.stack([order[positions], order[positions + offset]])
            pairs.append(pair[:, are_related(*first_rows[pair])])
    components = merge_pairs(keys[0, first_rows], np.hstack(pairs), len(first_rows))
    is_oversized = np.bincount(components)[components] > max(MAX_GROUP_ROWS, _MAX_GROUP_FRACTION * len(components))
    return np.where(is_oversized, np.arange(len(components)), components)[inverse]


def merge_pairs(row_hashes: np.ndarray, pairs: np.ndarray, max_size: int) -> np.ndarray:
    """A group index for each row, by Kruskal's algorithm on `pairs` (2 × pairs, closest first).

    A pair is skipped if its group would exceed `max_size` distinct rows. Rows with equal hashes are in one group.
    """
    first_rows, inverse = np.unique(row_hashes, return_index=True, return_inverse=True)[1:]
    roots = np.arange(len(first_rows))
    _merge_components(inverse[pairs[0]], inverse[pairs[1]], max_size, np.ones(len(roots), np.int64), roots)
    return first_rows[roots[inverse]]


@inline
def _find_root(parents: OutInts, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _merge_components(sources: Ints, targets: Ints, max_size: int, sizes: OutInts, parents: OutInts) -> None:
    """Union-find. On return, `parents` has each node's root."""
    for pair in range(len(sources)):
        source, target = _find_root(parents, sources[pair]), _find_root(parents, targets[pair])
        if source != target and sizes[source] + sizes[target] <= max_size:
            parents[target] = source
            sizes[source] += sizes[target]
    for node in range(len(parents)):
        parents[node] = _find_root(parents, node)


def estimate_grouped_fraction(group_indices: np.ndarray, sampling_rate: float) -> float:
    """The fraction of the input's rows that have a relative.

    A sample breaks most small groups up, so its pairs are scaled up. Larger groups are visible as they are.
    """
    sizes = np.bincount(group_indices)
    pair_rows = 2 * np.count_nonzero(sizes == 2)
    scale = 1 / sampling_rate if pair_rows >= 20 else 1
    return min(1.0, float(sizes[sizes > 2].sum() + scale * pair_rows) / len(group_indices))
