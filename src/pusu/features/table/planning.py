"""Selecting a table's bins, slots, pairs and triples from a sample.

The sample may be a small or unrepresentative first batch, so the plan includes bins outside the observed range and
groups with no observed gain. The stacking weights later determine which of them are used.
"""

import heapq
import math
from collections.abc import Iterable
from itertools import batched, combinations, islice

import numpy as np

from pusu.data.batch import DictionaryColumn
from pusu.features.base import PlanRequest
from pusu.features.table.bins import compute_entropy
from pusu.features.table.grid import count_cells
from pusu.features.table.noise import compute_z_score
from pusu.features.table.number_planning import encode_axis, plan_numbers
from pusu.features.table.plan import (
    FIRST_HASHED_SLOT,
    PAIR,
    SMOOTHING,
    TRIPLE,
    CategoryPlan,
    ColumnPlan,
    NumberPlan,
    TablePlan,
    hash_value,
)

MAX_KEY_COUNT = 16
MAX_PAIR_COUNT, MAX_TRIPLE_COUNT = 120, 60
SMALL_SAMPLE_TRIPLE_COUNT = 20  # more would overfit a small sample
LARGE_SAMPLE_SIZE = 2500  # enough rows to detect dependence between columns
INDEPENDENT_PAIR_COUNT, INDEPENDENT_TRIPLE_COUNT = 10, 4  # kept although a large sample shows no dependence
DEPENDENCE_THRESHOLD = 2.5  # the z-score above which two columns are dependent given the class
INTERACTION_THRESHOLD = 6.0  # a pair is selected first if its gain exceeds its columns' by this many standard errors
MAX_GROUP_ENTRIES = 4_000_000  # cells × classes
MAX_UNTIED_COUNT = 80  # columns with separate stacking weights
MAX_CANDIDATE_COUNT = 40  # columns that may join a group
MAX_RARE_FRACTION = 0.9
SCREENING_ROW_COUNT, SCREENING_CLASS_COUNT = 5000, 32

_BLOCK_COLUMNS = 16
_RARE_SLOT = FIRST_HASHED_SLOT  # represents all hashed slots during planning


def plan_table(request: PlanRequest) -> TablePlan:
    sample, numbers, class_count = request.sample, request.schema.number_columns, request.class_count
    weights, unit_weight = sample.get_weights(), request.get_unit_weight()
    values = np.zeros((sample.size, 0)) if sample.numbers is None else sample.numbers
    # Bins ignore the row weights, which may follow the labels: a heavy row's narrow bin would reveal its label.
    groups = np.arange(sample.size) if request.group_indices is None else request.group_indices
    case_weights = 1 / np.bincount(groups)[groups]
    planned: list[tuple[ColumnPlan, np.ndarray]] = [
        *(plan_numbers(numbers, values, case_weights, class_count, request.is_first_batch) if numbers else ()),
        *(_plan_category(name, sample.categories[name], weights) for name in request.schema.category_columns),
    ]
    columns, codes = [column for column, _ in planned], [column_codes for _, column_codes in planned]
    estimator = _GainEstimator(request.class_indices, weights / unit_weight)
    gains, errors = estimator.compute_column_gains(codes)
    ranking = np.argsort(-gains, kind="stable")
    if len(columns) > MAX_UNTIED_COUNT:
        # A multiple-comparison correction: leave-one-out on the same rows would confirm gains that are due to chance.
        ranking = ranking[(gains > errors * (1 + math.sqrt(2 * math.log(len(columns)))))[ranking]]
    tie_ids = _assign_tie_ids(ranking, len(columns))
    # A category that consists almost entirely of rare values would only add noise to a group.
    eligible = (i for i in ranking.tolist() if i < len(numbers) or np.mean(codes[i] == _RARE_SLOT) < MAX_RARE_FRACTION)
    candidates = {
        i: encode_axis(plan, TRIPLE, values[:, i])
        if isinstance(plan := columns[i], NumberPlan)
        else plan.create_axis(TRIPLE)[codes[i]]
        for i in islice(eligible, MAX_CANDIDATE_COUNT)
    }
    return TablePlan(
        [plan._replace(tie_id=tie_ids[i]) for i, plan in enumerate(columns) if isinstance(plan, NumberPlan)],
        [plan._replace(tie_id=tie_ids[i]) for i, plan in enumerate(columns) if isinstance(plan, CategoryPlan)],
        _truncate_groups(_rank_groups(candidates, gains, estimator), columns, class_count),
        unit_weight,
        SMOOTHING * unit_weight,
    )


def _plan_category(name: str, column: DictionaryColumn, weights: np.ndarray) -> tuple[CategoryPlan, np.ndarray]:
    """The plan, and each row's slot."""
    counts = np.bincount(column.codes + 1, weights, len(column.values) + 1)[1:].tolist()
    observed = [(-count, column.values[code], code) for code, count in enumerate(counts) if count]
    most_frequent = heapq.nsmallest(MAX_KEY_COUNT, observed)
    plan = CategoryPlan(name, 0, [hash_value(value) for _, value, _ in most_frequent])
    slots = np.full(len(counts) + 1, _RARE_SLOT, np.int16)
    slots[-1] = 1
    if most_frequent:
        slots[[code for *_, code in most_frequent]] = plan.create_axis(PAIR)[-len(most_frequent) :]
    return plan, slots[column.codes]


class _GainEstimator:
    """The information gain of codes about the classes, which are folded into at most SCREENING_CLASS_COUNT."""

    def __init__(self, class_indices: np.ndarray, weights: np.ndarray) -> None:
        self.class_indices = np.unique(class_indices, return_inverse=True)[1].astype(np.int32) % SCREENING_CLASS_COUNT
        self.class_count, self.weights = int(self.class_indices.max(initial=0)) + 1, np.ascontiguousarray(weights)
        self.entropy = float(compute_entropy(np.bincount(self.class_indices, weights, self.class_count)))

    def compute_column_gains(self, columns: Iterable[np.ndarray]) -> np.ndarray:
        """The gain of each column of codes, and its standard error."""
        blocks = map(np.array, batched(columns, _BLOCK_COLUMNS, strict=False))
        return np.hstack(
            [self.compute_gains(self.count_codes(codes, int(codes.max(initial=0)) + 1)) for codes in blocks]
        )

    def count_codes(self, codes: np.ndarray, code_count: int) -> np.ndarray:
        """Tables × codes × classes, from `codes` (tables × rows), which are below `code_count`."""
        counts = np.zeros((len(codes) * code_count, self.class_count))
        cells = codes + np.arange(0, len(counts), code_count, dtype=np.int32)[:, None]
        count_cells(cells, self.class_indices, self.weights, counts)
        return counts.reshape(len(codes), code_count, self.class_count)

    def compute_gains(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each table: the bias-corrected gain in nats, and its standard error."""
        table_count, code_count, _ = counts.shape
        counts = counts.reshape(-1, self.class_count)
        nonempty = np.flatnonzero(np.einsum("ck->c", counts))
        counts, tables = counts[nonempty], nonempty // code_count
        dof = np.bincount(tables, np.einsum("ck->c", np.sign(counts)) - 1, table_count) - (self.class_count - 1)
        gains = self.entropy - np.bincount(tables, compute_entropy(counts), table_count) - np.maximum(dof, 0) / 2
        # Rounded, so that equal columns have equal gains in any summation order.
        return gains.round(6), np.sqrt(np.maximum(dof, 1) / 2)

    def test_dependence(self, counts: np.ndarray) -> np.ndarray:
        """For each table of a × b × classes: whether a and b are dependent given the class, so that their pair helps.

        The test is two-sided: counts far more uniform than chance indicate a factorial design, in which it would miss
        weak dependence.
        """
        counts = counts / self.weights.mean()
        a, b = counts.sum(axis=2), counts.sum(axis=1)
        inverse_a, inverse_b = (1 / np.where(marginal > 0, marginal, np.inf) for marginal in (a, b))
        ratios = np.einsum("tabk,tak,tbk->tk", counts * counts, inverse_a, inverse_b)
        dof = ((a > 0).sum(axis=1) - 1) * ((b > 0).sum(axis=1) - 1)
        return abs(compute_z_score(((ratios - 1) * a.sum(axis=1)).sum(axis=1), dof.sum(axis=1))) > DEPENDENCE_THRESHOLD


def _assign_tie_ids(ranking: np.ndarray, column_count: int) -> list[int]:
    """The top columns are untied, later ones are tied in geometrically growing sets, and unranked ones all have 0."""
    ranks, tie_ids = np.arange(len(ranking)), np.zeros(column_count, int)
    tied_ranks = MAX_UNTIED_COUNT + (4 * np.log2(np.maximum(ranks / MAX_UNTIED_COUNT, 1))).astype(int)
    tie_ids[ranking] = 1 + np.minimum(ranks, tied_ranks)
    return tie_ids.tolist()


def _rank_groups(candidates: dict[int, np.ndarray], gains: np.ndarray, estimator: _GainEstimator) -> list[list[int]]:
    """Pairs and triples of `candidates` (column index → codes), in descending priority.

    Columns are ranked greedily by their minimum conditional gain given any earlier column. Groups of dependent
    columns come first. Within those and the others, groups with an interacting pair lead, then by the product of ranks.
    """
    if len(candidates) < 2:
        return []
    stride = -(-len(estimator.class_indices) // SCREENING_ROW_COUNT) or 1
    estimator = _GainEstimator(estimator.class_indices[::stride], estimator.weights[::stride])
    columns = list(candidates)
    codes = np.array([candidates[column][::stride] for column in columns], np.int32)
    code_count = int(codes.max(initial=0)) + 1
    marginal_gains = estimator.compute_gains(estimator.count_codes(codes, code_count))[0]
    conditional_gains, is_duplicate = gains[columns] / stride, np.zeros(len(columns), bool)
    is_dependent = np.zeros((len(columns), len(columns)), bool)
    remaining, order, interactions = list(range(len(columns))), [], []
    while remaining:
        best = remaining.pop(int(np.argmax(conditional_gains[remaining])))
        order.append(best)
        if remaining and not is_duplicate[best]:
            counts = estimator.count_codes(codes[remaining] + code_count * codes[best], code_count * code_count)
            joint_gains, errors = estimator.compute_gains(counts)
            tables = counts.reshape(len(remaining), code_count, code_count, -1)
            is_dependent[best, remaining] = is_dependent[remaining, best] = estimator.test_dependence(tables)
            conditional_gains[remaining] = np.minimum(conditional_gains[remaining], joint_gains - marginal_gains[best])
            is_duplicate[remaining] |= (codes[remaining] == codes[best]).all(axis=1)
            z_scores = (joint_gains - marginal_gains[best] - marginal_gains[remaining]) / errors
            interactions += [
                (-z, (best, i)) for z, i in zip(z_scores, remaining, strict=True) if z > INTERACTION_THRESHOLD
            ]

    # Duplicate columns are ranked last but not dropped: in a small sample they may be equal by chance.
    is_dependent[is_duplicate] = is_dependent[:, is_duplicate] = False
    penalties, adjacency = np.where(is_duplicate, 10_000, 1).tolist(), is_dependent.tolist()
    order.sort(key=lambda column: (penalties[column], not any(adjacency[column])))
    ranks = {column: rank * penalties[column] for rank, column in enumerate(order, 1)}
    strongest = (frozenset(pair) for _, pair in sorted(interactions) if not is_duplicate[pair[1]])
    interacting = set(islice(strongest, MAX_PAIR_COUNT // 4))
    is_large = len(estimator.class_indices) >= LARGE_SAMPLE_SIZE and estimator.class_count > 1

    def select_groups(members: list[int], size: int, max_count: int, independent_count: int) -> list[tuple[int, ...]]:
        groups = sorted(combinations(members, size), key=lambda group: math.prod(map(ranks.__getitem__, group)))
        groups.sort(key=lambda group: interacting.isdisjoint(map(frozenset, combinations(group, 2))))
        is_connected = {group: sum(adjacency[a][b] for a, b in combinations(group, 2)) >= size - 1 for group in groups}
        independent = [group for group in groups if not is_connected[group]]
        return [*filter(is_connected.get, groups), *independent[: independent_count if is_large else None]][:max_count]

    pairs = select_groups(order, 2, MAX_PAIR_COUNT, INDEPENDENT_PAIR_COUNT)
    triple_count = MAX_TRIPLE_COUNT if is_large else SMALL_SAMPLE_TRIPLE_COUNT
    triples = select_groups(order[:10], 3, triple_count, INDEPENDENT_TRIPLE_COUNT)
    return [[columns[i] for i in group] for group in (*pairs, *triples)]


def _truncate_groups(groups: list[list[int]], columns: list[ColumnPlan], class_count: int) -> list[list[int]]:
    """The longest prefix of `groups` that has at most MAX_GROUP_ENTRIES counts."""
    axes = {(column, len(group) - 1) for group in groups for column in group}
    sizes = {axis: int(columns[axis[0]].create_axis(axis[1]).max()) + 1 for axis in axes}
    cell_counts = np.cumsum([math.prod(sizes[column, len(group) - 1] for column in group) for group in groups])
    return groups[: np.searchsorted(cell_counts, MAX_GROUP_ENTRIES / class_count, "right")]
