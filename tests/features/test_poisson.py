"""Poisson columns through every interface, against SciPy's probability mass function."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from reference import assert_close
from scipy.special import softmax
from scipy.stats import gamma, poisson

import pusu
from pusu import NaiveBayes
from pusu.data.dataset import Dataset
from pusu.errors import DataError, ModelError
from pusu.features.base import State
from pusu.features.poisson import PoissonFeature
from pusu.web.server.service import PredictionService

pytestmark = pytest.mark.kernel

KINDS = {"visits": "poisson", "claims": "poisson"}
RATES = {"visits": np.array([1.0, 4.0, 9.0]), "claims": np.array([0.2, 1.5, 0.2])}
TEXTBOOK_METHODS = ["textbook", "multinomial", "hybrid", "binary", "presence", "bernoulli", "complement"]
parametrize_method = pytest.mark.parametrize("method", ["auto", "textbook"])


def generate_counts(seed, row_count):
    """Columns with 10% missing values, labels and fractional weights."""
    rng = np.random.default_rng(seed)
    y = np.arange(row_count) % 3
    X = pd.DataFrame({name: rng.poisson(rates[y]) for name, rates in RATES.items()})
    return X.mask(rng.random(X.shape) < 0.1), y, rng.uniform(0.1, 3, row_count)


def estimate_rates(values, y, weights, alpha=1):
    masks = [(y == label) & ~np.isnan(values) for label in range(3)]
    return np.array([(weights[mask] @ values[mask] + alpha) / weights[mask].sum() for mask in masks])


def compute_joint_log_likelihood(X, y, weights, X_test, alpha=1):
    scores = np.log(np.bincount(y, weights) / weights.sum())
    for name in X:
        rates = estimate_rates(X[name].to_numpy(), y, weights, alpha)
        scores = scores + np.nan_to_num(poisson.logpmf(X_test[name].to_numpy()[:, None], rates))
    return scores


def get_rates(model):
    return np.array([model.conditionals(name).rows["rate"] for name in KINDS])


def fit_counts(values, labels, **options):
    return NaiveBayes(kinds={"visits": "poisson"}, **{"method": "textbook"} | options).fit({"visits": values}, labels)


X, Y, WEIGHTS = generate_counts(0, 90)
X_TEST, _, _ = generate_counts(1, 30)


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
@pytest.mark.parametrize("method", TEXTBOOK_METHODS)
def test_scores_match_the_formula(method, alpha):
    model = NaiveBayes(method=method, alpha=alpha, kinds=KINDS).fit(X, Y, WEIGHTS)
    assert_close(model.predict_joint_log_proba(X_TEST), compute_joint_log_likelihood(X, Y, WEIGHTS, X_TEST, alpha))


@parametrize_method
def test_leave_one_out_views_match_refits(method):
    weights = np.ceil(WEIGHTS)  # auto rescales fractional weights
    model = NaiveBayes(method=method, kinds=KINDS).fit(X, Y, weights).model_
    batch = next(Dataset.from_memory(X, Y).iterate_tasks(model.schema)).encode_batch()
    [views] = model.features[0].compute_views(batch, model.target.encode_labels(batch), weights, model.class_counts)
    values = X["visits"].to_numpy()
    for row, value in enumerate(values):
        expected = np.nan_to_num(poisson.logpmf(value, estimate_rates(values, Y, weights * (np.arange(90) != row))))
        if method == "auto":
            expected = 4 * np.arcsinh((expected - expected.max()) / 4)
        assert_close(views[row], expected, 1e-5)


def test_auto_approaches_the_log_loss_of_the_true_model():
    (X_train, y_train, _), (X_test, y_test, _) = generate_counts(2, 1500), generate_counts(3, 1500)
    scores = sum(np.nan_to_num(poisson.logpmf(X_test[name].to_numpy()[:, None], RATES[name])) for name in RATES)
    predicted = NaiveBayes(kinds=KINDS).fit(X_train, y_train).predict_proba(X_test)
    loss, optimum = (-np.log(p[np.arange(1500), y_test]).mean() for p in (predicted, softmax(scores, axis=1)))
    assert loss < optimum + 0.02


def test_auto_reduces_the_weight_of_an_overdispersed_column():
    rng, y = np.random.default_rng(0), np.arange(900) % 2
    values, row = rng.poisson(rng.gamma(2, 50 + 25 * y)), {"visits": 200}
    expected = softmax(gamma.logpdf(200, 2, scale=[50, 75]))[1]
    assert fit_counts(values, y, method="auto").predict_one(row)[1] == pytest.approx(expected, abs=0.1)
    assert fit_counts(values, y).predict_one(row)[1] > 0.99


@parametrize_method
def test_learning_merging_and_forgetting_match_one_fit(method):
    def fit_rows(rows):
        return NaiveBayes(method=method, kinds=KINDS).fit(X[rows], Y[rows], weights[rows])

    weights = np.ceil(WEIGHTS) if method == "auto" else WEIGHTS  # under auto, fractional weights are rescaled
    is_first = (np.arange(90) < 60) & (Y > 0)  # the other rows add a class
    other_rows = X[~is_first], Y[~is_first]
    expected = [estimate_rates(X[name].to_numpy(), Y, weights) for name in KINDS]
    model = fit_rows(is_first).partial_fit(*other_rows, sample_weight=weights[~is_first])
    assert_close(get_rates(model), expected)
    assert_close(get_rates(pusu.merge([fit_rows(is_first), fit_rows(~is_first)])), expected)
    assert_close(get_rates(model.forget(*other_rows, weights[~is_first])), get_rates(fit_rows(is_first)))


def test_forgetting_an_outlier_restores_the_rates():
    model = NaiveBayes(method="textbook", kinds=KINDS).fit(X, Y, WEIGHTS)
    expected, outlier = get_rates(model), {"visits": [10**11], "claims": [None]}
    assert_close(get_rates(model.partial_fit(outlier, [0], sample_weight=[0.7]).forget(outlier, [0], [0.7])), expected)


@pytest.mark.parametrize("values", [[11], [6, 6]])
def test_forgetting_more_than_was_learned_raises_and_changes_nothing(values):
    model = fit_counts([0, 0, 0, 10, 3], list("aaaab"))
    model.model_.fingerprints = None  # which would refuse the rows before the feature does
    with pytest.raises(DataError, match='column "visits"'):
        model.forget({"visits": values}, ["a"] * len(values))
    assert model.conditionals("visits").rows == {"rate": [11 / 4, 4]}


def test_a_class_with_only_missing_values_uses_the_pooled_rate():
    assert fit_counts([1, 3, 7, None], list("aabc")).conditionals("visits").rows == {"rate": [5 / 2, 8, 12 / 3]}


@parametrize_method
def test_a_column_with_only_missing_values_has_no_effect(method):
    model = fit_counts([2, None, None, None], list("aaab"), method=method).forget({"visits": [2]}, ["a"])
    assert model.predict_one({"visits": 5}) == model.predict_one({"visits": None})
    assert [value.reason for value in model.explain({"visits": 5}).no_evidence] == ["no effect"]
    assert model.inspect().columns[0].levels == []


def test_a_zero_rate_is_the_limit_of_small_alpha():
    columns, rows = {"visits": [0, 0, 0, 2, 5], "claims": [1, 2, 4, 0, 0]}, [[0, 0], [3, 0], [2, 1], [2, 2]]
    exact, limit = (NaiveBayes(method="textbook", alpha=a, kinds=KINDS).fit(columns, list("aaabb")) for a in (0, 1e-12))
    rows = [dict(zip(KINDS, row, strict=True)) for row in rows]
    assert_close(exact.predict_proba(rows), limit.predict_proba(rows))
    assert exact.explain(rows[1]).evidence[0].log_odds == math.inf
    assert "P(visits = 3 | a) = Poisson(rate (0 + 0) / 3) = 0   ← a zero factor" in repr(exact.steps(rows[1]))


@parametrize_method
def test_the_largest_count_gives_finite_probabilities(method):
    model = fit_counts([0, 1, 2, 2**53, 7, 9], list("aaabbb"), method=method)
    assert np.isfinite([*model.predict_proba({"visits": [1, 2**53]}).ravel(), model.estimate_.log_loss]).all()


@parametrize_method
def test_explanations_sum_to_the_log_odds(method):
    model = NaiveBayes(method=method, kinds=KINDS).fit(X, Y)
    explanation = model.explain({"visits": 6, "claims": None})
    [item], [unused] = explanation.evidence, explanation.no_evidence
    assert (item.label, unused.column, unused.reason) == ("visits = 6", "claims", "blank")
    first, second = sorted(explanation.probabilities.values(), reverse=True)[:2]
    assert explanation.prior + item.log_odds == pytest.approx(math.log(first / second))


def test_steps_show_the_rate_and_match_the_prediction():
    model, row = fit_counts([1, 2, 4, 8], list("aabb")), {"visits": 3}
    steps = model.steps(row)
    assert f"P(visits = 3 | a) = Poisson(rate (3 + 1) / 2) = {poisson.pmf(3, 2):.6g}" in repr(steps)
    assert {c.label: math.exp(c.posterior.log) for c in steps.classes} == pytest.approx(model.predict_one(row))


@parametrize_method
def test_inspection_ranks_the_columns_and_lists_expected_counts(method):
    model = NaiveBayes(method=method, kinds=KINDS).fit(X, Y)
    visits, claims = model.inspect().columns
    assert (visits.name, visits.kind) == ("visits", "poisson") and visits.importance > claims.importance > 0
    class_sizes = np.bincount(Y[X["claims"].notna()])
    assert claims.levels[0].value == "0"
    assert claims.levels[0].rows == pytest.approx(class_sizes @ np.exp(-get_rates(model)[1]))
    assert sum(level.rows for level in claims.levels) == pytest.approx(class_sizes.sum())


@pytest.mark.parametrize(("key", "value"), [("alpha", -1.0), ("stacked", 1), ("sums", [1.0, 0, -1, 0, 1, 0])])
def test_an_invalid_state_is_rejected(key, value):
    settings, arrays = fit_counts([1], ["a"]).model_.features[0].export_state()
    if key in arrays:
        arrays[key] = np.reshape(value, (1, 6, 1))
    else:
        settings[key] = value
    with pytest.raises(ModelError):
        PoissonFeature.import_state(State(settings, arrays), 1)


@parametrize_method
def test_a_saved_model_with_other_kinds_is_served(method, tmp_path):
    columns = {"note": ["red apple", "blue sky", "red sky"] * 30, "plan": ["free", "paid"] * 45, "age": WEIGHTS}
    frame = X.assign(**columns)
    model = NaiveBayes(method=method, kinds=KINDS | {"note": "text"}).fit(frame, Y)
    model.save(tmp_path / "model.pusu")
    service = PredictionService(pusu.load(tmp_path / "model.pusu").model_)
    for row_count in (1, 90):
        body = f'{{"rows": {frame[:row_count].to_json(orient="records", double_precision=15)}}}'.encode()
        for endpoint in (service.predict_body, service.explain_body):
            probabilities = [[*r["probabilities"].values()] for r in json.loads(bytes(endpoint(body)))["results"]]
            assert_close(probabilities, model.predict_proba(frame[:row_count]))


@parametrize_method
def test_the_commands_train_predict_and_report(method, cli, tmp_path):
    X.assign(label=Y).to_csv(tmp_path / "train.csv", index=False)
    options = "--target", "label", "--method", method, "--kind", "visits=poisson", "--kind", "claims=poisson"
    assert cli("train", "train.csv", *options, "-o", "model.pusu").code == 0
    probabilities = [
        [*row["probabilities"].values()] for row in cli("predict", "model.pusu", "train.csv", "--json").lines
    ]
    assert_close(probabilities, NaiveBayes(method=method, kinds=KINDS).fit(X, Y).predict_proba(X), 1e-5)
    assert "high (rate " in cli("inspect", "model.pusu").out
    assert cli("report", "model.pusu", "-o", "report.html").code == 0
    assert "visits" in (tmp_path / "report.html").read_text(encoding="utf-8")
    (tmp_path / "negative.csv").write_text("visits,claims\n1,0\n-2,0\n")
    assert 'line 3: column "visits"' in cli("predict", "model.pusu", "negative.csv").err


def test_a_cluster_trains_the_same_model(tmp_path):
    for index in range(3):
        X.assign(label=Y)[30 * index : 30 * index + 30].to_csv(tmp_path / f"{index}.csv", index=False)
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        for method in ("auto", "textbook"):
            arguments = {"data": str(tmp_path / "*.csv"), "target": "label", "method": method, "kinds": KINDS}
            distributed, local = pusu.train(**arguments, cluster=cluster), pusu.train(**arguments)
            assert_close(distributed.predict_proba(X_TEST), local.predict_proba(X_TEST))
