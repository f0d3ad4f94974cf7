"""The differences from scikit-learn that docs/switching.md lists."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import pusu

COUNTS, LABELS = np.array([[2, 1, 0], [1, 1, 0], [1, 0, 0], [0, 1, 3]]), ["a", "a", "a", "b"]
PRESETS = [pusu.MultinomialNB, pusu.BernoulliNB, pusu.ComplementNB, pusu.CategoricalNB, pusu.GaussianNB]


@pytest.mark.parametrize("unseen", [2, 99, -1, 0.5, np.nan, "other"])
def test_an_unseen_or_missing_category_gives_no_evidence(unseen):
    X = np.array([[0, 0], [1, 1], [3, 1], [3, 0]])
    expected = pusu.CategoricalNB().fit(X[:, 1:], LABELS).predict_proba([[1]])
    assert_allclose(pusu.CategoricalNB().fit(X, LABELS).predict_proba([[unseen, 1]]), expected)


def test_categories_may_be_strings():
    model = pusu.CategoricalNB().fit([["red", "s"], ["red", "m"], ["blue", "m"], ["blue", "s"]], LABELS)
    assert model.categories_[0].tolist() == ["blue", "red"]
    assert model.category_count_[0].tolist() == [[1, 2], [1, 0]]
    assert model.predict_proba([["red", "?"]])[0, 0] == pytest.approx(0.75 * 0.6 / (0.75 * 0.6 + 0.25 / 3))


@pytest.mark.parametrize("preset", [pusu.CategoricalNB, pusu.GaussianNB])
def test_a_constant_column_gives_no_evidence(preset):
    model = preset().fit([[3]] * 4, LABELS)
    assert_allclose(model.predict_proba([[3], [7]]), [[0.75, 0.25]] * 2)


@pytest.mark.parametrize("var_smoothing", [0, 1e-9, 0.1])
def test_a_columns_units_change_no_probability(var_smoothing):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    X = rng.normal(y[:, None], size=(200, 3))
    transformed = X * [1e6, 1e-9, 1] + [0, 0, 1.7e9]
    original, scaled = (
        pusu.GaussianNB(var_smoothing=var_smoothing).fit(x, y).predict_proba(x) for x in (X, transformed)
    )
    assert_allclose(scaled, original, atol=1e-6)


def test_a_missing_number_gives_no_evidence_and_a_huge_one_stays_finite():
    model = pusu.GaussianNB().fit([[1.0], [2.0], [np.nan], [9.0]], LABELS)
    assert_allclose(model.predict_proba([[np.nan]]), [[0.75, 0.25]])
    assert model.predict_proba([[1e300]]).sum() == pytest.approx(1)


def test_a_column_that_is_constant_in_one_class_does_not_rule_it_out(tmp_path):
    X, y = np.array([[0.0], [0], [0], [0], [4]]), ["a", "a", "a", "b", "b"]
    model = pusu.GaussianNB().fit(X, y)
    assert_allclose(model.var_, [[X.var() / 4], [4]])
    model.save(tmp_path / "a.pusu")
    assert_allclose(pusu.load(tmp_path / "a.pusu").predict_proba([[1]]), model.predict_proba([[1]]))


def test_a_zero_factor_in_every_class_gives_the_limit():
    query = [[1, 0, 1]]
    exact, approximate = (pusu.MultinomialNB(alpha=a).fit(COUNTS, LABELS).predict_proba(query) for a in (0, 1e-12))
    assert_allclose(exact, approximate, atol=1e-9)


def test_complement_applies_only_a_prior_that_it_is_given():
    assert_allclose(pusu.ComplementNB().fit(COUNTS, LABELS).predict_proba([[0, 0, 0]]), [[0.5, 0.5]])
    model = pusu.ComplementNB(class_prior=[0.9, 0.1]).fit(COUNTS, LABELS)
    assert_allclose(model.predict_proba([[0, 0, 0]]), [[0.9, 0.1]])


@pytest.mark.parametrize("preset", PRESETS)
def test_a_new_label_is_learned_at_once(preset):
    model = preset().partial_fit(COUNTS[:3], LABELS[:3]).partial_fit(COUNTS[3:], LABELS[3:])
    assert_allclose(model.predict_proba(COUNTS), preset().fit(COUNTS, LABELS).predict_proba(COUNTS))


def test_a_rejected_batch_changes_nothing():
    model = pusu.MultinomialNB().fit(COUNTS, LABELS)
    before = model.predict_proba(COUNTS)
    with pytest.raises(pusu.PusuError, match="row 2"):
        model.partial_fit([[1, 1, 1], [0, -1, 0]], ["a", "new"])
    assert_allclose(model.predict_proba(COUNTS), before)


def test_a_negative_count_is_rejected_at_predict_too():
    with pytest.raises(ValueError, match="Negative"):
        pusu.MultinomialNB().fit(COUNTS, LABELS).predict([[1, -1, 0]])


@pytest.mark.parametrize("convert", [np.array, np.ndarray.tolist, scipy.sparse.csr_array, pd.DataFrame])
def test_a_negative_cell_is_binarized_to_0_in_every_input_format(convert, tmp_path):
    signed = np.where(COUNTS > 0, COUNTS, -1.5)
    expected = pusu.BernoulliNB().fit(COUNTS, LABELS).predict_proba(COUNTS)
    X = convert(signed)
    model = pusu.BernoulliNB().partial_fit(X, LABELS).partial_fit(X, LABELS).forget(X, LABELS)
    model.save(tmp_path / "a.pusu")
    for estimator in (model, pusu.load(tmp_path / "a.pusu")):
        assert_allclose(estimator.predict_proba(X), expected)
        for probabilities in (estimator.predict_one(signed[0]), estimator.explain(signed[0]).probabilities):
            assert_allclose(list(probabilities.values()), expected[0])
    assert signed.min() == -1.5
    with pytest.raises(ValueError, match="Negative"):
        pusu.BernoulliNB(binarize=None).fit(X, LABELS)


def test_fitted_attributes_are_read_only():
    model = pusu.MultinomialNB().fit(COUNTS, LABELS)
    with pytest.raises(AttributeError):
        model.class_log_prior_ = np.log([0.5, 0.5])
    with pytest.raises(ValueError, match="read-only"):
        model.feature_log_prob_[0] = 0


def test_labels_weights_and_names_follow_the_rules_of_every_model():
    fit = pusu.MultinomialNB().fit
    assert fit(COUNTS, ["a", "", "a", "b"]).class_count_.tolist() == [2, 1]
    assert fit(COUNTS, [0.5, np.nan, 0.5, 1.5]).classes_.tolist() == [0.5, 1.5]
    assert fit(COUNTS, LABELS, [1, 1, 1, 0]).class_count_.tolist() == [3, 0]
    frame = pd.DataFrame(COUNTS, columns=["p", "q", "r"])
    assert fit(frame, LABELS).predict(frame.assign(extra=9)[["extra", "r", "q", "p"]]).tolist() == LABELS
    with pytest.raises(ValueError, match="negative"):
        fit(COUNTS, LABELS, [1, 1, -1, 1])


def test_text_input_raises_an_error_that_suggests_naive_bayes():
    with pytest.raises(pusu.PusuError, match="NaiveBayes"):
        pusu.MultinomialNB().fit(["good", "bad"], [1, 0])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (pusu.MultinomialNB(alpha=-1), "alpha"),
        (pusu.MultinomialNB(alpha="1"), "alpha"),
        (pusu.MultinomialNB(alpha=[1, 2]), "2 values for 3 columns"),
        (pusu.MultinomialNB(fit_prior="no"), "fit_prior"),
        (pusu.MultinomialNB(class_prior=[1.0]), "1 for 2"),
        (pusu.BernoulliNB(alpha=[1, 2, 3]), "alpha"),
        (pusu.BernoulliNB(binarize=-1), "binarize"),
        (pusu.ComplementNB(alpha=0, norm=True), "norm"),
        (pusu.CategoricalNB(min_categories=[2, 2]), "min_categories"),
        (pusu.CategoricalNB(min_categories=2.5), "min_categories"),
        (pusu.GaussianNB(priors=[0.5, 0.6]), "1.1"),
        (pusu.GaussianNB(var_smoothing=np.nan), "var_smoothing"),
    ],
)
def test_an_invalid_parameter_is_named_in_the_error(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(COUNTS, LABELS)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (pusu.MultinomialNB(alpha=[1, 2, 3]), pusu.MultinomialNB(), "alpha"),
        (pusu.BernoulliNB(binarize=1), pusu.BernoulliNB(), "binarize"),
        (pusu.ComplementNB(norm=True), pusu.ComplementNB(), "norm"),
        (pusu.CategoricalNB(min_categories=5), pusu.CategoricalNB(), "min_categories"),
        (pusu.GaussianNB(var_smoothing=0.1), pusu.GaussianNB(), "var_smoothing"),
    ],
)
def test_models_with_different_parameters_do_not_merge(first, second, cause):
    with pytest.raises(pusu.PusuError, match=f"differ in {cause}"):
        pusu.merge([first.fit(COUNTS, LABELS), second.fit(COUNTS, LABELS)])
