from collections import Counter
from math import log

import numpy as np
import pytest

import pusu

pytestmark = pytest.mark.kernel


def compute_reference_keywords(corpus, text, ngrams):
    def list_ngrams(document):
        words = document.split()
        return [
            " ".join(words[i : i + n]) for i in range(len(words)) for n in range(1, ngrams + 1) if words[i + n - 1 :]
        ]

    document_frequency, term_counts = (
        Counter(ngram for document in corpus for ngram in set(list_ngrams(document))),
        Counter(list_ngrams(text)),
    )
    weights = {
        ngram: n * log((1 + len(corpus)) / (1 + document_frequency[ngram])) / len(text.split())
        for ngram, n in term_counts.items()
    }
    return sorted(weights.items(), key=lambda item: (-round(item[1], 12), -term_counts[item[0]]))


@pytest.mark.parametrize("ngrams", [1, 2, 3])
def test_keywords_match_the_reference(ngrams):
    rng = np.random.default_rng(ngrams)
    words = [f"{stem}{n}" for n in range(15) for stem in ("é", "considerable")]
    texts = [" ".join(rng.choice(words[: 20 + i // 10], rng.integers(15))) for i in range(100)]
    tfidf = pusu.TfIdf(ngrams=ngrams).fit(texts[:60])
    for text, actual in zip(texts, tfidf.keywords_each(texts, top=6), strict=True):
        expected = compute_reference_keywords(texts[:60], text, ngrams)[:6]
        assert [word for word, _ in actual] == [word for word, _ in expected]
        assert dict(actual) == pytest.approx(dict(expected))
        assert tfidf.keywords(text, top=6) == actual


def test_a_corpus_of_one_document_gives_its_most_frequent_words():
    text = "rare frequent common frequent common frequent"
    assert pusu.TfIdf().fit([text]).keywords(text, top=2) == [("frequent", 0), ("common", 0)]


@pytest.mark.parametrize("tokenizer", ["unicode", "jieba"])
def test_chinese_keywords_are_dictionary_words(tokenizer):
    corpus = ["我申请退款，数据库坏了", "我申请发票", "数据丢了"]
    rare, shared = log(4 / 2) / 6, log(4 / 3) / 6
    expected = {"退款": rare, "数据库": rare, "坏": rare, "我": shared, "申请": shared, "了": shared}
    assert dict(pusu.TfIdf(tokenizer=tokenizer).fit(corpus).keywords(corpus[0])) == pytest.approx(expected)


def test_words_of_other_scripts_stay_intact_in_chinese_text():
    text = "Mañana退款iPhone 정말 좋아요 👍 > | 5"
    actual = pusu.TfIdf().fit(["other"]).keywords(text)
    assert [word for word, _ in actual] == ["mañana", "退款", "iphone", "정말", "좋아요", "👍", "5"]


def test_tokenized_text_is_not_split_again():
    assert [word for word, _ in pusu.TfIdf().fit([["a"]]).keywords(["申请退款", "New York"])] == [
        "申请退款",
        "new york",
    ]


def test_each_group_is_one_document():
    texts, groups = ["red fish", "blue fish", "red red 退款", "no group"], ["b", "a", "b", None]
    joined = ["blue fish", "red fish red red 退款"]
    actual = pusu.TfIdf().keywords_by(texts, groups)
    assert list(actual) == ["a", "b"]
    assert list(actual.values()) == pusu.TfIdf().fit(joined).keywords_each(joined)


@pytest.mark.parametrize("top", [0, -1, 2.5, None])
def test_top_must_be_a_positive_integer(top):
    with pytest.raises(pusu.PusuError, match="top"):
        pusu.TfIdf().fit(["a"]).keywords("a", top=top)
