"""Edge cases that other libraries mishandle. Each test applies to auto and for every textbook method."""

import datetime
import random
import tracemalloc

import numpy as np
import pytest
import reference
from reference import EVENT_MODELS, KINDS, METHODS, assert_close
from scipy.sparse import csr_array

import pusu
from pusu import NaiveBayes, PusuError
from pusu.estimators.api import fit_estimator
from pusu.io.datasets import open_dataset

ROWS, LABELS = reference.generate_mixed_rows(0, 150, missing_rate=0)
TEST_ROWS, _ = reference.generate_mixed_rows(1, 20, missing_rate=0)

each_method = pytest.mark.parametrize("method", METHODS)
each_number_method = pytest.mark.parametrize("method", ["auto", "textbook"])  # event models read numbers as counts


def fit_model(method, rows=ROWS, labels=LABELS, weights=None, **kinds):
    return NaiveBayes(method, kinds=KINDS | kinds).fit(rows, labels, weights)


def replace_cells(rows, **cells):
    return [row | cells for row in rows]


def predict_normalized(model, X):
    probabilities = model.predict_proba(X)
    assert_close(probabilities.sum(1), 1)
    return probabilities


@each_method
def test_unseen_and_missing_cells_give_no_evidence(method):
    model = fit_model(method)
    expected = predict_normalized(model, replace_cells(TEST_ROWS, colour=None, size=None))
    assert_close(predict_normalized(model, replace_cells(TEST_ROWS, colour="mauve", size=np.nan)), expected)
    assert_close(
        predict_normalized(model, [dict.fromkeys(KINDS)])[0], reference.softmax(model.model_.scorer.base_scores)
    )


@pytest.mark.parametrize("method", EVENT_MODELS)
def test_a_missing_cell_is_equivalent_to_an_ignored_column(method):
    expected = predict_normalized(fit_model(method, colour="ignore", size="ignore"), TEST_ROWS)
    assert_close(predict_normalized(fit_model(method), replace_cells(TEST_ROWS, colour=None, size=None)), expected)


@each_method
def test_unknown_words_never_change_a_probability(method):
    model = fit_model(method)
    assert_close(
        predict_normalized(model, replace_cells(TEST_ROWS, note="zebra 斑")),
        predict_normalized(model, replace_cells(TEST_ROWS, note=None)),
    )
    assert_close(
        predict_normalized(model, replace_cells(TEST_ROWS, note="")),
        predict_normalized(model, replace_cells(TEST_ROWS, note=None)),
    )
    padded = [
        row | {"note": "zebra " + row["note"].replace(" ", " yak ").replace("不好", "不斑好")} for row in TEST_ROWS
    ]
    assert_close(predict_normalized(model, padded), predict_normalized(model, TEST_ROWS))


@each_method
@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-9, 0), (1, 1.7e9)])
def test_probabilities_are_invariant_to_the_scale_and_offset_of_a_number(method, scale, shift):
    def transform_sizes(rows, scale, shift):  # on a grid that is exact near 1.7e9
        return [row | {"size": round(row["size"] * 2**20) / 2**20 * scale + shift} for row in rows]

    expected = predict_normalized(fit_model(method, transform_sizes(ROWS, 1, 0)), transform_sizes(TEST_ROWS, 1, 0))
    actual = predict_normalized(
        fit_model(method, transform_sizes(ROWS, scale, shift)), transform_sizes(TEST_ROWS, scale, shift)
    )
    assert_close(actual, expected, 1e-4 if method == "auto" else 1e-9)  # auto's views are single precision


@each_method
@pytest.mark.parametrize("constant", [0, 0.1, 1.7e9])
def test_a_constant_column_gives_no_evidence(method, constant):
    model = fit_model(method, replace_cells(ROWS, size=constant))
    for value in (constant, -5, 1e300):
        assert_close(
            predict_normalized(model, replace_cells(TEST_ROWS, size=value)),
            predict_normalized(model, replace_cells(TEST_ROWS, size=None)),
        )


@each_method
def test_a_constant_category_gives_no_evidence(method):
    model = fit_model(method, replace_cells(ROWS[:100], colour="red"), LABELS[:100])
    assert_close(
        predict_normalized(model, replace_cells(TEST_ROWS, colour="red")),
        predict_normalized(model, replace_cells(TEST_ROWS, colour=None)),
    )


@each_number_method
def test_a_column_that_is_constant_within_each_class_separates_them(method):
    X, y = np.column_stack([np.arange(60) % 3 / 10, np.random.default_rng(0).normal(size=60)]), np.arange(60) % 3
    assert (predict_normalized(NaiveBayes(method).fit(X, y), X)[np.arange(60), y] > 0.8).all()


@each_method
def test_extreme_values_give_finite_probabilities(method):
    outliers = replace_cells(TEST_ROWS[:2], size=1e300) + replace_cells(TEST_ROWS[:2], size=-1e300, time=1e308)
    predict_normalized(fit_model(method), outliers + replace_cells(TEST_ROWS[:1], size=np.inf))
    model = fit_model(method, ROWS + outliers, LABELS + LABELS[:4])
    predict_normalized(model, TEST_ROWS + outliers)
    assert np.isfinite([model.estimate_.log_loss, *model.estimate_.accuracy_interval]).all()


@each_method
def test_infinity_in_training_is_an_error_that_names_the_cell(method):
    with pytest.raises(PusuError, match=r'151.*"size".*infinity|150.*"size".*infinity'):
        fit_model(method, ROWS + replace_cells(TEST_ROWS[:1], size=np.inf), LABELS + LABELS[:1])


@each_method
@pytest.mark.parametrize("labels", ["a", "aaaaaa", "ab", "aaaaab", "aaabbb", "abcdef"])
def test_one_to_six_rows_give_a_valid_model(method, labels, tmp_path):
    rows = ROWS[: len(labels)]
    fit_model(method, rows, list(labels)).save(tmp_path / "model.pusu")
    model = pusu.load(tmp_path / "model.pusu")
    assert predict_normalized(model, TEST_ROWS).shape == (len(TEST_ROWS), len(set(labels)))
    assert model.score(rows, list(labels)) >= 5 / 6


@pytest.mark.parametrize("method", EVENT_MODELS)
def test_without_smoothing_a_zero_in_every_class_gives_no_nan(method):
    model = NaiveBayes(method, alpha=0).fit(["red fox", "blue jay"], ["a", "b"])
    assert_close(predict_normalized(model, ["red jay", "red fox jay"]), [[0.5, 0.5], [1, 0]])
    assert model.predict_one("red jay") == pytest.approx({"a": 0.5, "b": 0.5})


@each_method
def test_a_row_of_weight_zero_is_excluded(method):
    extra = replace_cells(TEST_ROWS[:3], note="zebra", colour="mauve", size=1e9)
    model = fit_model(method, ROWS + extra, [*LABELS, "zero weight", *LABELS[:2]], [1] * len(ROWS) + [0] * 3)
    assert_close(predict_normalized(model, TEST_ROWS + extra), predict_normalized(fit_model(method), TEST_ROWS + extra))


@each_method
def test_a_row_of_weight_two_counts_twice(method):
    weighted = fit_model(method, weights=[2] * 40 + [1] * 110)
    assert_close(
        predict_normalized(weighted, TEST_ROWS),
        predict_normalized(fit_model(method, ROWS + ROWS[:40], LABELS + LABELS[:40]), TEST_ROWS),
    )


@each_method
def test_extreme_weights_are_accepted_or_rejected_with_an_error(method):
    for weight in (1e-30, 1e18):
        predict_normalized(fit_model(method, weights=weight), TEST_ROWS)
    with pytest.raises(PusuError, match="weight"):
        fit_model(method, weights=1e307)


@each_method
def test_negative_counts_and_weights_are_errors(method):
    counts = csr_array([[1, 2], [3, 0]])
    with pytest.raises(PusuError, match="negative"):
        NaiveBayes(method).fit(counts, [0, 1], [1, -1])
    with pytest.raises(PusuError, match=r"(?i)negative"):
        NaiveBayes(method).fit(-counts, [0, 1])
    with pytest.raises(PusuError, match=r"(?i)negative"):
        NaiveBayes(method).fit(counts, [0, 1]).predict(-counts)


@each_method
def test_columns_match_by_name(method):
    model = fit_model(method)
    assert_close(
        predict_normalized(model, [{"extra": 1} | dict(reversed(row.items())) for row in TEST_ROWS]),
        predict_normalized(model, TEST_ROWS),
        0,
    )
    with pytest.raises(PusuError, match="colour"):
        model.predict([{name: cell for name, cell in row.items() if name != "colour"} for row in TEST_ROWS])


@each_method
@pytest.mark.parametrize(
    "texts", [["好", "差"], ["我 不 喜欢", "我 很 喜欢"], ["👍", "👎"], ["a", "I"], ["हिन्दी", "हिन्दू"], ["น้ำ", "นำ"]]
)
def test_short_texts_are_distinguished(method, texts):
    assert NaiveBayes(method).fit(texts, [0, 1]).predict(texts).tolist() == [0, 1]


@each_method
def test_normalization_and_case_variants_are_one_token(method):
    model = NaiveBayes(method).fit(["ma\u00f1ana abc", "manana"], [0, 1])
    assert_close(
        predict_normalized(model, ["man\u0303ana", "ＡＢＣ", "ABC"]),
        predict_normalized(model, ["ma\u00f1ana", "abc", "abc"]),
        0,
    )


@each_method
def test_labels_are_returned_unchanged_and_missing_ones_are_counted(method, tmp_path):
    labels, path = ["01", "1", "NA", "Refund request"], tmp_path / "data.csv"
    lines = [f"about the w{i} thing {j},{label}" for i, label in enumerate([*labels, ""]) for j in range(3)]
    path.write_text("\n".join(["text,label", *lines]))
    dataset = open_dataset(path)
    model = fit_estimator(dataset, NaiveBayes(method, kinds={"text": "text"}))
    assert model.predict(["w0", "w1", "w2", "w3"]).tolist() == labels
    assert (model.model_.total_weight, dataset.missing_label_count) == (12, 3)


@each_method
def test_an_unseen_label_counts_as_a_misclassification(method):
    assert NaiveBayes(method).fit(["good", "bad"], ["+", "-"]).score(["good", "bad"], ["+", "?"]) == 0.5


@each_method
def test_ids_are_ignored_dates_are_decomposed_and_short_chinese_is_text(method):
    rng, start = random.Random(0), datetime.datetime(2024, 1, 1)
    times = [start + datetime.timedelta(seconds=rng.randrange(10**7)) for _ in range(300)]
    X = {
        "row": list(range(1, 301)),
        "ticket": [f"T-{rng.getrandbits(40):x}" for _ in times],
        "opened": [str(time) for time in times],
        "title": ["".join(rng.choices("我的订单还没有发货请退款谢", k=7)) for _ in times],
    }
    is_weekend = [time.weekday() > 4 for time in times]
    model = NaiveBayes(method).fit(X, is_weekend)
    assert model.kinds_ == {"row": "ignore", "ticket": "ignore", "opened": "date", "title": "text"}
    assert model.score(X, is_weekend) > 0.95


@each_number_method
def test_rows_sorted_by_label_give_the_accuracy_of_shuffled_rows(method):
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], 12_000)
    X, order = rng.normal(size=(len(y), 2)) + y[:, None], rng.permutation(len(y))
    ordered, shuffled = NaiveBayes(method).fit(X, y), NaiveBayes(method).fit(X[order], y[order])
    assert ordered.score(X, y) == pytest.approx(shuffled.score(X, y), abs=0.005)
    assert ordered.estimate_.accuracy == pytest.approx(ordered.score(X, y), abs=0.02)


@each_method
def test_a_target_that_differs_in_nearly_every_row_is_an_error(method):
    with pytest.raises(PusuError, match="ID or a quantity"):
        fit_model(method, labels=[f"order {i}" for i in range(len(ROWS))])


@pytest.mark.parametrize("method", ["auto", "multinomial", "bernoulli", "complement"])
def test_memory_scales_with_the_non_zero_counts(method):
    """Dense counts of 10,000 classes and 100,000 terms would take 8 GB."""
    texts = [" ".join(f"w{i % 10_000}x{j}" for j in range(10)) for i in range(20_000)]
    tracemalloc.start()
    try:
        model = NaiveBayes(method).fit(texts, np.arange(20_000) % 10_000)
        predicted, peak = model.predict(texts[:50]), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert predicted.tolist() == list(range(50))
    assert peak < 1e9


@each_method
def test_a_new_label_word_and_category_are_learned_immediately(method):
    model, empty_row = fit_model(method), dict.fromkeys(KINDS)
    queries = [empty_row | cell for cell in ({"note": "zebra"}, {"note": "ok"}, {"colour": "mauve"}, {"colour": "red"})]
    predict_normalized(model, queries)
    model.partial_fit([TEST_ROWS[0] | {"note": "zebra", "colour": "mauve"}], ["new"])
    word, other_word, category, other_category = (model.predict_one(query)["new"] for query in queries)
    assert word > other_word
    assert category > other_category
