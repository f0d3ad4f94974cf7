import json

import numpy as np
import pytest
import scipy.sparse

import pusu

parametrize_methods = pytest.mark.parametrize("method", ["auto", "textbook"])


@parametrize_methods
def test_top_terms_are_neither_the_most_nor_the_least_frequent(method):
    texts = [f"the the the {'goal' if n % 2 else 'vote'} once{n}" for n in range(60)]
    result = pusu.NaiveBayes(method).fit(texts, ["politics", "sport"] * 30).inspect(top=1)
    assert [[word.value for word in summary.words] for summary in result.classes] == [["vote"], ["goal"]]


@parametrize_methods
def test_top_chinese_terms_are_complete_words(method):
    texts = [a + b + c for b in ("退款", "数据库") for a in "请想要" for c in "吧呀哦"]
    result = pusu.NaiveBayes(method).fit(texts, [0] * 9 + [1] * 9).inspect()
    refund, database = ([word.value for word in summary.words] for summary in result.classes)
    assert (refund[0], database[0]) == ("退款", "数据库")
    assert {*refund, *database}.isdisjoint(["退", "款", "请退", "款吧", "数", "数据", "据库", "库"])


@parametrize_methods
def test_columns_are_ranked_by_importance(method):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000)
    X = {
        "id": np.arange(2000),
        "noise": rng.normal(size=2000),
        "weak": np.where(rng.random(2000) < 0.35 + 0.3 * y, "on", "off"),
        "strong": rng.normal(2 * y),
    }
    result = pusu.NaiveBayes(method).fit(X, y).inspect()
    importances = {column.name: column.importance for column in result.columns}
    assert list(importances) == ["strong", "weak", "noise", "id"]
    assert sum(importances.values()) == pytest.approx(1)
    assert importances["noise"] < 0.03
    assert [summary.group_by_column()["weak"] for summary in result.classes] == [["off"], ["on"]]
    assert [summary.prior for summary in result.classes] == pytest.approx([1 - y.mean(), y.mean()])
    assert json.loads(json.dumps(result.to_json(), allow_nan=False))["importance"].keys() == importances.keys() - {"id"}


def test_missing_numbers_add_no_importance():
    rng = np.random.default_rng(0)
    y = np.arange(4000) % 2
    X = {"full": rng.normal(2 * y), "quarter": np.where(np.arange(4000) < 1000, rng.normal(2 * y), np.nan)}
    result = pusu.NaiveBayes("textbook").fit(X, y).inspect()
    assert [column.importance for column in result.columns] == pytest.approx([0.8, 0.2], abs=0.03)


@pytest.mark.parametrize("method", ["auto", "multinomial", "bernoulli", "complement"])
def test_top_matrix_columns_are_named_by_index(method):
    X = scipy.sparse.csr_matrix([[3, 1, 0], [0, 1, 2]] * 10)
    result = pusu.NaiveBayes(method).fit(X, ["a", "b"] * 10).inspect(top=1)
    assert [summary.group_by_column() for summary in result.classes] == [{"counts": ["0"]}, {"counts": ["2"]}]


def test_conditionals_are_the_textbooks_fractions(examples):
    table = pusu.train(examples / "melons.csv", target="好瓜", method="textbook").conditionals("敲声")
    assert table.classes == ["否", "是"]
    assert list(table.rows) == ["响", "闷", "脆"]
    np.testing.assert_allclose(list(table.rows.values()), np.array([[2, 3], [2, 2], [2, 1]]) / 6)
    words = pusu.train(examples / "four_documents.csv", method="multinomial").conditionals("text", top=1)
    assert (words.rows, words.left_out) == ({"chinese": pytest.approx([3 / 7, 2 / 9])}, 5)


def test_a_textbook_number_has_means_and_variances():
    model = pusu.NaiveBayes("textbook", kinds={"x": "number"}).fit({"x": [1, 2, 3, 7, 11]}, list("aaabb"))
    assert model.conditionals("x").rows == {"mean": pytest.approx([2, 9]), "variance": pytest.approx([2 / 3, 4])}


def test_an_auto_number_has_ranges_that_cover_every_row():
    rng = np.random.default_rng(1)
    x, rank = rng.normal(size=800), rng.integers(1, 4, 800)
    x[:80] = np.nan
    model = pusu.NaiveBayes(kinds={"rank": "number"}).fit({"x": x, "rank": rank}, x > 0)
    ranges = model.conditionals("x").rows
    np.testing.assert_allclose(np.sum(list(ranges.values()), axis=0), 1)
    assert ranges[None] == pytest.approx([80 / (~(x > 0)).sum(), 0])
    expected = {f"about {n}": [np.mean(rank[(x > 0) == c] == n) for c in (False, True)] for n in (1, 2, 3)}
    assert model.conditionals("rank").rows == {name: pytest.approx(row) for name, row in expected.items()}


@parametrize_methods
def test_date_parts_are_in_calendar_order(method):
    days = [f"2024-0{month}-0{day}" for month in (3, 1, 2) for day in range(1, 8)] + ["2024-03-01"] * 3
    model = pusu.NaiveBayes(method, kinds={"day": "date"}).fit({"day": days}, [0, 1, 1] * 8)
    assert [value[:3] for value in model.conditionals("day").rows][:5] == ["Jan", "Feb", "Mar", "Mon", "Tue"]


@pytest.mark.parametrize(("column", "cause"), [("编号", "ignores"), ("colour", "has no column")])
def test_an_ignored_or_unknown_column_is_rejected_with_the_choices(examples, column, cause):
    with pytest.raises(pusu.PusuError, match=f"(?s){cause}.*色泽"):
        pusu.train(examples / "melons.csv", target="好瓜").conditionals(column)
