"""The table's kernels, against reference counts and formulas."""

import math
from collections import Counter

import numpy as np
import pytest
from reference import assert_close, generate_survey

from pusu import NaiveBayes
from pusu.data.dataset import Dataset
from pusu.features.table.grid import Grid
from pusu.features.table.noise import compute_noise_probabilities
from pusu.features.table.number_planning import plan_numbers
from pusu.features.table.plan import FINE, PAIR, NumberPlan, TablePlan
from pusu.native.threads import NO_LOCK

pytestmark = pytest.mark.kernel


def fit_table(X, y, weights=None):
    """The feature, the class counts, the encoded rows and their class indices."""
    model = NaiveBayes().fit(X, y, weights).model_
    batch = next(Dataset.from_memory(X, y).iterate_tasks(model.schema)).encode_batch()
    return model.features[0], model.class_counts, batch, model.target.encode_labels(batch)


@pytest.mark.parametrize("edge_count", [1, 2, 3, 7, 8, 9, 245])
def test_bin_indices_match_searchsorted(edge_count):
    edges = np.sort(np.random.default_rng(edge_count).normal(size=edge_count))
    values = np.concatenate([edges, np.nextafter(edges, 9), [-np.inf, -1e300, 1e300, np.inf]])
    grid = Grid(TablePlan([NumberPlan("x", 0, 0.0, 1.0, [1], [1], edges.tolist())], [], []))
    numbers = np.append(values, np.nan)[:, None]
    [(_, cells)] = grid.locate_cells(numbers, np.zeros((0, len(numbers)), np.int32), grid.descriptors[:1])
    assert cells[0].tolist() == [*np.searchsorted(edges, values), edge_count + 1]


@pytest.mark.parametrize("row_count", [20, 1500])
def test_every_table_has_the_joint_counts_of_its_columns(row_count):
    X, y = generate_survey(0, row_count)
    X["age"][::7], weights = np.nan, 1 + np.arange(row_count) % 3
    table, *_ = fit_table(X, y, weights)
    grid = table.grid
    codes = [
        np.where(np.isnan(X[n.name]), len(n.edges) + 1, np.searchsorted(n.edges, X[n.name])) for n in grid.plan.numbers
    ]
    codes += [grid.get_slots(i, X[category.name].tolist())[1:] for i, category in enumerate(grid.plan.categories)]
    assert {len(axes) for axes in grid.tables} == {1, 2, 3}
    for index, axes in enumerate(grid.tables):
        slots = [
            codes[column] if resolution == FINE else grid.columns[column].create_axis(resolution)[codes[column]]
            for column, resolution in axes
        ]
        expected = np.zeros((*grid.shapes[index], 3))
        np.add.at(expected, (*slots, y), weights)
        assert_close(table.cell_counts[grid.get_cell_slice(index)], expected.reshape(-1, 3))


def test_leave_one_out_views_of_categories_and_groups_match_the_formulas():
    rng = np.random.default_rng(0)
    X, y = {name: rng.choice(list("pqr"), 60) for name in "abc"}, rng.integers(3, size=60)
    table, class_counts, batch, class_indices = fit_table(X, y)
    views, layout = table.compute_views(batch, class_indices, np.ones(60), class_counts), table.grid.view_layout
    for row in range(0, 60, 7):
        for label in range(3):
            class_mask = (y == label) & (np.arange(60) != row)
            matches = [X[name] == X[name][row] for name in table.column_names]

            def compute_rate(columns, matches=matches, class_mask=class_mask):
                return np.all([matches[column] for column in columns], 0)[class_mask].mean() * 60

            for column, view in enumerate(layout.categories):
                expected = math.log((compute_rate([column]) + 2) / (matches[column].sum() + 2))
                assert views[view, row, label] == pytest.approx(expected, abs=1e-5)
            for group, view in zip(table.grid.plan.groups, layout.groups, strict=True):
                independent_rate = compute_rate(group[:-1]) * compute_rate(group[-1:]) / 60
                expected = math.log((compute_rate(group) + 2) / (independent_rate + 2))
                assert views[view, row, label] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("class_count", [2, 3])
def test_scores_are_the_weighted_sum_of_the_views(class_count):
    X, y = generate_survey(0, 300)
    X["income"][::9] = np.nan
    table, class_counts, batch, class_indices = fit_table(X, y % class_count)
    weights, scores = np.random.default_rng(0).random(table.view_count), np.zeros((300, class_count))
    weights[-2:] = 0  # the forest's views score a training row with only half the trees
    table.create_scorer(class_counts, weights).add_scores(batch, scores)
    views = table.compute_views(batch, class_indices, np.zeros(300), class_counts)
    assert_close(scores, np.tensordot(weights, views, 1), 1e-4)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_planned_pair_slots_match_the_bins_and_divide_the_weight_evenly(is_weighted):
    rng = np.random.default_rng(0)
    matrix = np.column_stack([rng.normal(5, 2, 3000), rng.integers(3, size=3000), np.full(3000, np.nan)])
    matrix[::9], weights = np.nan, 1.0 + is_weighted * rng.integers(3, size=3000)
    planned = list(plan_numbers(list("abc"), matrix, weights, 2, False))
    for (plan, slots), column in zip(planned, matrix.T, strict=True):
        bins = np.where(np.isnan(column), len(plan.edges) + 1, np.searchsorted(plan.edges, column))
        assert slots.tolist() == plan.create_axis(PAIR)[bins].tolist()
    plan, slots = planned[0]
    assert (plan.center, plan.scale) == pytest.approx((5, 2), rel=0.06)
    assert np.bincount(slots, weights)[1:13] == pytest.approx(weights.sum() * 8 / 9 / 12, rel=0.1)
    assert len(set(planned[1][1].tolist())) == 4


def test_noise_probability_is_high_only_for_noise_columns():
    X, y = generate_survey(0, 1000)
    noise = {f"noise {i}": values for i, values in enumerate(np.random.default_rng(1).normal(size=(10, 1000)))}
    table, *_ = fit_table(X | noise, y)
    actual = dict(zip(table.column_names, compute_noise_probabilities(table.grid, table.cell_counts), strict=True))
    assert max(actual["income"], actual["age"], actual["region"]) < 0.01
    assert np.median([actual[name] for name in noise]) > 0.7


def test_synthetic_rows_match_column_counts_and_approximate_group_counts():
    X, y = generate_survey(0, 1500)
    table, class_counts, _, _ = fit_table(X, y)
    batch, class_indices = table.generate_rows(class_counts, 1500)
    synthetic = table.create_empty()
    synthetic.count_batch(batch, class_indices, np.ones(1500), 3, NO_LOCK)
    univariate_cells = slice(table.grid.offsets[2 * table.grid.number_count])
    assert_close(synthetic.cell_counts[univariate_cells], table.cell_counts[univariate_cells])
    # In class 1, height and plan are dependent, which shuffling each column independently would not preserve.
    plans = np.array(batch.categories["plan"].values)[batch.categories["plan"].codes]
    expected = Counter(zip(X["height"] > 170, X["plan"], y, strict=True))
    actual = Counter(zip(batch.numbers[:, 2] > 170, plans, class_indices, strict=True))
    assert expected[True, "full", 1] > 3 * expected[True, "basic", 1]
    assert actual == pytest.approx(expected, abs=15)
