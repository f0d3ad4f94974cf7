import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import pusu

pytestmark = pytest.mark.kernel

FOUR_DOCUMENTS = ["Chinese，Beijing，Chinese", "Chinese，Chinese，Shanghai", "Chinese，Macao", "Tokyo，Japan，Chinese"]


def generate_documents(count, words, seed):
    """Short, long and accented words, some of which are prefixes of others. Some documents are empty."""
    rng = np.random.default_rng(seed)
    stems = ["a", "é", "Zebra", "international", "ж"]
    return [
        " ".join(f"{stems[n % 5]}{n // 5 or ''}" for n in (words ** rng.random(rng.integers(12))).astype(int))
        for _ in range(count)
    ]


def assert_equal_matrices(actual, reference):
    assert actual.shape == reference.shape
    assert abs(actual - reference).max() < 1e-9


@pytest.mark.parametrize(
    ("idf", "beijing", "chinese"),
    [("smooth", 0.305430, 0), ("textbook", 0.231049, -0.148762), ("sklearn", 0.638764, 0.666667)],
)
def test_weights_match_the_worked_example(idf, beijing, chinese):
    tfidf = pusu.TfIdf(idf=idf).fit(FOUR_DOCUMENTS)
    assert tfidf.get_feature_names_out().tolist() == ["beijing", "chinese", "japan", "macao", "shanghai", "tokyo"]
    assert_allclose(tfidf.transform(FOUR_DOCUMENTS).toarray()[0], [beijing, chinese, 0, 0, 0, 0], atol=1e-6)
    assert dict(tfidf.keywords(FOUR_DOCUMENTS[0])) == pytest.approx({"beijing": beijing, "chinese": chinese}, abs=1e-6)


@pytest.mark.parametrize(("norm", "sublinear", "ngrams"), [("l2", False, 1), ("l2", True, 2), ("l1", False, 3)])
def test_weights_match_scikit_learn_on_train_and_test_documents(norm, sublinear, ngrams):
    train_texts, test_texts = generate_documents(300, 80, 0), generate_documents(300, 200, 1)
    actual = pusu.TfIdf("sklearn", norm, sublinear, ngrams)
    reference = TfidfVectorizer(token_pattern=r"\w+", norm=norm, sublinear_tf=sublinear, ngram_range=(1, ngrams))
    assert_equal_matrices(actual.fit_transform(train_texts), reference.fit_transform(train_texts))
    assert_equal_matrices(actual.transform(test_texts), reference.transform(test_texts))
    assert actual.vocabulary_ == reference.vocabulary_
    assert_allclose(actual.idf_, reference.idf_)


def test_chinese_bigrams_never_span_an_unknown_character():
    train_texts, test_texts = ["我很喜欢", "很不喜欢", "欢我"], ["我真很喜欢", "龙"]
    actual = pusu.TfIdf("sklearn", "l2").fit(train_texts)
    reference = TfidfVectorizer(analyzer="char", ngram_range=(1, 2)).fit(train_texts)
    assert actual.vocabulary_ == reference.vocabulary_
    assert_equal_matrices(actual.transform(test_texts), reference.transform(test_texts))


@pytest.mark.parametrize(
    ("tokenizer", "document"), [("jieba", "申请退款"), ("whitespace", "申请 退款"), ("unicode", ["申请", "退款"])]
)
def test_word_ngrams_are_joined_with_spaces(tokenizer, document):
    names = pusu.TfIdf(ngrams=2, tokenizer=tokenizer).fit([document]).get_feature_names_out()
    assert names.tolist() == ["申请", "申请 退款", "退款"]


def test_columns_are_sorted_when_terms_share_a_long_prefix():
    words = ["consider", "considerable", "considerably", "conside", "zebra", "é", "éééé1", "éééé0", "z", "👍", "0"]
    tfidf = pusu.TfIdf().fit([" ".join(words)])
    assert tfidf.get_feature_names_out().tolist() == sorted(words)


def test_an_unknown_word_adds_to_the_length_and_zeros_are_not_stored():
    row = pusu.TfIdf().fit(FOUR_DOCUMENTS).transform(["Beijing Chinese Lima Oslo"])
    assert row.data.tolist() == pytest.approx([np.log(5 / 2) / 4])


def test_threads_batches_and_pickles_change_nothing():
    texts = generate_documents(2_000, 5_000, 0) * 50  # several tasks
    single_threaded = pusu.TfIdf(ngrams=2, n_jobs=1)
    expected = single_threaded.fit_transform(texts)
    assert (pusu.TfIdf(ngrams=2, n_jobs=3).fit_transform(texts) != expected).nnz == 0
    incremental = pusu.TfIdf(ngrams=2).partial_fit(texts[:7])
    assert incremental.transform(texts[:1]).shape[1] < expected.shape[1]
    incremental = pickle.loads(pickle.dumps(incremental.partial_fit(texts[7:900]))).partial_fit(texts[900:])
    assert (incremental.transform(texts) != expected).nnz == 0


def test_a_rejected_batch_changes_nothing():
    tfidf = pusu.TfIdf().fit(FOUR_DOCUMENTS)
    with pytest.raises(pusu.PusuError, match="not a list"):
        tfidf.partial_fit([["new", "words"], "not split"])
    assert_allclose(tfidf.idf_, pusu.TfIdf().fit(FOUR_DOCUMENTS).idf_)


def test_it_works_in_pipelines():
    texts, labels = ["good fine", "bad poor", "fine day", "poor day"] * 3, [1, 0, 1, 0] * 3
    search = GridSearchCV(make_pipeline(pusu.TfIdf(), pusu.MultinomialNB()), {"tfidf__ngrams": [1, 2]}, cv=2)
    assert search.fit(texts, labels).predict(["so good", "so bad"]).tolist() == [1, 0]
    columns = make_column_transformer((pusu.TfIdf(), "review")).fit(pd.DataFrame({"review": texts, "n": labels}))
    assert columns.get_feature_names_out()[0] == "tfidf__bad"
    with pytest.raises(NotFittedError):
        clone(search.best_estimator_[0]).transform(texts)


def test_documents_without_words_give_empty_rows():
    assert pusu.TfIdf().fit_transform(["", None, "..."]).shape == (3, 0)
    assert pusu.TfIdf(norm="l2").fit(FOUR_DOCUMENTS).transform(["", "Chinese"]).nnz == 0
    assert pusu.TfIdf().fit(FOUR_DOCUMENTS).transform([]).shape == (0, 6)


@pytest.mark.parametrize(
    ("parameters", "X", "cause"),
    [
        ({"idf": "log"}, FOUR_DOCUMENTS, "smooth, textbook, sklearn"),
        ({"norm": "max"}, FOUR_DOCUMENTS, "norm"),
        ({"ngrams": (1, 2)}, FOUR_DOCUMENTS, "ngrams"),
        ({}, "one text", "list of strings"),
        ({}, [], "no documents"),
        ({}, {"a": FOUR_DOCUMENTS, "b": FOUR_DOCUMENTS}, "reads one"),
    ],
)
def test_invalid_input_raises_an_error_with_its_cause(parameters, X, cause):
    with pytest.raises(pusu.PusuError, match=cause):
        pusu.TfIdf(**parameters).fit(X)
