"""Extremely randomized trees over a table's codes. Their splits are part of the plan, and their leaves are cells.

Each tree is grown on the three quarters of the sample that a hash of the row selects, and counts every row. The splits
depend on the labels of those rows, so leave-one-out scores a row only with its out-of-bag trees.

`codes` is rows × columns: a number's bin, or a category's slot. It is negated if training never saw the value.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np

from pusu.features.importance import MAX_LOG_ODDS
from pusu.features.table import tree_growing
from pusu.features.table.lift import ExcludedRows
from pusu.features.table.tree_growing import COLUMN, INCREMENT, MULTIPLIER, RIGHT, VALUE, goes_left
from pusu.native.arrays import require_valid, validate_array
from pusu.native.jit import Floats, Floats2, Ids, Ids2, Ints, OutFloats2, OutIds2, kernel

MIN_TREE_COUNT = 16
MAX_TREE_COUNT = 64  # the bits in a row's mask
FOLD_COUNT = 4  # of this many consecutive trees, one is not grown on a given row
LEAF_PRIOR = 0.5  # pseudo-rows in each leaf, in the class proportions
PROBABILITY_FLOOR = 0.01  # added to the mean probability, relative to the class's proportion
_MAX_CANDIDATE_COUNT = 16  # columns tried at a split
_GREEDY_CANDIDATE_FACTOR = 4  # a quarter of the trees try this many times as many splits, to find sharp thresholds
# Labels are noisy if the first trees have more leaves a row than this fraction of the labels' Gini impurity. Small
# leaves would then fit only the noise, so the other trees are fewer and stop earlier.
_NOISY_LEAF_RATE, _MIN_NOISY_ROWS = 0.5, 200
_NOISY_SPLIT_SIZE, _NOISY_SPLIT_FRACTION = 20, 0.01  # a node is split only if it has both, of the sample's rows
_BLOCK_SIZE = 1024  # rows whose codes stay in the CPU cache for all trees
_CHUNK_SIZE = 4096  # rows whose leaves are held at a time
_NIBBLE_ONES = 0x1111111111111111
_MIN_IMPORTANCE_ROWS = 50  # the gain of a smaller node is mostly chance


class Forest:
    """`nodes` lists each tree in preorder. `goes_left` defines a split."""

    def __init__(self, nodes: np.ndarray, roots: np.ndarray, number_count: int) -> None:
        self.nodes, self.roots, self.number_count = nodes, roots, number_count
        self.leaf_count = int(np.count_nonzero(nodes[:, COLUMN] < 0))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Forest) and np.array_equal(self.nodes, other.nodes)

    @classmethod
    def grow(
        cls,
        codes: np.ndarray,
        is_eligible: np.ndarray,
        class_indices: np.ndarray,
        number_count: int,
        tree_count: int,
        max_leaf_count: int,
    ) -> Self:
        masks, columns = _select_trees(codes), np.ascontiguousarray((codes * is_eligible).T)
        candidate_count = min(_MAX_CANDIDATE_COUNT, (len(columns) + 1) // 2)
        min_split_size = max(2, tree_count * len(codes) * (FOLD_COUNT - 1) // (FOLD_COUNT * max_leaf_count))
        class_indices, roots = class_indices.astype(np.int32), [0]
        nodes, stack = (
            np.empty((tree_count * (2 * len(codes) + 1), 3), np.int32),
            np.empty((len(codes) + 1, 3), np.int32),
        )
        width = max(tree_growing.SPLIT_SAMPLE_SIZE, len(columns), class_indices.max() + 2)
        buffers = np.zeros((tree_growing.SCRATCH_ROW_COUNT, width), np.int32), np.empty((2, tree_growing.SLOT_LIMIT))
        impurity = 1 - np.square(np.bincount(class_indices) / len(codes)).sum()
        while (tree := len(roots) - 1) < tree_count:
            if tree == FOLD_COUNT and len(codes) >= _MIN_NOISY_ROWS:
                leaf_rate = roots[-1] / 2 / ((FOLD_COUNT - 1) * len(codes))
                if leaf_rate > _NOISY_LEAF_RATE * impurity:
                    tree_count = max(min(tree_count, MIN_TREE_COUNT), tree_count // (2 * FOLD_COUNT) * FOLD_COUNT)
                    min_split_size = max(min_split_size, _NOISY_SPLIT_SIZE, int(_NOISY_SPLIT_FRACTION * len(codes)))
            rows = np.flatnonzero(masks >> tree & 1).astype(np.int32)
            factor = _GREEDY_CANDIDATE_FACTOR if tree // FOLD_COUNT % 4 == 3 else 1
            settings = number_count, factor * candidate_count, min_split_size, tree, roots[-1]
            roots.append(tree_growing.grow_tree(columns, class_indices, *settings, rows, *buffers, stack, nodes))
        nodes = nodes[: roots.pop()].copy()
        leaves = np.flatnonzero(nodes[:, COLUMN] < 0)
        nodes[leaves, VALUE] = np.arange(len(leaves))
        return cls(nodes, np.array(roots, np.int32), number_count)

    @classmethod
    def from_arrays(cls, nodes: np.ndarray, roots: np.ndarray, number_count: int, column_count: int) -> Self:
        nodes = validate_array(nodes, "trees", np.int32, (None, 3), -1, 2**31 - 1)
        forest = cls(nodes, validate_array(roots, "trees", np.int32, (None,), 0, len(nodes)), number_count)
        require_valid(1 <= len(forest.roots) <= MAX_TREE_COUNT, "trees")
        splits = np.flatnonzero(nodes[:, COLUMN] >= 0)
        children = np.sort(np.concatenate([forest.roots, splits + 1, nodes[splits, RIGHT]]))
        require_valid(
            np.array_equal(children, np.arange(len(nodes))) and (nodes[splits, RIGHT] > splits).all(), "trees"
        )
        leaves = np.delete(nodes[:, VALUE], splits)
        require_valid(nodes[:, COLUMN].max() < column_count and (leaves == np.arange(len(leaves))).all(), "trees")
        return forest

    def locate_leaves(self, codes: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """Trees × rows. The leaf is −1 where the tree's bit in `masks` is set, or a split reads an unseen value."""
        leaves = np.empty((len(self.roots), len(codes)), np.int32)
        masks = np.zeros(len(codes), np.int64) if masks is None else masks
        paths = np.empty((2, _BLOCK_SIZE), np.int32)
        _locate_leaves(codes, masks, self.nodes, self.roots, self.number_count, paths, leaves)
        return leaves


def _select_trees(codes: np.ndarray) -> np.ndarray:
    """For each row, a mask of the trees that it may grow. It depends only on the row's codes."""
    multipliers = np.cumprod(np.full(codes.shape[1], MULTIPLIER, np.int64))
    hashes = np.abs(codes) @ multipliers + INCREMENT
    hashes = (hashes ^ hashes >> 29) * MULTIPLIER
    # Two bits of each nibble select the one bit of that nibble that is cleared.
    low, high = ((hashes ^ hashes >> 32) >> shift & _NIBBLE_ONES for shift in (0, 1))
    cleared = (_NIBBLE_ONES + low) & ~(15 * high) | (_NIBBLE_ONES + low) << 2 & 15 * high
    return ~cleared


class ForestEstimator:
    """The views are the mean log lift of a row's leaves, and the log lift of their mean class probabilities."""

    def __init__(self, forest: Forest, counts: np.ndarray, class_counts: np.ndarray, unit_weight: float) -> None:
        self.forest, self.counts, self.class_counts = forest, counts, class_counts
        self.proportions = np.maximum(class_counts / max(class_counts.sum(), 1e-300), 1e-300)
        self.unit_weight, self.prior_size = unit_weight, LEAF_PRIOR * unit_weight

    def compute_views(self, encoded: np.ndarray, excluded: ExcludedRows | None) -> np.ndarray:
        row_count = len(encoded)
        if excluded is None:
            masks, classes, weights = np.zeros(row_count, np.int64), np.zeros(row_count, np.int32), np.zeros(row_count)
        else:
            masks, classes, weights = _select_trees(encoded), *excluded[:2]
        views = np.zeros((2, row_count, len(self.proportions)))
        for start in range(0, row_count, _CHUNK_SIZE):
            rows = slice(start, start + _CHUNK_SIZE)
            leaves, model = self.forest.locate_leaves(encoded[rows], masks[rows]), (self.counts, self.proportions)
            _score_leaves(leaves, *model, self.prior_size, classes[rows], weights[rows], views[0, rows], views[1, rows])
        np.log((views[1] + PROBABILITY_FLOOR) / (1 + PROBABILITY_FLOOR), out=views[1])
        return views

    @cached_property
    def _tree_structure(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's parent (−1 for a root), and its counts: the sum of a range of leaves."""
        nodes = self.forest.nodes
        is_leaf = nodes[:, COLUMN] < 0
        splits, parents = np.flatnonzero(~is_leaf), np.full(len(nodes), -1)
        parents[splits + 1] = parents[nodes[splits, RIGHT]] = splits
        last_nodes = np.where(is_leaf, np.arange(len(nodes)), nodes[:, RIGHT])
        while not is_leaf[last_nodes].all():
            last_nodes = last_nodes[last_nodes]
        cumulative = np.concatenate([np.zeros_like(self.counts[:1]), self.counts.cumsum(0)])
        counts = np.maximum(cumulative[nodes[last_nodes, VALUE] + 1] - cumulative[np.cumsum(is_leaf) - is_leaf], 0)
        counts[is_leaf] = self.counts
        return parents, counts

    @cached_property
    def _node_totals(self) -> np.ndarray:
        return self._tree_structure[1].sum(1)

    def _compute_node_scores(self, nodes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """The terms that `_score_leaves` averages, for any nodes."""
        rates, totals = self._tree_structure[1][nodes, classes] / self.proportions[classes], self._node_totals[nodes]
        lifts = np.where(totals > 0, rates / np.maximum(totals, 1e-300), 1)
        return np.array([np.log((rates + self.prior_size) / (totals + self.prior_size)), lifts])

    def attribute_scores(self, encoded: np.ndarray, class_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each step of a path is credited to the column that its split reads."""
        (parents, _), (row_count, column_count) = self._tree_structure, encoded.shape
        leaves = self.forest.locate_leaves(encoded)
        rows, nodes = np.nonzero(leaves >= 0)[1], self._leaf_nodes[leaves[leaves >= 0]]
        tree_counts, shares = np.maximum(np.bincount(rows, minlength=row_count), 1), np.zeros((2, encoded.size))
        scores = self._compute_node_scores(nodes, class_indices[rows])
        while (has_parent := parents[nodes] >= 0).any():
            rows, nodes = rows[has_parent], parents[nodes[has_parent]]
            steps = scores[:, has_parent] - (scores := self._compute_node_scores(nodes, class_indices[rows]))
            for share, step in zip(shares, steps, strict=True):
                share += np.bincount(rows * column_count + self.forest.nodes[nodes, COLUMN], step, encoded.size)
        log_lifts, lifts = shares.reshape(2, row_count, column_count) / tree_counts[:, None]
        changes = lifts.sum(1, keepdims=True) / (1 + PROBABILITY_FLOOR)
        slopes = np.divide(np.log1p(changes), changes, out=np.ones_like(changes), where=changes != 0)
        return weights[0] * log_lifts + weights[1] * lifts * slopes / (1 + PROBABILITY_FLOOR)

    @cached_property
    def _leaf_nodes(self) -> np.ndarray:
        return np.flatnonzero(self.forest.nodes[:, COLUMN] < 0)

    def compute_importances(self, weights: np.ndarray) -> np.ndarray:
        """The margin that each split adds to the log lift, less one row for each class. It stands for both views."""
        (parents, counts), totals = self._tree_structure, self._node_totals
        children = np.flatnonzero((parents >= 0) & (totals[parents] >= _MIN_IMPORTANCE_ROWS * self.unit_weight))
        classes = np.arange(len(self.proportions))
        scores, parent_scores = (
            self._compute_node_scores(n[:, None], classes)[0] for n in (children, parents[children])
        )
        steps = np.clip(scores - parent_scores, -MAX_LOG_ODDS, MAX_LOG_ODDS)
        margins = (steps - (steps @ self.proportions)[:, None]) / np.maximum(1 - self.proportions, 1e-9)
        gains = (np.maximum(counts[children] - self.unit_weight, 0) * margins).sum(1)
        return np.bincount(self.forest.nodes[parents[children], COLUMN], gains) * weights.sum() / len(self.forest.roots)


@kernel
def _locate_leaves(
    codes: Ids2, masks: Ints, nodes: Ids2, roots: Ids, number_count: int, paths: OutIds2, leaves: OutIds2
) -> None:
    """All rows of a block descend one level at a time without branches. `paths` has the row and node of each."""
    for start in range(0, len(codes), paths.shape[1]):
        for tree in range(len(roots)):
            active_count = 0
            for i in range(start, min(start + paths.shape[1], len(codes))):
                paths[0, active_count], paths[1, active_count], leaves[tree, i] = i, roots[tree], -1
                active_count += 1 - (masks[i] >> tree & 1)
            while active_count:
                kept = np.uint32(0)
                for i in range(active_count):
                    row, node = np.uint32(paths[0, i]), np.uint32(paths[1, i])
                    column, value, right = nodes[node, COLUMN], nodes[node, VALUE], nodes[node, RIGHT]
                    code = codes[row, np.uint32(max(column, 0))]
                    is_left = goes_left(code, value, column < number_count)
                    paths[0, kept], paths[1, kept] = row, right + is_left * (np.int64(node) + 1 - right)
                    leaves[tree, row] = value | ~(column >> 31)  # −1 unless the node is a leaf
                    kept = np.uint32(kept + ((column | code) >= 0))
                active_count = int(kept)


@kernel
def _score_leaves(
    leaves: Ids2,
    counts: Floats2,
    proportions: Floats,
    prior_size: float,
    class_indices: Ids,
    excluded_weights: Floats,
    log_lifts: OutFloats2,
    lifts: OutFloats2,
) -> None:
    """The mean over a row's leaves of the smoothed log lift, and of the unsmoothed lift, which is 1 if it is empty."""
    class_count = len(proportions)
    for row in range(leaves.shape[1]):
        tree_count, empty_count, log_total = 0, 0, 0.0
        for tree in range(len(leaves)):
            if leaves[tree, row] < 0:
                continue
            leaf, total = np.uint32(leaves[tree, row]), 0.0
            for class_index in range(class_count):
                total += counts[leaf, class_index]
            own_count = counts[leaf, class_indices[row]]
            remaining = own_count - excluded_weights[row] if excluded_weights[row] < own_count * (1 - 1e-9) else 0.0
            total += remaining - own_count
            tree_count += 1
            if total <= 1e-9 * own_count:
                empty_count += 1
                continue
            log_total += math.log(total / prior_size + 1)
            for class_index in range(class_count):
                count = remaining if class_index == class_indices[row] else counts[leaf, class_index]
                if count > 0:
                    rate = count / proportions[class_index]
                    log_lifts[row, class_index] += math.log(rate / prior_size + 1)
                    lifts[row, class_index] += rate / total
        for class_index in range(class_count):
            log_lifts[row, class_index] = (log_lifts[row, class_index] - log_total) / max(tree_count, 1)
            lifts[row, class_index] = (lifts[row, class_index] + empty_count) / tree_count if tree_count else 1.0
