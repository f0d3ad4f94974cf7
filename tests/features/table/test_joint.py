"""The covariance and forest views, against reference formulas and through updates."""

import math

import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from scipy.stats import multivariate_normal, multivariate_t

import pusu
from pusu import NaiveBayes
from pusu.data.dataset import Dataset
from pusu.errors import ModelError
from pusu.features.reasons import ClassPairs
from pusu.features.table import covariance, forest, joint_planning
from pusu.features.table.feature import TableFeature
from pusu.features.table.lift import ExcludedRows

pytestmark = pytest.mark.kernel


def generate_rows(seed, row_count):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=row_count)
    numbers = rng.normal(size=(row_count, 4)) * (1 + y[:, None] / 2) + rng.normal(size=(row_count, 1)) + np.eye(4)[y]
    numbers[::11, 2] = np.nan
    colors = np.array(list("rgb"))[np.where(rng.random(row_count) < 0.6, y, rng.integers(3, size=row_count))]
    return pd.DataFrame(numbers, columns=list("abcd")).assign(color=colors), y


def encode_rows(model, X, y):
    return next(Dataset.from_memory(X, y).iterate_tasks(model.schema)).encode_batch()


def fit_covariance(z, y, weights):
    sums = np.zeros(((1 + z.shape[1]) ** 2, 3))
    covariance.add_outer_products(z, y, weights, sums)
    return covariance.CovarianceEstimator(sums, z.shape[1], 1.0)


def center_rows(scores):
    return scores - scores.mean(-1, keepdims=True)


X, Y = generate_rows(0, 400)
Z = X[list("abd")].to_numpy()


def test_covariance_views_are_normal_and_student_log_densities():
    scatters = [np.cov(Z[label == Y].T, bias=True) * (label == Y).sum() for label in range(3)]
    pooled = (sum(scatters) + np.diag(1.9 * (Z.var(0) + 0.01))) / 401.9
    views = fit_covariance(Z, Y, np.ones(400)).compute_views(Z, None)
    expected = np.zeros_like(views)
    for label, scatter in enumerate(scatters):
        mean, shape = Z[label == Y].mean(0), (scatter + 3 * pooled) / ((label == Y).sum() + 3)
        expected[:, :, label] = multivariate_normal.logpdf(Z, mean, pooled), multivariate_t.logpdf(Z, mean, shape, 8)
    assert_close(center_rows(views), center_rows(expected))


def test_leave_one_out_covariance_views_are_close_to_refits():
    weights = 1.0 + np.arange(400) % 3
    estimator = fit_covariance(Z, Y, weights)
    views = estimator.compute_views(Z, ExcludedRows.create(Y, weights, np.bincount(Y, weights)))
    refits = [fit_covariance(Z, Y, weights * (np.arange(400) != i)).compute_views(Z[[i]], None) for i in range(50)]
    errors, biases = (
        np.abs(center_rows(each[:, :50] - np.hstack(refits))).mean((1, 2))
        for each in (views, estimator.compute_views(Z, None))
    )
    assert (errors < 0.1 * biases).all()


def test_forest_views_follow_the_leaf_counts_of_the_trees_that_did_not_grow_on_the_row():
    model = NaiveBayes().fit(X, Y).model_
    table, batch = model.features[0], encode_rows(model, X, Y)
    trees, codes = table.joint.plan.forest, table.grid.encode_codes(batch.numbers, table.encode_slots(batch))

    def find_leaf(node, row):
        column, value, right = trees.nodes[node]
        if column < 0:
            return value
        return find_leaf(node + 1 if (row[column] <= value if column < 4 else value >> row[column] & 1) else right, row)

    leaves = np.array([[find_leaf(root, row) for root in trees.roots] for row in codes])
    views = table.compute_views(batch, Y.astype(np.int32), np.ones(400), model.class_counts)[-2:]
    for row, mask in zip(range(40), forest._select_trees(codes), strict=False):
        others = np.arange(400) != row
        matches = [
            others & (leaves[:, tree] == leaves[row, tree]) for tree in range(len(trees.roots)) if not mask >> tree & 1
        ]
        counts = np.array([np.bincount(Y[match], minlength=3) for match in matches])
        rates, totals = counts * 400 / model.class_counts, counts.sum(1, keepdims=True)
        expected = np.log((rates + 0.5) / (totals + 0.5)).mean(0), np.log(((rates / totals).mean(0) + 0.01) / 1.01)
        assert len(matches) == len(trees.roots) / 4
        assert_close(views[:, row], expected, 1e-5)


def test_a_linear_combination_of_correlated_columns_is_learned(monkeypatch):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(2000, 10)) + 3 * rng.normal(size=(2000, 1))
    y = numbers @ np.tile([1, -1], 5) > 0
    accuracy = NaiveBayes().fit(numbers[:600], y[:600]).score(numbers[600:], y[600:])
    monkeypatch.setattr(joint_planning, "MAX_CLASS_COUNT", 0)
    assert accuracy > NaiveBayes().fit(numbers[:600], y[:600]).score(numbers[600:], y[600:]) + 0.1


def test_an_interaction_of_four_categories_is_learned():
    bits = np.random.default_rng(0).integers(2, size=(1600, 4))
    table, y = pd.DataFrame(np.array(["no", "yes"])[bits]), bits.sum(1) % 2
    table = table.assign(noise=np.random.default_rng(1).normal(size=1600))
    assert NaiveBayes().fit(table[:800], y[:800]).score(table[800:], y[800:]) > 0.95


def test_one_split_separates_a_set_of_categories():
    slots = np.random.default_rng(0).integers(5, 15, (400, 1), np.int32)
    y = slots[:, 0] % 2
    trees = forest.Forest.grow(slots, np.ones(1, bool), y, 0, 16, 10**6)
    assert trees.leaf_count < 3 * 16  # splits on single values would need at least 6 leaves a tree


@pytest.mark.parametrize("has_interaction", [False, True])
def test_a_large_table_gets_a_forest_only_if_its_columns_interact(has_interaction):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(10_000, 5))
    y = numbers[:, :3].prod(1) > 0 if has_interaction else rng.integers(2, size=10_000)
    numbers[:, 3:] += y[:, None]
    assert (NaiveBayes().fit(numbers, y).model_.features[0].joint.plan.forest is not None) == has_interaction


def test_noisy_labels_get_fewer_trees_with_larger_leaves():
    codes = np.random.default_rng(0).integers(100, size=(1000, 4), dtype=np.int32)
    clean, noisy = (
        forest.Forest.grow(codes, np.ones(4, bool), y, 4, 64, 10**6) for y in (codes[:, 0] // 50, np.arange(1000) % 2)
    )
    assert (len(clean.roots), len(noisy.roots)) == (64, 32)
    sizes = np.diff(noisy.roots)
    assert sizes[4:].max() < sizes[:4].min() / 2


def test_covariance_views_marginalize_unseen_missing_values():
    z = np.column_stack([Z, X["a"] * X["b"]])
    estimator, rows = fit_covariance(z, Y, np.ones(400)), z[:4].copy()
    rows[0, 1] = rows[1, [0, 3]] = rows[2] = np.nan
    views = estimator.compute_views(rows, None)
    assert not views[:, 2].any()
    for index in (0, 1, 3):
        is_present, expected = ~np.isnan(rows[index]), np.zeros((2, 3))
        block, point = np.ix_(is_present, is_present), rows[index, is_present]
        for label, whitening in enumerate(estimator._class_parameters[1]):
            mean, shape = estimator.means[label, is_present], np.linalg.inv(whitening @ whitening.T)[block]
            expected[0, label] = multivariate_normal.logpdf(point, mean, estimator._pooled_covariance[block])
            expected[1, label] = multivariate_t.logpdf(point, mean, shape, 8)
        assert_close(center_rows(views[:, index]), center_rows(expected))


def test_a_missing_number_is_evidence_only_if_training_had_one_in_its_column():
    model = NaiveBayes().fit(X, Y).model_
    table, row = model.features[0], encode_rows(model, X[1:2].assign(a=np.nan, c=np.nan), Y[:1])
    scorer, scores = table.create_scorer(model.class_counts, np.full(table.view_count, 0.3)), np.zeros((1, 3))
    scorer.add_scores(row, scores)
    items = {item.columns: item for item in scorer.explain_row(row, 2, 1)}
    assert (items["a",].log_odds, items["a",].kind) == (None, "blank")
    assert items["c",].log_odds
    assert math.fsum(item.log_odds or 0 for item in items.values()) == pytest.approx(scores[0, 2] - scores[0, 1])


def test_the_estimate_on_noise_stays_near_chance():
    rng = np.random.default_rng(0)
    models = [NaiveBayes().fit(rng.normal(size=(500, 20)), np.arange(500) % 2) for _ in range(4)]
    assert np.mean([model.estimate_.accuracy for model in models]) < 0.55


def test_explanations_and_reasons_sum_to_the_log_odds_with_one_item_for_each_column():
    model = NaiveBayes().fit(X, Y).model_
    rows = pd.concat([X[:20], X[:1].assign(color="unseen")])
    batch, table = encode_rows(model, rows, Y[:21]), model.features[0]
    scorer, scores = table.create_scorer(model.class_counts, np.full(table.view_count, 0.3)), np.zeros((21, 3))
    scorer.add_scores(batch, scores)
    reasons = scorer.iterate_reasons(batch, ClassPairs(np.full(21, 2), np.full(21, 1)), 100)
    assert_close(sum(reason.log_odds for reason in reasons), scores[:, 2] - scores[:, 1])
    for row in range(21):
        items = scorer.explain_row(batch.take(slice(row, row + 1)), 2, 1)
        assert math.fsum(item.log_odds or 0 for item in items) == pytest.approx(scores[row, 2] - scores[row, 1])
        assert len({item.columns for item in items}) == len(items)
    assert (("color",), "unseen category") in {(item.columns, item.kind) for item in items}


def test_statistics_survive_learning_merging_saving_and_forgetting(tmp_path):
    def assert_same_statistics(actual, expected):
        for name in ("products", "leaf_counts"):
            assert_close(*(getattr(model.model_.features[0].joint, name) for model in (actual, expected)))

    rows = X.assign(label=Y)
    first = pusu.train(rows[:200], "label")
    merged = pusu.merge([first, pusu.train(rows[200:], "label", like=first)])
    assert_same_statistics(merged, pusu.train(rows, "label", like=first))
    first.save(tmp_path / "model.pusu")
    model = pusu.load(tmp_path / "model.pusu")
    assert_close(model.predict_proba(X), first.predict_proba(X))
    assert_same_statistics(model.partial_fit(X[200:], Y[200:]), merged)
    assert_same_statistics(model.forget(X[200:], Y[200:]), first)


@pytest.mark.parametrize(("field", "value"), [(0, 99), (0, -1), (2, 0), (2, 10**6)])
def test_an_invalid_tree_is_rejected(field, value):
    state = NaiveBayes().fit(X, Y).model_.features[0].export_state()
    state.arrays["nodes"][0, field] = value
    with pytest.raises(ModelError, match="trees"):
        TableFeature.import_state(state, 3)
