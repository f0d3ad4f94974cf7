import json
import math
from datetime import datetime, timedelta

import numpy as np
import pytest
import scipy.sparse

import pusu

METHODS = ["auto", "textbook", "multinomial", "bernoulli", "presence", "binary", "hybrid", "complement"]
WORDS = "refund Parcel late ＡＢＣ mañana Straße 👍 ! , 退款 申请 快递 没到 น้ำ 좋아요 ﬁne ½ x2".split()  # noqa: SIM905
KINDS = {"note": "text", "title": "text", "plan": "category", "size": "number", "age": "number", "when": "date"}


def generate_table(size, seed, unseen=()):
    """Three classes. Size and age predict the label only jointly, and any cell may be missing."""
    rng = np.random.default_rng(seed)
    rows, labels = [], rng.integers(3, size=size).tolist()
    for label in labels:
        words, sign = [*WORDS[4 * label : 4 * label + 10], *unseen], rng.choice([-1, 1])
        row = {
            "note": "".join(rng.choice(words) + rng.choice([" ", " ", ""]) for _ in range(rng.integers(12))),
            "title": " ".join(rng.choice(words, 2)),
            "plan": str(rng.choice(["a", "b", "abc"[label], *unseen])),
            "size": rng.normal(2 * sign),
            "age": rng.normal(2 * sign * (label - 1)),
            "when": datetime(2024, 1, 1) + timedelta(days=int(rng.integers(100)), hours=6 * label + 1),
        }
        rows.append({name: None if rng.random() < 0.1 else cell for name, cell in row.items()})
    return rows, labels


def assert_evidence_sums(model, rows, X):
    """Returns the kinds of evidence that occurred."""
    classes, kinds = model.classes_.tolist(), set()
    for row, log_probabilities in zip(rows, model.predict_log_proba(X), strict=True):
        result = model.explain(row)
        first, second = (
            log_probabilities[classes.index(result.predicted)],
            log_probabilities[classes.index(result.runner_up)],
        )
        assert [first, second] == pytest.approx(sorted(log_probabilities, reverse=True)[:2])
        total = result.prior + sum(item.log_odds for item in result.evidence)
        assert total == pytest.approx(first - second, rel=0, abs=1e-6)
        assert result.log_odds == pytest.approx(total, rel=0, abs=1e-6)
        assert list(result.probabilities.values()) == pytest.approx(np.exp(log_probabilities))
        for column, text in result.texts.items():
            assert "".join(segment for segment, _ in result.segment_text(column)) == text
        json.dumps(result.to_json(), allow_nan=False)
        kinds |= {item.kind for item in result.evidence}
    return kinds


@pytest.mark.parametrize("method", METHODS)
def test_evidence_sums_to_the_log_odds_for_every_kind_of_column(method):
    model = pusu.NaiveBayes(method, kinds=KINDS).fit(*generate_table(600, 0))
    rows, _ = generate_table(60, 1, ["novel", "鑫"])
    kinds = assert_evidence_sums(model, rows, rows)
    assert kinds >= {"word", "value"}
    assert ("absent" in kinds) == (method == "bernoulli")


def test_evidence_sums_for_interacting_columns():
    model = pusu.NaiveBayes(kinds=KINDS | dict.fromkeys(["note", "title", "when"], "ignore")).fit(
        *generate_table(600, 0)
    )
    rows, _ = generate_table(60, 1, ["novel"])
    assert "combination" in assert_evidence_sums(model, rows, rows)


@pytest.mark.parametrize("method", ["auto", "multinomial", "bernoulli"])
@pytest.mark.parametrize("tokenizer", ["unicode", "jieba", "whitespace"])
@pytest.mark.parametrize("ngrams", [1, 2, 3])
def test_evidence_sums_for_every_tokenizer_and_ngram_length(method, tokenizer, ngrams):
    (rows, labels), (test_rows, _) = generate_table(100, 2), generate_table(40, 3, ["novel", "鑫", "e\u0301", "\u200b"])
    model = pusu.NaiveBayes(method, ngrams=ngrams, tokenizer=tokenizer).fit([row["note"] or "" for row in rows], labels)
    texts = [row["note"] or "" for row in test_rows]
    assert "word" in assert_evidence_sums(model, texts, texts)
    tokens = [text.split() for text in texts if text.strip()]
    assert_evidence_sums(model, tokens, tokens)


@pytest.mark.parametrize("method", METHODS[1:])
def test_evidence_sums_under_maximum_likelihood(method):
    rows, labels = generate_table(40, 4)
    test_rows, _ = generate_table(40, 5)
    assert_evidence_sums(pusu.NaiveBayes(method, alpha=0, kinds=KINDS).fit(rows, labels), test_rows, test_rows)


@pytest.mark.parametrize(
    "model",
    [
        *map(pusu.NaiveBayes, METHODS),
        pusu.MultinomialNB(alpha=np.linspace(0.1, 2, 8)),
        pusu.BernoulliNB(binarize=1),
        pusu.ComplementNB(norm=True),
        pusu.CategoricalNB(),
        pusu.GaussianNB(),
    ],
    ids=repr,
)
def test_evidence_sums_for_a_matrix(model):
    rng = np.random.default_rng(6)
    labels = rng.integers(3, size=130)
    counts = rng.poisson(rng.random((3, 8))[labels])
    counts[-1] = 0
    X = scipy.sparse.csr_matrix(counts)
    assert assert_evidence_sums(model.fit(X[:100], labels[:100]), X[100:], X[100:])


@pytest.fixture(scope="module", params=["auto", "textbook"])
def tickets(request, examples):
    return pusu.train(examples / "tickets.csv", target="team", method=request.param)


def test_chinese_evidence_is_grouped_into_dictionary_words(tickets):
    result = tickets.explain("我要申请退款")
    words = [item.value for item in result.evidence if item.kind == "word"]
    assert result.predicted == "billing"
    assert sorted(words) == sorted(["我", "要", "申请", "退款"])


def test_words_keep_their_original_form_and_spans(tickets):
    text = "ＲＥＦＵＮＤ my Invoice, refund it"
    spans = {item.value: [text[a:b] for a, b in item.spans] for item in tickets.explain(text).evidence}
    assert spans["ＲＥＦＵＮＤ"] == ["ＲＥＦＵＮＤ", "refund"]
    assert spans["Invoice"] == ["Invoice"]


def test_unused_values_are_listed_with_reasons(examples):
    model = pusu.train(examples / "tickets.csv", target="team", method="textbook")
    result = model.explain({"message": "refund Zzyzx", "plan": "gold", "amount": None})
    assert [item.value for item in result.evidence] == ["refund"]
    assert {(unused.label, unused.reason) for unused in result.no_evidence} == {
        ("Zzyzx", "unknown word"),
        ("plan = gold", "unseen category"),
        ("amount", "blank"),
    }


def test_the_melons_evidence_is_the_log_of_each_likelihood_ratio(examples):
    model = pusu.train(examples / "melons.csv", target="好瓜", method="textbook", alpha=0)
    result = model.explain({"色泽": "黑", "敲声": "响", "纹理": "模糊"})
    assert (result.predicted, result.runner_up, result.prior) == ("是", "否", 0)
    odds = {item.column: item.log_odds for item in result.evidence}
    assert odds == pytest.approx({"色泽": math.log(2), "敲声": math.log(2), "纹理": 0})
    with_zero_factor = model.explain({"色泽": "黑", "敲声": "脆", "纹理": "模糊"})
    assert with_zero_factor.evidence[0][:3] == ("敲声", "脆", math.inf)


def test_a_model_of_one_class_has_no_runner_up():
    result = pusu.NaiveBayes().fit(["good", "fine"], ["a", "a"]).explain("good")
    assert (result.predicted, result.runner_up, result.log_odds) == ("a", None, 0)
