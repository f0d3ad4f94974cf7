from datetime import datetime, timedelta

import numpy as np
import pytest
import scipy.sparse

import pusu
from pusu.data.dataset import Dataset
from pusu.model.predictions import predict_batches

KINDS = {"note": "text", "plan": "category", "size": "number", "age": "number", "calls": "poisson", "when": "date"}


def generate_rows(row_count, seed):
    """Three classes. Size and age predict the label only jointly, and any cell may be missing."""
    rng = np.random.default_rng(seed)
    rows, labels = [], rng.integers(3, size=row_count).tolist()
    for label in labels:
        sign = rng.choice([-1, 1])
        row = {
            "note": " ".join(f"w{word}" for word in rng.integers(label, label + 12 + seed, rng.integers(9))),
            "plan": str(rng.choice(["a", "b", "abc"[label]])),
            "size": round(rng.normal(2 * sign), 2),
            "age": round(rng.normal(2 * sign * (label - 1)), 2),
            "calls": int(rng.poisson(1 + label)),
            "when": datetime(2024, 1, 1) + timedelta(days=int(rng.integers(100)), hours=int(rng.integers(3)) + label),
        }
        rows.append({name: None if rng.random() < 0.1 else cell for name, cell in row.items()})
    return rows, labels


def list_reasons(estimator, X, count, **options):
    batches = predict_batches(estimator.model_, Dataset.from_memory(X), reasons=count, **options)
    return [[row[f"reason_{rank + 1}"] for rank in range(count)] for batch in batches for row in batch.to_pylist()]


def assert_reasons_match_explanations(estimator, X):
    """Compares log odds, since tied reasons may come in either order."""
    for reasons, explanation in zip(list_reasons(estimator, X, 4), estimator.explain_rows(X), strict=True):
        items = [item for item in explanation.evidence if item.log_odds > 1e-9 and item.kind != "absent"]
        log_odds = {f"{item.column}: {item.value}" if item.spans else item.label: item.log_odds for item in items[::-1]}
        expected = [item.log_odds for item in items] + [None] * 4
        assert [reason and log_odds[reason] for reason in reasons] == pytest.approx(expected[:4])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ngrams": 3},
        {"kinds": KINDS | dict.fromkeys(["note", "when", "calls"], "ignore")},
        {"method": "textbook", "ngrams": 2},
        *({"method": method} for method in ("bernoulli", "binary", "complement")),
    ],
    ids=str,
)
def test_reasons_are_the_strongest_evidence_of_explain(options):
    estimator = pusu.NaiveBayes(**{"kinds": KINDS} | options).fit(*generate_rows(600, 0))
    assert_reasons_match_explanations(estimator, generate_rows(60, 1)[0])


@pytest.mark.parametrize("method", ["auto", "multinomial"])
def test_a_count_matrix_has_its_columns_as_reasons(method):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=100)
    X = scipy.sparse.csr_array(rng.poisson(rng.random((3, 8))[labels]))
    assert_reasons_match_explanations(pusu.NaiveBayes(method).fit(X, labels), X)


def test_a_zero_factor_is_the_first_reason(examples):
    model = pusu.train(examples / "melons.csv", target="好瓜", method="textbook", alpha=0)
    assert list_reasons(model, [{"色泽": "黑", "敲声": "脆", "纹理": "模糊"}], 1) == [["敲声 = 脆"]]


def test_chinese_reasons_are_words(examples):
    [reasons] = list_reasons(pusu.train(examples / "tickets.csv", target="team"), ["我要申请退款"], 2)
    assert set(reasons) == {"message: 申请", "message: 退款"}


def test_reasons_for_a_label_do_not_depend_on_the_prediction():
    model = pusu.NaiveBayes("textbook").fit(["good fine", "bad poor"], ["yes", "no"])
    texts = ["good good bad", "good", "", "bad bad good"]
    assert list_reasons(model, texts, 2, reasons_for="no") == [
        ["text: bad", None],
        [None] * 2,
        [None] * 2,
        ["text: bad", None],
    ]
