"""Whether a table gets covariance and forest views: only where they are cheap, and on many rows only if they help."""

import numpy as np

from pusu.features.base import PlanRequest
from pusu.features.table.counts import TableCounts
from pusu.features.table.forest import FOLD_COUNT, MAX_TREE_COUNT, MIN_TREE_COUNT, Forest, ForestEstimator
from pusu.features.table.grid import Grid, count_cells
from pusu.features.table.joint import JointPlan
from pusu.features.table.lift import ExcludedRows, Lift
from pusu.features.table.plan import FIRST_HASHED_SLOT, FIRST_KEY_SLOT, PAIR, SMOOTHING

MIN_COLUMN_COUNT = 3  # pairs already cover two columns
MIN_FOREST_ROWS, MAX_FOREST_ROWS = 50, 100_000
MAX_FOREST_COLUMNS, MAX_CLASS_COUNT = 200, 100
MAX_LEAF_ENTRIES = 3_000_000  # leaves × classes
MAX_FOREST_COST = 1_100_000  # rows × trees
MAX_COVARIANCE_COLUMNS = 100
MAX_COVARIANCE_COST = 200_000_000  # rows × numbers²
MAX_RARE_FRACTION = 0.5  # trees do not split on a category with more rows in hashed slots: its values are often unseen
MIN_PILOT_INPUT_ROWS = 10_000  # from this size, a forest must first pass a test on a pilot forest
PILOT_ROW_COUNT, PILOT_TREE_COUNT = 2500, 16
MIN_PILOT_Z_SCORE = 2.5
_SCALE_STEP_COUNT = 6


def plan_joint_views(grid: Grid, request: PlanRequest) -> JointPlan:
    sample, number_count, row_count = request.sample, grid.number_count, request.input_row_count
    if request.class_count > MAX_CLASS_COUNT:
        return JointPlan()
    has_covariance = MIN_COLUMN_COUNT <= number_count <= MAX_COVARIANCE_COLUMNS
    has_covariance &= row_count * number_count**2 <= MAX_COVARIANCE_COST
    has_forest = MIN_COLUMN_COUNT <= len(grid.columns) <= MAX_FOREST_COLUMNS and request.class_count > 1
    has_forest &= sample.size >= MIN_FOREST_ROWS and row_count <= MAX_FOREST_ROWS
    # A row's hash does not identify its group, so no tree would be independent of the labels of related rows.
    if not has_forest or request.group_indices is not None:
        return JointPlan(has_covariance)
    codes = grid.encode_codes(sample.numbers, TableCounts(grid, JointPlan()).encode_slots(sample))
    is_eligible = ((codes >= FIRST_HASHED_SLOT) & (codes < FIRST_KEY_SLOT)).mean(0) <= MAX_RARE_FRACTION
    is_eligible |= np.arange(len(grid.columns)) < number_count
    is_large = row_count >= MIN_PILOT_INPUT_ROWS and sample.size >= PILOT_ROW_COUNT
    if is_large and _test_pilot_forest(grid, codes, is_eligible, request.class_indices) < MIN_PILOT_Z_SCORE:
        return JointPlan(has_covariance)
    max_leaf_count = MAX_LEAF_ENTRIES // request.class_count
    tree_count = (
        min(max(MAX_FOREST_COST // max(row_count, 1), MIN_TREE_COUNT), MAX_TREE_COUNT) // FOLD_COUNT * FOLD_COUNT
    )
    forest = Forest.grow(codes, is_eligible, request.class_indices, number_count, tree_count, max_leaf_count)
    return JointPlan(has_covariance, forest)


def _test_pilot_forest(grid: Grid, codes: np.ndarray, is_eligible: np.ndarray, class_indices: np.ndarray) -> float:
    """The z-score of a small forest's view as an addition to Naive Bayes on the coarse bins, by leave-one-out."""
    class_indices = np.unique(class_indices, return_inverse=True)[1].astype(np.int32)
    rows = np.arange(PILOT_ROW_COUNT) * len(codes) // PILOT_ROW_COUNT
    class_counts, classes = np.bincount(class_indices).astype(np.float64), class_indices[rows]
    excluded = ExcludedRows.create(classes, np.ones(len(rows)), class_counts)

    def count_classes(cells: np.ndarray, row_classes: np.ndarray) -> np.ndarray:
        counts = np.zeros((cells.max() + 1, len(class_counts)))
        count_cells(cells, row_classes, np.ones(len(row_classes)), counts)
        return counts

    # Naive Bayes counts the whole sample. Otherwise the forest would gain by averaging out its sampling error.
    views, true_scores = np.zeros((2, len(rows), len(class_counts))), np.zeros(len(rows))
    for column, column_codes in zip(grid.columns, codes.T, strict=True):
        cells = column.create_axis(PAIR).astype(np.int32)[column_codes][None]
        lift, cells = Lift(count_classes(cells, class_indices), class_counts, SMOOTHING), cells.take(rows, 1)
        views[0] += lift.scores[cells[0]]
        true_scores += lift.score_true_classes(cells, excluded)[0]
    views[0, np.arange(len(rows)), classes] = true_scores
    codes = codes[rows]
    forest = Forest.grow(codes, is_eligible, classes, grid.number_count, PILOT_TREE_COUNT, MAX_LEAF_ENTRIES)
    estimator = ForestEstimator(forest, count_classes(forest.locate_leaves(codes), classes), class_counts, 1.0)
    views[1] = estimator.compute_views(codes, excluded)[0]
    return _run_score_test(views, classes, np.log(class_counts))


def _run_score_test(views: np.ndarray, class_indices: np.ndarray, base_scores: np.ndarray) -> float:
    """Rao's z-score for the weight of views[1] in softmax(base_scores + w · views[0]), with w fitted."""
    weight = 0.0
    for _ in range(_SCALE_STEP_COUNT):
        scores = base_scores + weight * views[0]
        probabilities = np.exp(scores - scores.max(1, keepdims=True))
        probabilities /= probabilities.sum(1, keepdims=True)
        centered = views - np.einsum("vnk,nk->vn", views, probabilities)[:, :, None]
        gradient = centered[:, np.arange(len(scores)), class_indices].sum(1)
        information = (centered * probabilities).reshape(2, -1) @ centered.reshape(2, -1).T + 1e-6 * np.eye(2)
        weight = min(max(weight + gradient[0] / information[0, 0], 0.0), 1.5)
    slope = information[0, 1] / information[0, 0]
    return float(
        (gradient[1] - slope * gradient[0]) / np.sqrt(max(information[1, 1] - slope * information[0, 1], 1e-6))
    )
