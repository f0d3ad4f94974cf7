"""A scikit-learn user changes only the import."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import naive_bayes
from sklearn.datasets import load_digits
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import cross_val_score

import pusu

WIDTH = 12
PRIOR = [0.2, 0.5, 0.3]
ALPHAS = np.linspace(0.1, 2, WIDTH)
CASES = [
    ("MultinomialNB", {}),
    ("MultinomialNB", {"alpha": 0.01, "fit_prior": False}),
    ("MultinomialNB", {"alpha": ALPHAS, "class_prior": PRIOR}),
    ("MultinomialNB", {"alpha": 0}),
    ("BernoulliNB", {}),
    ("BernoulliNB", {"alpha": 0.3, "binarize": 1.0, "class_prior": PRIOR}),
    ("BernoulliNB", {"binarize": None, "fit_prior": False}),
    ("ComplementNB", {}),
    ("ComplementNB", {"alpha": list(ALPHAS), "fit_prior": False}),
    ("ComplementNB", {"alpha": ALPHAS, "norm": True}),
    ("CategoricalNB", {}),
    ("CategoricalNB", {"alpha": 0.2, "min_categories": 9, "fit_prior": False}),
    ("CategoricalNB", {"min_categories": np.arange(1, WIDTH + 1), "class_prior": PRIOR}),
    ("GaussianNB", {}),
    ("GaussianNB", {"priors": PRIOR}),
]
parametrize_cases = pytest.mark.parametrize(("name", "parameters"), CASES, ids=[f"{n}-{'-'.join(p)}" for n, p in CASES])


def generate_rows(name, parameters, size=600, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=size)
    means = np.random.default_rng(9).random((3, WIDTH))[y]
    if name == "GaussianNB":
        X = rng.normal(means, 0.5 + means) * np.logspace(-3, 3, WIDTH)
    elif name == "CategoricalNB":
        X = np.array([0, 1, 2, 5])[rng.binomial(3, 0.3 + 0.4 * means)]  # 3 and 4 are skipped
    elif parameters.get("binarize", 0) is None:
        X = (rng.random(means.shape) < means).astype(int)
    elif name == "BernoulliNB":
        X = rng.normal(means)
    else:
        X = rng.poisson(0.2 + means) * rng.choice([0.5, 1], means.shape)
    return X, np.array(["cat", "ant", "bee"])[y]


def create_estimators(name, parameters):
    sklearn_parameters = parameters | {"var_smoothing": 0} if name == "GaussianNB" else parameters
    return getattr(pusu, name)(**parameters), getattr(naive_bayes, name)(**sklearn_parameters)


def assert_same_predictions(estimator, reference, X):
    assert_array_equal(estimator.predict(X), reference.predict(X))
    for method in ("predict_proba", "predict_log_proba", "predict_joint_log_proba"):
        assert_allclose(getattr(estimator, method)(X), getattr(reference, method)(X), rtol=0, atol=1e-9)


def assert_same_attributes(estimator, reference):
    names = [name for name in vars(reference) if name.endswith("_") and name != "epsilon_"]
    assert len(names) >= 6
    for name in names:
        value, expected = getattr(estimator, name), getattr(reference, name)
        for a, b in zip(value, expected, strict=True) if isinstance(expected, list) else [(value, expected)]:
            assert np.shape(a) == np.shape(b), name
            if np.asarray(b).dtype.kind in "OU":
                assert_array_equal(a, b)
            else:
                assert_allclose(a, b, rtol=1e-9, atol=1e-12, err_msg=name)


@parametrize_cases
@pytest.mark.parametrize("weighted", [False, True])
def test_predictions_and_attributes_are_equal(name, parameters, weighted):
    X, y = generate_rows(name, parameters)
    weights = np.random.default_rng(1).uniform(0.1, 3, len(y)) if weighted else None
    estimator, reference = (model.fit(X, y, sample_weight=weights) for model in create_estimators(name, parameters))
    assert_same_predictions(estimator, reference, generate_rows(name, parameters, 100, seed=2)[0])
    assert_same_attributes(estimator, reference)
    assert estimator.score(X, y, weights) == pytest.approx(reference.score(X, y, weights))


@parametrize_cases
def test_batches_give_the_same_model(name, parameters):
    X, y = generate_rows(name, parameters)
    estimator, reference = create_estimators(name, parameters)
    order = np.argsort(y, kind="stable")
    for batch in np.split(order, [1, 150, 160]):
        estimator.partial_fit(X[batch], y[batch], classes=["ant", "bee", "cat"])
        assert estimator.predict_proba(X[:2]).shape == (2, 3)
        assert estimator.class_count_.sum() == np.flatnonzero(order == batch[-1]).item() + 1
    assert_same_predictions(estimator, reference.fit(X, y), X)
    assert_same_attributes(estimator, reference)


@parametrize_cases
def test_a_frame_gives_names_and_is_matched_by_them(name, parameters):
    X, y = generate_rows(name, parameters)
    frame = pd.DataFrame(X, columns=[f"x{i}" for i in range(WIDTH)]).astype({"x3": object})
    estimator, reference = (model.fit(frame, pd.Series(y)) for model in create_estimators(name, parameters))
    assert_same_attributes(estimator, reference)
    assert_allclose(estimator.predict_proba(frame.iloc[:, ::-1]), reference.predict_proba(frame), atol=1e-9)
    assert not hasattr(estimator.fit(pd.DataFrame(X), y), "feature_names_in_")
    assert not hasattr(estimator.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize(("name", "parameters"), CASES[:10])
def test_sparse_matrices_give_equal_predictions_and_are_not_modified(name, parameters):
    X, y = generate_rows(name, parameters)
    matrix = scipy.sparse.csr_array(X)
    assert_same_predictions(*(model.fit(matrix, y) for model in create_estimators(name, parameters)), matrix)
    assert_array_equal(matrix.toarray(), X)


@pytest.mark.parametrize("name", sorted({name for name, _ in CASES}))
def test_parameters_and_defaults_are_the_same(name):
    assert getattr(pusu, name)().get_params() == getattr(naive_bayes, name)().get_params()


@pytest.mark.parametrize("fraction", [1e-3, 0.5])
def test_var_smoothing_is_the_same_on_standardised_columns(fraction):
    X, y = generate_rows("GaussianNB", {})
    X = X / X.std(0)
    estimator, reference = (library.GaussianNB(var_smoothing=fraction).fit(X, y) for library in (pusu, naive_bayes))
    assert_allclose(estimator.predict_proba(X), reference.predict_proba(X), atol=1e-7)
    assert estimator.epsilon_ == pytest.approx(reference.epsilon_)


def test_a_tiny_alpha_is_clipped_unless_forced():
    X, y = np.eye(2), [0, 1]
    with pytest.warns(UserWarning, match="alpha too small"):
        reference = naive_bayes.MultinomialNB(alpha=0, force_alpha=False).fit(X, y)
    with pytest.warns(UserWarning, match="alpha too small"):
        estimator = pusu.MultinomialNB(alpha=0, force_alpha=False).fit(X, y)
    assert_same_predictions(estimator, reference, X)


def test_a_category_that_min_categories_declares_is_smoothed_and_not_skipped():
    X, y = [[0], [1], [1], [0], [1]], [0, 0, 0, 1, 1]
    assert_same_predictions(
        *(model.fit(X, y) for model in create_estimators("CategoricalNB", {"min_categories": 4})), [[3]]
    )


@parametrize_cases
def test_saving_forgetting_and_merging_keep_the_predictions(name, parameters, tmp_path):
    X, y = generate_rows(name, parameters)

    def fit_subset(rows):
        return getattr(pusu, name)(**parameters).fit(X[rows], y[rows])

    full, first, second = fit_subset(slice(None)), fit_subset(slice(400)), fit_subset(slice(400, None))
    expected = full.predict_proba(X)
    full.save(tmp_path / "model.pusu")
    assert_allclose(pusu.load(tmp_path / "model.pusu").predict_proba(X), expected, atol=1e-12)
    merged = pusu.merge([first, second])
    assert type(merged) is type(full)
    assert_allclose(merged.predict_proba(X), expected, atol=1e-9)
    assert_allclose(full.forget(X[400:], y[400:]).predict_proba(X), first.predict_proba(X), atol=1e-9)
    assert_array_equal(full.class_count_, first.class_count_)


@parametrize_cases
def test_one_row_is_predicted_and_explained_as_in_a_batch(name, parameters):
    X, y = generate_rows(name, parameters)
    model = getattr(pusu, name)(**parameters).fit(X, y)
    for row, log_probabilities in zip(X[:5], model.predict_log_proba(X[:5]), strict=True):
        assert_allclose(list(model.predict_one(row).values()), np.exp(log_probabilities), atol=1e-12)
        explanation = model.explain(row)
        total = explanation.prior + sum(item.log_odds for item in explanation.evidence)
        assert total == pytest.approx(np.diff(np.sort(log_probabilities))[-1], abs=1e-6)


@parametrize_cases
def test_set_params_applies_at_the_next_partial_fit(name, parameters):
    X, y = generate_rows(name, parameters)
    estimator, reference = create_estimators(name, {})
    for model in (estimator, reference):
        model.partial_fit(X[:300], y[:300], classes=["ant", "bee", "cat"])
        model.set_params(**parameters).partial_fit(X[300:], y[300:])
    if "priors" in parameters:  # scikit-learn reads GaussianNB's priors only in the first call
        reference = create_estimators(name, parameters)[1].fit(X, y)
    assert_same_predictions(estimator, reference, X)


def test_an_invalid_parameter_or_batch_leaves_the_fitted_model_unchanged():
    X, y = generate_rows("MultinomialNB", {})
    model = pusu.MultinomialNB().fit(X, y)
    expected = model.predict_proba(X)
    for alpha, batch in [(-1, X), (5, -X)]:
        with pytest.raises(pusu.PusuError):
            model.set_params(alpha=alpha).partial_fit(batch, y)
        assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize("name", sorted({name for name, _ in CASES}))
def test_bagging_scores_out_of_bag_rows_when_a_bootstrap_misses_a_class(name):
    X, y = generate_rows(name, {}, 60)
    y[0] = "new"
    bagging = BaggingClassifier(getattr(pusu, name)(), 20, oob_score=True, random_state=0).fit(X, y)
    assert min(estimator.class_count_.min() for estimator in bagging.estimators_) == 0
    assert_allclose(bagging.oob_decision_function_.sum(1), np.ones(60))


def test_gaussian_is_at_least_as_accurate_on_digits():
    X, y = load_digits(return_X_y=True)
    accuracy, expected = (cross_val_score(library.GaussianNB(), X, y).mean() for library in (pusu, naive_bayes))
    assert accuracy >= expected
