import random

import numpy as np
import pytest
import reference
from reference import assert_close
from scipy.sparse import csr_array

import pusu
from pusu import NaiveBayes
from pusu.data.dataset import Dataset

pytestmark = pytest.mark.kernel

CLASS_AND_NGRAM_COUNTS = pytest.mark.parametrize(("class_count", "ngrams"), [(2, 2), (3, 1), (5, 3), (25, 2)])


def generate_corpus(seed, size, class_count):
    rng, labels = random.Random(seed), [i % class_count for i in range(size)]
    return [reference.generate_text(rng, label, 10) for label in labels], labels


def compute_views(model, X, labels):
    (task,), (feature,) = Dataset.from_memory(X, labels).iterate_tasks(model.schema), model.features
    return feature.compute_views(
        task.encode_batch(), np.array(labels, np.int32), np.ones(len(labels)), model.class_counts
    )


@CLASS_AND_NGRAM_COUNTS
def test_leave_one_out_views_match_the_reference(class_count, ngrams):
    texts, labels = generate_corpus(0, 75, class_count)
    reference_model = reference.StackedTextModel(texts, labels, class_count, ngrams)
    expected = np.stack(
        [reference_model.compute_views(text, label) for text, label in zip(texts, labels, strict=True)], 1
    )
    assert_close(compute_views(NaiveBayes(ngrams=ngrams).fit(texts, labels).model_, texts, labels), expected, 1e-5)


@CLASS_AND_NGRAM_COUNTS
def test_scores_are_the_prior_plus_the_weighted_views(class_count, ngrams):
    (texts, labels), (test_texts, _) = generate_corpus(1, 75, class_count), generate_corpus(2, 30, class_count)
    model, reference_model = (
        NaiveBayes(ngrams=ngrams).fit(texts, labels),
        reference.StackedTextModel(texts, labels, class_count, ngrams),
    )
    stacking = model.model_.stacking
    base = np.log(np.bincount(labels) / len(labels)) + stacking.offsets
    assert_close(
        model.predict_joint_log_proba(test_texts),
        [base + stacking.weights @ reference_model.compute_views(t) for t in test_texts],
        1e-7,
    )


def test_a_count_matrix_has_the_views_of_single_words():
    """With one word a document, its position multiplies its emphasis by 1.5 and nothing else differs."""
    rng = np.random.default_rng(0)
    words, labels = rng.integers(6, size=40), rng.integers(3, size=40).tolist()
    X, reference_model = csr_array(np.eye(6)[words]), reference.StackedTextModel([f"w{i}" for i in words], labels, 3, 1)
    expected = np.stack(
        [reference_model.compute_views(f"w{i}", label)[:5] for i, label in zip(words, labels, strict=True)], 1
    )
    X = X * np.exp(0.5 / 0.7)
    assert_close(compute_views(NaiveBayes().fit(X, labels).model_, X, labels)[:5], expected, 1e-5)


@pytest.mark.parametrize("scale", [1, 1e200])
def test_amounts_are_used_when_the_matrix_has_no_zeros(scale, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1200)
    X = csr_array(rng.poisson(rng.gamma(50, 0.4, (3, 20))[y]) * scale)
    model, textbook = NaiveBayes().fit(X[:600], y[:600]), NaiveBayes("textbook").fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) == pytest.approx(textbook.score(X[600:], y[600:]), abs=0.02)
    assert model.estimate_.accuracy == pytest.approx(model.score(X[600:], y[600:]), abs=0.04)

    expected = model.predict_log_proba(X)
    explanation, (second, first) = model.explain(X[[0]]), np.sort(expected[0])[-2:]
    assert explanation.prior + sum(item.log_odds for item in explanation.evidence) == pytest.approx(first - second)
    model.save(tmp_path / "model.pusu")
    assert_close(pusu.load(tmp_path / "model.pusu").predict_log_proba(X), expected)


def test_views_of_long_documents_match_the_reference():
    rng, labels = random.Random(0), [0, 1] * 4
    texts = [
        " ".join(reference.generate_text(rng, label, 20) for _ in range(3 + 6 * i)) for i, label in enumerate(labels)
    ]
    reference_model = reference.StackedTextModel(texts, labels, 2)
    expected = np.stack(list(map(reference_model.compute_views, texts, labels, strict=True)), 1)
    assert_close(
        compute_views(NaiveBayes(kinds={"text": "text"}).fit(texts, labels).model_, texts, labels), expected, 1e-4
    )


def test_a_few_long_documents_are_classified_by_their_word_frequencies():
    """Every document has every word, so presence says nothing; and one class has five times as much text."""
    rng = np.random.default_rng(0)
    frequencies = rng.dirichlet(np.full(300, 8), 2)

    def generate_texts(labels, lengths):
        return [" ".join(f"w{i}" for i in rng.choice(300, lengths[label], p=frequencies[label])) for label in labels]

    labels, test_labels = [0, 0, 1, 1], [0, 1] * 200
    texts, test_texts = generate_texts(labels, [4000, 20_000]), generate_texts(test_labels, [30, 30])
    auto, textbook = (
        NaiveBayes(method).fit(texts, labels).score(test_texts, test_labels) for method in ("auto", "textbook")
    )
    assert auto >= textbook - 0.03 > 0.75


INFLECTED_TEXTS = [f"{word} number {i}" for i in range(15) for word in ("refunded", "password")]
INFLECTED_LABELS = ["billing", "account"] * 15


def test_an_unknown_word_gives_evidence_through_its_subwords_and_is_explained():
    model = NaiveBayes().fit(INFLECTED_TEXTS, INFLECTED_LABELS)
    assert model.predict(["refunding", "pasword"]).tolist() == ["billing", "account"]
    explanation = model.explain("Refunding xyzzy, REFUNDING")
    assert [(item.value, item.spans) for item in explanation.evidence] == [("Refunding", ((0, 9), (17, 26)))]
    assert explanation.prior + explanation.evidence[0].log_odds == pytest.approx(explanation.log_odds)
    assert "xyzzy" in [item.value for item in explanation.no_evidence]
    assert model.predict_one("refunding xyzzy")["billing"] == pytest.approx(
        model.predict_proba(["refunding xyzzy"])[0, 1]
    )


@pytest.mark.parametrize("min_saved_terms", [1, 10**9])
def test_updated_subword_counts_equal_those_derived_from_the_words(min_saved_terms, monkeypatch, tmp_path):
    monkeypatch.setattr("pusu.features.discrete.stacked_text.MIN_SAVED_SUBWORD_TERMS", min_saved_terms)
    (texts, labels), (test_texts, _) = generate_corpus(0, 700, 3), generate_corpus(1, 50, 3)
    model = NaiveBayes().fit(texts[:300], labels[:300]).partial_fit(texts[300:690], labels[300:690])
    model.partial_fit(texts[690:], labels[690:]).partial_fit(["confidential"], [0]).forget(["confidential"], [0])
    model.save(tmp_path / "model.pusu")
    loaded, fitted = pusu.load(tmp_path / "model.pusu"), NaiveBayes().fit(texts, labels)
    fitted.model_.stacking = model.model_.stacking
    fitted.model_.invalidate_cache()
    for each in (model, loaded):
        assert_close(each.predict_proba(test_texts), fitted.predict_proba(test_texts))
    assert len({len(each.model_.features[0].get_subwords().vocabulary) for each in (loaded, fitted)}) == 1


def generate_texts_by_length(seed, size):
    """Both classes have the same words, and only the number of them differs."""
    rng, labels = random.Random(seed), [i % 2 for i in range(size)]
    word_counts = [rng.choice([(8, 16), (4, 12)][label]) for label in labels]
    return [" ".join(f"w{rng.randrange(10, 60)}" for _ in range(count)) for count in word_counts], labels


def test_the_length_of_a_text_is_evidence_and_is_explained():
    model = NaiveBayes().fit(*generate_texts_by_length(0, 600))
    texts, labels = generate_texts_by_length(1, 100)
    assert model.score(texts, labels) > 0.95
    explanation = model.explain(texts[0])
    assert (explanation.evidence[0].label, explanation.evidence[0].kind) == ("(length of text)", "length")
    assert explanation.prior + sum(item.log_odds for item in explanation.evidence) == pytest.approx(
        explanation.log_odds
    )
    assert_close(list(model.predict_one(texts[0]).values()), model.predict_proba(texts[:1])[0])
    assert_close(model.predict_proba([f"{text} zzz qqq yyy xxx" for text in texts]), model.predict_proba(texts))


def test_compaction_keeps_the_length_counts_only_with_every_word():
    model = NaiveBayes().fit(*generate_texts_by_length(0, 600))
    texts, _ = generate_texts_by_length(1, 1)
    assert "length" in [item.kind for item in model.compact(max_terms=10**6).explain(texts[0]).evidence]
    assert "length" not in [item.kind for item in model.compact(max_terms=40).explain(texts[0]).evidence]


def test_a_word_outside_the_cache_has_the_same_scores(monkeypatch):
    (texts, labels), (test_texts, _) = generate_corpus(0, 200, 9), generate_corpus(1, 50, 9)
    expected = NaiveBayes().fit(texts, labels).predict_proba(test_texts)
    monkeypatch.setattr("pusu.features.discrete.subword_view._MAX_CACHE_VALUES", 50)
    assert_close(NaiveBayes().fit(texts, labels).predict_proba(test_texts), expected)
