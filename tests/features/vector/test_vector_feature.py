import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

import pusu
from pusu.errors import DataError, ModelError
from pusu.features.fit_scores import Exclusion
from pusu.features.vector import discriminant
from pusu.features.vector.discriminant import Discriminant

WIDTH = 6
each_method = pytest.mark.parametrize("method", ["auto", "textbook"])


def generate_vectors(row_count, seed=0):
    """Correlated coordinates, whose classes differ in a direction of low variance."""
    rng, labels = np.random.default_rng(seed), np.arange(row_count) % 3
    vectors = rng.normal(size=(row_count, WIDTH)) + 2 * rng.normal(size=(row_count, 1)) + 3 * np.eye(WIDTH)[labels]
    return vectors.astype(np.float32).astype(float), labels


VECTORS, LABELS = generate_vectors(120)
TEST_VECTORS, TEST_LABELS = generate_vectors(600, 1)


def fit_model(rows=slice(None), method="auto"):
    return pusu.NaiveBayes(method).fit({"e": VECTORS[rows]}, LABELS[rows])


def test_the_textbook_model_is_a_gaussian_with_a_shrunk_pooled_covariance():
    means = np.array([VECTORS[label == LABELS].mean(0) for label in range(3)])
    residuals, pseudo_rows = VECTORS - means[LABELS], discriminant.PSEUDO_ROWS_PER_DIMENSION[0] * WIDTH
    covariance = (residuals.T @ residuals + pseudo_rows * VECTORS.var(0).mean() * np.eye(WIDTH)) / (120 + pseudo_rows)
    expected = np.array([multivariate_normal(mean, covariance).logpdf(TEST_VECTORS) for mean in means]).T + np.log(
        1 / 3
    )
    np.testing.assert_allclose(fit_model(method="textbook").predict_joint_log_proba({"e": TEST_VECTORS}), expected)


@pytest.mark.parametrize("row", [0, 7, 119])
def test_leave_one_out_equals_a_refit_with_the_same_ridge(row):
    weights = 1.0 + np.arange(120) % 2
    memberships = np.eye(3)[LABELS].T * weights
    full = Discriminant(memberships.sum(1), memberships @ VECTORS, (VECTORS.T * weights) @ VECTORS)
    center = np.average(VECTORS, 0, weights)
    ridge = discriminant.PSEUDO_ROWS_PER_DIMENSION[0] * WIDTH
    variance = np.average((VECTORS - center) ** 2, 0, weights).mean()
    exclusion, total = Exclusion(LABELS[[row]], weights[[row]]), weights.sum()
    memberships[:, row] = weights[row] = 0
    means = memberships @ VECTORS / memberships.sum(1)[:, None]
    residuals = VECTORS - means[LABELS]
    precision = (total + ridge) * np.linalg.inv((residuals.T * weights) @ residuals + ridge * variance * np.eye(WIDTH))
    projected, differences = full.project_rows(VECTORS[[row]]), VECTORS[row] - means
    np.testing.assert_allclose(
        full.compute_distances(projected, exclusion)[0], (differences @ precision * differences).sum(1)
    )
    whitened = (np.vstack([VECTORS[row], means]) - np.average(VECTORS, 0, weights)) @ np.linalg.cholesky(precision)
    whitened /= np.linalg.norm(whitened, axis=1, keepdims=True)
    np.testing.assert_allclose(full.compute_views(projected, exclusion)[1, 0], 10 * whitened[1:] @ whitened[0])


@each_method
def test_the_estimate_holds_on_new_rows(method):
    model = fit_model(method=method)
    accuracy = model.score({"e": TEST_VECTORS}, TEST_LABELS)
    assert accuracy > 0.93
    assert model.estimate_.accuracy == pytest.approx(accuracy, abs=0.05)


def test_wide_noise_has_the_estimate_of_chance():
    vectors = np.random.default_rng(0).normal(size=(200, 300))
    assert pusu.NaiveBayes().fit({"e": vectors}, np.arange(200) % 2).estimate_.accuracy == pytest.approx(0.5, abs=0.12)


def write_jsonl(table, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


@pytest.mark.parametrize(
    "convert",
    [
        lambda table, _: table,
        lambda table, _: table.to_pandas(),
        lambda table, _: table.to_pylist(),
        lambda table, _: pl.from_arrow(table).with_columns(pl.col("e").list.to_array(WIDTH)),
        lambda table, directory: pq.write_table(table, directory / "a.parquet") or directory / "a.parquet",
        lambda table, directory: write_jsonl(table, directory / "a.jsonl") or directory / "a.jsonl",
        lambda table, directory: (
            pd.DataFrame(table.to_pydict()).to_csv(directory / "a.csv", index=False) or directory / "a.csv"
        ),
    ],
)
def test_every_format_gives_the_same_model_with_a_missing_cell(convert, tmp_path):
    model = pusu.train(
        convert(pa.table({"e": [*VECTORS.tolist(), None], "label": [*LABELS, 0]}), tmp_path), method="textbook"
    )
    assert model.kinds_ == {"e": "vector"}
    assert list(model.predict_one({"e": None}).values()) == pytest.approx(np.array([41, 40, 40]) / 121)
    expected = fit_model(method="textbook").predict_joint_log_proba({"e": TEST_VECTORS}) + np.log([41, 40, 40])
    np.testing.assert_allclose(model.predict_proba({"e": TEST_VECTORS}), softmax(expected, 1), atol=1e-9)


@pytest.mark.parametrize("create", [list, pa.array])
@pytest.mark.parametrize(
    ("cell", "message"),
    [([0.5] * 5, "of 6 numbers, but this one has 5"), ([0.5] * 5 + [np.nan], "a NaN"), ([0.5] * 5 + [1e300], "range")],
)
def test_an_invalid_vector_is_located_in_training_and_prediction(cell, message, create):
    X = {"e": create([*VECTORS[:40].tolist(), cell])}
    for call in (lambda: pusu.NaiveBayes().fit(X, LABELS[:41]), lambda: fit_model().predict(X)):
        with pytest.raises(DataError, match=f'row 41 .*"e" holds .*{message}'):
            call()


@each_method
def test_updates_give_the_statistics_of_one_fit(method, tmp_path):
    def get_means(model):
        return pd.DataFrame(model.conditionals("e").rows).to_numpy(), model.model_.features[0].products

    is_first = (np.arange(120) < 60) & (LABELS > 0)  # the other rows add a class
    other_rows = {"e": VECTORS[~is_first]}, LABELS[~is_first]
    fit_model(is_first, method).save(tmp_path / "m.pusu")
    learned = pusu.load(tmp_path / "m.pusu").partial_fit(*other_rows)
    merged = pusu.merge([fit_model(is_first, method), fit_model(~is_first, method)])
    forgotten = fit_model(method=method).forget(*other_rows)
    for model, rows in ((learned, slice(None)), (merged, slice(None)), (forgotten, is_first)):
        for actual, expected in zip(get_means(model), get_means(fit_model(rows, method)), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-9)
    with pytest.raises(ModelError, match="a vector of 6 numbers in one and a vector of 5"):
        pusu.merge([merged, pusu.NaiveBayes(method).fit({"e": VECTORS[:, :5]}, LABELS)])


@each_method
def test_an_explanation_adds_up_beside_other_columns(method):
    model = pusu.NaiveBayes(method).fit({"e": VECTORS, "plan": ["a", "b", "b"] * 40}, LABELS)
    explanation = model.explain({"e": TEST_VECTORS[0], "plan": "a"})
    best, second = sorted(explanation.probabilities.values(), reverse=True)[:2]
    assert explanation.prior + sum(item.log_odds for item in explanation.evidence) == pytest.approx(
        np.log(best / second)
    )
    assert "e" in {item.column for item in explanation.evidence}
    assert sum(column.importance for column in model.inspect().columns) == pytest.approx(1)


def test_a_distant_vector_is_atypical():
    model = fit_model()
    assert model.score_samples({"e": TEST_VECTORS}).mean() == pytest.approx(0.5, abs=0.1)
    assert model.score_samples({"e": TEST_VECTORS + 30 * np.eye(WIDTH)[5]}).max() < 0.02


@pytest.mark.parametrize("vectors", [np.full((6, 3), 0.5), np.eye(6)[:, :3] * 1e30, np.eye(6)[:, :3] * 1e-30])
@pytest.mark.parametrize("labels", [[0] * 6, [0, 0, 0, 1, 1, 2]])
def test_degenerate_vectors_give_finite_probabilities(vectors, labels):
    model = pusu.NaiveBayes(kinds={"e": "vector"}).fit({"e": vectors}, labels)
    np.testing.assert_allclose(model.predict_proba({"e": np.vstack([vectors, [3e38, 0, 1]])}).sum(1), 1)


def test_a_model_without_an_encoder_does_not_import_one():
    script = (
        "import sys, pusu; pusu.NaiveBayes().fit(['a b', 'c d'], [0, 1]).predict(['a'])\n"
        "print({'torch', 'sentence_transformers', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
