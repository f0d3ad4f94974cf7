"""The model of label sets: exact binary relevance, calibration, updates and explanations."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

import pusu
from pusu import NaiveBayes, PusuError

LABELS = np.array(list("abcdef"))
both_methods = pytest.mark.parametrize("method", ["auto", "textbook"])


def create_rows(seed, size):
    """Each label has its own words; "b" usually comes with "a"; "e" shifts a number and "f" a category."""
    rng = np.random.default_rng(seed)
    matrix = rng.random((size, 6)) < 0.25
    matrix[:, 1] = np.where(matrix[:, 0], rng.random(size) < 0.8, rng.random(size) < 0.05)
    texts = [
        " ".join(
            [
                *(f"w{word}" for word in rng.integers(60, size=6)),
                *(f"{label}{rng.integers(4)}" for label in LABELS[:4][row[:4] ^ (rng.random(4) < 0.1)]),
            ]
        )
        for row in matrix
    ]
    plans = np.where(matrix[:, 5] ^ (rng.random(size) < 0.1), "pro", "free")
    rows = pd.DataFrame({"text": texts, "amount": rng.normal(size=size) + 2 * matrix[:, 4], "plan": plans})
    return rows, [LABELS[row].tolist() for row in matrix], matrix


ROWS, SETS, MATRIX = create_rows(0, 1500)
TEST_ROWS, _, TEST_MATRIX = create_rows(1, 2000)


def compute_micro_f1(model):
    predicted = model.model_.decision.select_classes(model.predict_proba(TEST_ROWS))
    return 2 * (predicted & TEST_MATRIX).sum() / (predicted.sum() + TEST_MATRIX.sum())


@pytest.mark.parametrize(("method", "peer"), [("multinomial", MultinomialNB), ("bernoulli", BernoulliNB)])
def test_a_textbook_model_equals_one_vs_rest(method, peer):
    vectorizer = CountVectorizer().fit(ROWS["text"])
    counts, test_counts = vectorizer.transform(ROWS["text"]), vectorizer.transform(TEST_ROWS["text"])
    expected = OneVsRestClassifier(peer()).fit(counts, MATRIX).predict_proba(test_counts)
    for X, test_X in ((ROWS["text"], TEST_ROWS["text"]), (counts, test_counts)):
        np.testing.assert_allclose(NaiveBayes(method).fit(X, SETS).predict_proba(test_X), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("method", ["textbook", "hybrid", "binary", "presence", "complement"])
def test_each_label_equals_its_own_two_class_model(method):
    probabilities = NaiveBayes(method).fit(ROWS, SETS).predict_proba(TEST_ROWS)
    for index in (0, 4, 5):
        expected = NaiveBayes(method).fit(ROWS, MATRIX[:, index]).predict_proba(TEST_ROWS)[:, 1]
        np.testing.assert_allclose(probabilities[:, index], expected, atol=1e-7)


@pytest.mark.kernel
def test_auto_is_calibrated_and_its_estimate_holds():
    model = NaiveBayes().fit(ROWS, SETS)
    probabilities = model.predict_proba(TEST_ROWS)
    errors = np.bincount((probabilities * 10).astype(int).ravel(), (probabilities - TEST_MATRIX).ravel())
    assert np.abs(errors).sum() / TEST_MATRIX.size < 0.03
    assert compute_micro_f1(model) > max(0.75, compute_micro_f1(NaiveBayes("textbook").fit(ROWS, SETS)))
    assert model.estimate_.micro_f1 == pytest.approx(compute_micro_f1(model), abs=0.025)


def test_a_label_with_no_words_is_predicted_from_the_labels_that_it_comes_with():
    def remove_words(rows):
        return rows["text"].str.replace(r"\bb\d", "", regex=True)

    probabilities = NaiveBayes().fit(remove_words(ROWS), SETS).predict_proba(remove_words(TEST_ROWS))
    assert probabilities[TEST_MATRIX[:, 0], 1].mean() > 2.5 * probabilities[~TEST_MATRIX[:, 0], 1].mean()


@both_methods
def test_contributions_sum_to_each_labels_log_odds(method):
    model = NaiveBayes(method).fit(ROWS, SETS).model_
    for cells in TEST_ROWS[:5].to_dict("records"):
        row = model.schema.encode_row(cells)
        for label, expected in enumerate(model.scorer.compute_scores(row)[0]):
            items = [item for scorer in model.scorer.scorers for item in scorer.explain_row(row, label, label)]
            total = model.scorer.base_scores[label] + sum(item.log_odds or 0 for item in items)
            assert total == pytest.approx(expected, abs=1e-4)


@both_methods
def test_learning_merging_and_forgetting_end_close_to_one_fit(method, tmp_path):
    expected, extra_rows = NaiveBayes(method).fit(ROWS, SETS), create_rows(2, 50)[0]
    learned = NaiveBayes(method).fit(ROWS[:500], SETS[:500])
    for rows in (slice(500, 501), slice(501, 520), slice(520, 1500)):
        learned.partial_fit(ROWS[rows], SETS[rows])
    learned.partial_fit(extra_rows, [["a", "new"]] * 25 + [[]] * 25).forget(extra_rows, [["a", "new"]] * 25 + [[]] * 25)
    first = pusu.train(ROWS[:700].assign(label=SETS[:700]), method=method)
    merged = pusu.merge([first, pusu.train(ROWS[700:].assign(label=SETS[700:]), like=first)])
    merged.save(tmp_path / "model.pusu")
    for model in (learned, pusu.load(tmp_path / "model.pusu"), pickle.loads(pickle.dumps(merged))):
        assert (model.classes_.tolist(), model.model_.total_weight) == (LABELS.tolist(), 1500)
        assert compute_micro_f1(model) == pytest.approx(compute_micro_f1(expected), abs=0.02)
        if method == "textbook":
            np.testing.assert_allclose(model.predict_proba(TEST_ROWS), expected.predict_proba(TEST_ROWS), atol=1e-9)


def test_forgetting_labels_that_a_row_never_had_changes_nothing():
    model = NaiveBayes().fit(ROWS, SETS)
    expected = model.predict_proba(TEST_ROWS)
    with pytest.raises(PusuError, match="cannot forget"):
        model.forget(TEST_ROWS[:3], [["a", "c"]] * 3)
    np.testing.assert_array_equal(model.predict_proba(TEST_ROWS), expected)


def test_a_compacted_model_keeps_the_useful_terms():
    model = NaiveBayes().fit(ROWS, SETS)
    assert compute_micro_f1(model.compact(200)) == pytest.approx(compute_micro_f1(model), abs=0.03)


def test_repeated_rows_do_not_inflate_the_estimate():
    estimate = NaiveBayes().fit(pd.concat([ROWS] * 3), SETS * 3).estimate_
    assert estimate.micro_f1 == pytest.approx(NaiveBayes().fit(ROWS, SETS).estimate_.micro_f1, abs=0.025)


@both_methods
@pytest.mark.parametrize("size", [2, 6])
def test_a_few_rows_give_finite_probabilities(method, size):
    sets = [["a", "b"], ["a"], [], ["b", "c"], ["a", "c"], ["a"]][:size]
    assert np.isfinite(NaiveBayes(method).fit(ROWS[:size], sets).predict_proba(TEST_ROWS[:20])).all()
