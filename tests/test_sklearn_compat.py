"""Every classifier is compatible with scikit-learn's meta-estimators and model selection."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import pusu

PRESETS = [pusu.MultinomialNB, pusu.BernoulliNB, pusu.ComplementNB, pusu.CategoricalNB, pusu.GaussianNB]
each_classifier = pytest.mark.parametrize("classifier", [*PRESETS, pusu.NaiveBayes])

_rng = np.random.default_rng(0)
_class_indices = _rng.integers(3, size=240)
X, y = _rng.poisson(0.3 + 2 * np.tile(np.eye(3), 2)[_class_indices]), np.array(["a", "b", "c"])[_class_indices]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("preset", PRESETS)
def test_presets_pass_every_estimator_check(preset):
    results = check_estimator(preset(), on_fail=None)
    # check_array_api_input skips itself unless SciPy's array API mode is on.
    failures = {each["check_name"]: each["exception"] for each in results if each["status"] != "passed"}
    assert failures.keys() <= {"check_array_api_input"}, failures
    assert len(results) - len(failures) >= 60


@each_classifier
def test_a_pipeline_is_grid_searched_in_worker_processes(classifier):
    pipeline = make_pipeline(SelectKBest(), classifier())
    search = GridSearchCV(pipeline, {"selectkbest__k": [1, 6]}, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"selectkbest__k": 6}
    assert search.score(X, y) > 0.8


@each_classifier
def test_a_classifier_can_be_cross_validated_and_calibrated(classifier):
    assert cross_val_score(classifier(), X, y, cv=3, scoring="roc_auc_ovr", error_score="raise").min() > 0.9
    assert CalibratedClassifierCV(classifier(), cv=3).fit(X, y).score(X, y) > 0.8


@each_classifier
def test_a_pickle_is_fitted_and_a_clone_is_not(classifier):
    model = classifier().fit(X, y)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X), atol=1e-12)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


@each_classifier
def test_weights_are_routed_only_on_request(classifier):
    weights = np.where(y == "a", 5.0, 1.0)
    with pytest.raises(RuntimeError, match="routing is off"):
        classifier().set_fit_request(sample_weight=True)
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError):
            make_pipeline(classifier()).fit(X, y, sample_weight=weights)
        consumer = classifier().set_fit_request(sample_weight="importance").set_score_request(sample_weight=False)
        routed = clone(make_pipeline(consumer)).fit(X, y, importance=weights)
        assert_array_equal(routed.predict_proba(X), classifier().fit(X, y, weights).predict_proba(X))


def test_presets_and_keywords_import_neither_sklearn_nor_pandas():
    script = (
        "import sys, pusu; pusu.MultinomialNB().fit([[1, 0], [0, 1]], [0, 1]).predict([[1, 0]]);"
        "pusu.TfIdf().fit(['a b', 'b']).keywords('a'); print({'sklearn', 'pandas', 'scipy.sparse'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
