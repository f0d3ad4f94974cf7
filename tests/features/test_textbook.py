"""The textbook features against the formulas, and their leave-one-out views against refitted models."""

import numpy as np
import pytest
import reference
from reference import EVENT_MODELS, KINDS, assert_close
from scipy.sparse import csr_array

from pusu import NaiveBayes
from pusu.data.dataset import Dataset

pytestmark = pytest.mark.kernel


def compute_views(model, X, y, weights):
    """Rows × classes: the only feature's leave-one-out scores."""
    model = model.model_
    (task,), (feature,) = Dataset.from_memory(X, y).iterate_tasks(model.schema), model.features
    batch = task.encode_batch()
    return feature.compute_views(batch, model.target.encode_labels(batch), weights, model.class_counts)[0]


def refit_without_row(X, y, weights, row, **options):
    model = NaiveBayes(**options).fit(X, y, weights * (np.arange(len(y)) != row))
    return model.predict_joint_log_proba(X[row : row + 1])[0] - np.log(model.model_.compute_class_priors())


@pytest.mark.parametrize(("alpha", "ngrams", "ddof", "class_count"), [(1, 1, 0, 2), (0.1, 2, 1, 3), (2.5, 3, 0, 9)])
@pytest.mark.parametrize("method", EVENT_MODELS)
def test_scores_match_the_formulas(method, alpha, ngrams, ddof, class_count):
    (rows, labels), (test_rows, _) = (
        reference.generate_mixed_rows(1, 90, class_count),
        reference.generate_mixed_rows(2, 12),
    )
    options, weights = (
        {"method": method, "alpha": alpha, "ngrams": ngrams, "ddof": ddof},
        reference.generate_weights(0, 90),
    )
    model = NaiveBayes(kinds=KINDS, **options).fit(rows, labels, weights)
    reference_model = reference.TextbookModel(rows, labels, weights, KINDS, **options)
    expected = np.array([reference_model.compute_joint_log_likelihood(row) for row in test_rows])
    assert_close(model.predict_joint_log_proba(test_rows), expected)
    assert_close(model.predict_proba(test_rows), reference.softmax(expected))
    assert_close(np.exp(model.predict_log_proba(test_rows)), reference.softmax(expected))


@pytest.mark.parametrize("method", EVENT_MODELS)
def test_a_count_matrix_scores_as_the_text_that_it_counts(method):
    counts, labels = np.random.default_rng(0).poisson(0.7, (40, 9)) + np.eye(9)[np.arange(40) % 9], np.arange(40) % 3
    texts = [" ".join(f"w{i}" for i in np.repeat(range(9), row.astype(int))) for row in counts]
    expected = NaiveBayes(method).fit(texts, labels).predict_proba(texts)
    assert_close(NaiveBayes(method).fit(csr_array(counts), labels).predict_proba(csr_array(counts)), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [("note", {"method": method, "alpha": 0.5}) for method in EVENT_MODELS]
    + [
        ("colour", {"method": "textbook"}),
        ("time", {"method": "textbook"}),
        ("size", {"method": "textbook", "ddof": 1}),
    ],
)
def test_leaving_a_row_out_equals_refitting_without_it(name, options):
    rows, labels = reference.generate_mixed_rows(3, 24)
    if name == "note":  # A refit would join the neighbours of a Chinese character that it has never seen.
        rows = [{name: (row[name] or "").encode("ascii", "ignore").decode()} for row in rows]
    X, weights = [{name: row[name]} for row in rows], reference.generate_weights(1, 24)
    options = options | {"kinds": {name: KINDS[name]}}
    views = compute_views(NaiveBayes(**options).fit(X, labels, weights), X, labels, weights)
    assert_close(views, [refit_without_row(X, labels, weights, row, **options) for row in range(24)])


@pytest.mark.parametrize("method", EVENT_MODELS)
def test_leaving_out_a_row_of_counts_equals_refitting_without_it(method):
    X, labels = csr_array(np.random.default_rng(0).poisson(0.15, (15, 12))), np.arange(15) % 3
    weights = reference.generate_weights(2, 15)
    views = compute_views(NaiveBayes(method).fit(X, labels, weights), X, labels, weights)
    assert_close(views, [refit_without_row(X, labels, weights, row, method=method) for row in range(15)])


@pytest.mark.parametrize("method", EVENT_MODELS)
def test_zero_alpha_is_the_limit_of_small_alpha(method):
    (rows, labels), (test_rows, _) = reference.generate_mixed_rows(4, 30), reference.generate_mixed_rows(5, 60)
    unsmoothed, smoothed = (NaiveBayes(method, alpha, kinds=KINDS).fit(rows, labels) for alpha in (0, 1e-30))
    assert_close(unsmoothed.predict_proba(test_rows), smoothed.predict_proba(test_rows))
