"""What training reports about itself: the leave-one-out estimate, and columns that leak the label."""

import numpy as np
import pytest
import reference
from reference import KINDS

from pusu import NaiveBayes
from pusu.data.dataset import Dataset
from pusu.training import fit
from pusu.training.deduplication import DuplicateCounter, LeaveOneOutSample
from pusu.training.settings import FitSettings

both_kinds = pytest.mark.parametrize("method", ["auto", "textbook"])


def create_noisy_texts(seed, size):
    """Mostly rare words, which only a duplicate of the row would share."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=size)
    signal_words = (labels[:, None] ^ (rng.random((size, 3)) < 0.25)) * 10 + rng.integers(10, size=(size, 3))
    words = np.hstack([signal_words, rng.integers(20, 50_000, (size, 6))])
    return [" ".join(f"w{word}" for word in row) for row in words.tolist()], labels.tolist()


def test_the_textbook_estimate_is_that_of_real_refits():
    rows, labels = reference.generate_mixed_rows(0, 45, missing_rate=0)
    model, truth = NaiveBayes("textbook", kinds=KINDS | {"note": "ignore"}), []
    for i, label in enumerate(labels):
        probabilities = model.fit(rows, labels, np.arange(45) != i).predict_one(rows[i])
        truth.append((max(probabilities, key=probabilities.get) == label, -np.log(probabilities[label])))
    estimate = model.fit(rows, labels).estimate_
    assert (estimate.accuracy, estimate.log_loss) == pytest.approx(np.mean(truth, 0))


@both_kinds
@pytest.mark.parametrize(("size", "times"), [(3000, 1), (3000, 3), (9000, 3)])
def test_the_estimate_is_near_test_accuracy_even_when_rows_are_repeated(method, size, times):
    texts, labels = create_noisy_texts(0, size)
    model = NaiveBayes(method).fit(texts * times, labels * times)
    assert model.estimate_.accuracy == pytest.approx(model.score(*create_noisy_texts(1, 10_000)), abs=0.02)


@both_kinds
@pytest.mark.parametrize("values", [2, 12])
def test_the_estimate_holds_where_few_rows_are_distinct(method, values):
    rng = np.random.default_rng(0)
    cells = rng.integers(values, size=(2, 40_000))
    X, y = {"a": cells[0], "b": cells[1]}, cells[0] % 2 ^ (rng.random(40_000) < 0.2)
    model = NaiveBayes(method, kinds=dict.fromkeys(X, "category")).fit(X, y)
    assert model.estimate_.accuracy == pytest.approx(0.8, abs=0.02)
    assert model.predict_proba(X).max(1).mean() == pytest.approx(0.8, abs=0.02)


@both_kinds
@pytest.mark.parametrize("size", [200, 2000])
def test_the_estimate_holds_for_one_weak_category(method, size):
    cells = np.arange(size) % 2
    y = cells ^ (np.arange(size) % 10 < 4)
    assert NaiveBayes(method, kinds={"a": "category"}).fit({"a": cells}, y).estimate_.accuracy == pytest.approx(0.6)


@both_kinds
@pytest.mark.parametrize("form", ["Order {} was received", "{}. This message is confidential and meant for you alone."])
def test_words_that_every_text_holds_do_not_leak_the_label(method, form):
    rng = np.random.default_rng(0)
    texts, labels = list(map(form.format, rng.integers(10**6, size=2000))), rng.choice(3, 2000, p=[0.4, 0.3, 0.3])
    model = NaiveBayes(method).fit(texts, labels)
    assert model.estimate_.accuracy == pytest.approx(0.4, abs=0.05)
    assert model.model_.leaky_columns == []


@both_kinds
@pytest.mark.parametrize("weigh", [lambda rng: rng.integers(1, 11, 1000), lambda rng: rng.uniform(500, 1500, 1000)])
def test_a_heavy_row_does_not_predict_itself(method, weigh):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 1000, 10)).round(1)
    model = NaiveBayes(method).fit(X, rng.integers(2, size=1000), weigh(rng))
    assert model.estimate_.accuracy == pytest.approx(0.5, abs=0.06)
    assert model.predict_proba(new).max(1).mean() < 0.62


@both_kinds
def test_products_that_recur_are_not_treated_as_duplicates(method):
    rng = np.random.default_rng(0)
    products = rng.integers(100, size=5000)
    X = {"code": products, "name": 99 - products, "price": rng.uniform(1, 99, 100).round(2)[products]}
    model = NaiveBayes(method, kinds={"code": "category", "name": "category"})
    assert model.fit(X, rng.integers(4, size=100)[products]).estimate_.accuracy > 0.99


@both_kinds
def test_the_estimate_on_noise_is_chance(method):
    rng = np.random.default_rng(0)
    model = NaiveBayes(method).fit(rng.normal(size=(2000, 10)), rng.integers(2, size=2000))
    assert model.estimate_.accuracy == pytest.approx(0.5, abs=0.04)


@pytest.mark.kernel
def test_duplicates_are_the_rows_that_are_equal_in_every_cell_and_the_label():
    rows, labels = reference.generate_mixed_rows(0, 50)
    near_duplicates = [
        rows[0] | {name: cell} for name, cell in {"note": "x", "colour": "x", "size": 0.0, "time": 0.0}.items()
    ]
    rows, labels = rows + near_duplicates + rows[:1], labels + labels[:1] * 4 + labels[1:2]
    model, _ = fit.plan_model(
        Dataset.from_memory(rows, labels).draw_sample(100), NaiveBayes("textbook").create_options(), FitSettings(KINDS)
    )

    def encode_rows(rows, labels):
        batch = next(Dataset.from_memory(rows, labels).iterate_tasks(model.schema)).encode_batch()
        return batch, model.target.encode_labels(batch)

    sample = LeaveOneOutSample.from_batch(encode_rows(rows[:10], labels[:10])[0], model.target)
    all_rows, classes = encode_rows(rows[::-1] + rows[:10], labels[::-1] + labels[:10])
    indices, weights = DuplicateCounter(sample.hashes).find_matches(all_rows, classes, None)
    assert np.bincount(indices, weights).tolist() == [2] * 10


@both_kinds
@pytest.mark.parametrize(
    "leak",
    [
        lambda label, i: f"queue {label[-1]}",
        lambda label, i: int(label[-1]) * 10 + i / 1000,
        lambda label, i: f"sent to team{label[-1]} on day {i} by us",
    ],
)
def test_a_column_that_leaks_the_label_is_named(method, leak):
    rows, labels = reference.generate_mixed_rows(0, 300)
    leaky = [row | {"routed": leak(label, i)} for i, (row, label) in enumerate(zip(rows, labels, strict=True))]
    assert NaiveBayes(method, kinds=KINDS).fit(leaky, labels).model_.leaky_columns == ["routed"]


@both_kinds
def test_columns_that_determine_the_label_only_together_are_not_named(method):
    y = np.arange(600) % 2
    model = NaiveBayes(method).fit(np.random.default_rng(0).normal(size=(600, 8)) + 2 * y[:, None], y)
    assert model.estimate_.accuracy > 0.98
    assert model.model_.leaky_columns == []


@pytest.mark.parametrize("is_oversampled", [False, True], ids=["weighted", "oversampled"])
def test_balancing_the_classes_does_not_make_noise_columns_predictive(is_oversampled):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3200, 40))
    y = X[:, 0] + X[:, 1] + 1.5 * rng.normal(size=3200) > 1.7
    weights = np.where(y, 4, 1)
    rows = np.arange(200).repeat(weights[:200] if is_oversampled else 1)
    model = NaiveBayes().fit(X[rows], y[rows], None if is_oversampled else weights[rows])
    accuracy, (low, high) = model.score(X[200:], y[200:], weights[200:]), model.estimate_.accuracy_interval
    assert max(low, 0.68) < accuracy < high


def test_uneven_weights_do_not_make_a_measurement_look_like_a_leak():
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    X = rng.normal(size=(600, 8)) + 2 * y[:, None]
    assert NaiveBayes().fit(X, y, rng.lognormal(size=600)).model_.leaky_columns == []


@both_kinds
def test_the_estimate_follows_the_chosen_prior(method):
    model = NaiveBayes(method, prior={0: 0.99, 1: 0.01}).fit(*create_noisy_texts(0, 1500))
    assert model.estimate_.accuracy == pytest.approx(model.score(*create_noisy_texts(1, 1500)), abs=0.05)


def test_far_more_columns_than_rows_give_a_valid_estimate_and_confidence():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 500)), np.arange(40) % 2
    model = NaiveBayes().fit(X, y)
    assert model.estimate_.accuracy_interval[0] < 0.5 < model.estimate_.accuracy_interval[1]
    assert model.predict_proba(rng.normal(size=(200, 500))).max(1).mean() < 0.65
    assert NaiveBayes().fit(X + 3 * np.outer(y, np.arange(500) < 10), y).estimate_.accuracy > 0.9
    assert NaiveBayes().fit(X[:10], y[:10]).estimate_ is None
    assert NaiveBayes("textbook").fit(X, y).estimate_.accuracy < 0.7


def test_the_estimate_clips_its_log_loss_at_float64_epsilon():
    texts = ["a"] * 5 + ["b"] * 4 + ["a a"]
    model = NaiveBayes("multinomial", alpha=0).fit(texts, [0] * 5 + [1] * 5)
    # Only the last row has probability 0; an "a" row competes with the last row's 2 of 6 tokens.
    a_row_loss = -np.log((4 / 9) / (4 / 9 + 5 / 9 * 2 / 6))
    assert model.estimate_.log_loss == pytest.approx((5 * a_row_loss - np.log(np.finfo(float).eps)) / 10)
