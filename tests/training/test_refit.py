"""Updates under auto end close to one fit on the remaining rows, whatever their labels and order."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import pusu
from pusu import NaiveBayes

CLASS_COUNT = 4
CENTERS = np.random.default_rng(0).normal(size=(CLASS_COUNT, 6)) * 1.6


def generate_table(seed, row_count):
    """About 97% of the rows can be classified, so the stacking loss has little curvature."""
    rng = np.random.default_rng(seed)
    y = rng.integers(CLASS_COUNT, size=row_count)
    numbers = CENTERS[y] + rng.normal(size=(row_count, 6)) + 0.5 * rng.normal(size=(row_count, 1))
    colors = np.where(rng.random(row_count) < 0.5, y, rng.integers(CLASS_COUNT, size=row_count))
    return pd.DataFrame(numbers, columns=list("abcdef")).assign(color=np.array(list("rgby"))[colors]), y


def generate_texts(seed, row_count):
    rng = np.random.default_rng(seed)
    y = rng.integers(CLASS_COUNT, size=row_count)
    topics = np.where(rng.random((row_count, 12)) < 0.45, y[:, None], rng.integers(CLASS_COUNT, size=(row_count, 12)))
    words = topics * 1000 + rng.zipf(1.3, topics.shape) % 300
    return pd.DataFrame({"text": [" ".join(f"w{word}" for word in row) for row in words]}), y


def measure_model(model, X, y):
    """Test accuracy, expected calibration error and the estimate."""
    probabilities = model.predict_proba(X)
    is_correct, confidences = model.classes_[probabilities.argmax(1)] == y, probabilities.max(1)
    calibration_error = np.abs(np.bincount((confidences * 9.999).astype(int), confidences - is_correct)).sum() / len(y)
    return np.array([is_correct.mean(), calibration_error, model.estimate_.accuracy])


def shift_labels(y):
    return (y + 1) % CLASS_COUNT


@pytest.mark.parametrize(
    ("generate", "wrong_count"),
    [(generate_table, 5), (generate_table, 30), (generate_texts, 150), (generate_texts, 300)],
)
def test_wrong_labels_cost_no_more_than_in_one_fit_and_can_be_forgotten(generate, wrong_count, tmp_path):
    (X, y), test_rows = generate(1, 2500), generate(2, 3000)
    y[-wrong_count:] = shift_labels(y[-wrong_count:])
    wrong_rows = X[-wrong_count:], y[-wrong_count:]
    model = NaiveBayes().fit(X[:-wrong_count], y[:-wrong_count])
    before, one_fit = measure_model(model, *test_rows), measure_model(NaiveBayes().fit(X, y), *test_rows)
    accuracy, _, estimate = measure_model(model.partial_fit(*wrong_rows), *test_rows)
    assert accuracy > one_fit[0] - 0.015
    assert estimate == pytest.approx(one_fit[2], abs=0.02)
    model.save(tmp_path / "model.pusu")
    restored = pusu.load(tmp_path / "model.pusu").forget(*wrong_rows)
    assert measure_model(restored, *test_rows) == pytest.approx(before, abs=0.01)


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_wrong_labels_can_be_forgotten_after_other_updates(method):
    X, y = generate_table(1, 2400)
    clean = NaiveBayes(method=method).fit(X[:800], y[:800])
    model = copy.deepcopy(clean).partial_fit(X[800:900], shift_labels(y[800:900]))
    for start in range(900, 2400, 300):
        for each in (model, clean):
            each.partial_fit(X[start : start + 300], y[start : start + 300])
    assert model.estimate_.accuracy < clean.estimate_.accuracy - 0.03
    model.forget(X[800:900], shift_labels(y[800:900]))
    assert model.estimate_.accuracy == pytest.approx(clean.estimate_.accuracy, abs=0.01)


def test_forgetting_wrong_labels_of_the_first_fit_restores_calibration():
    (X, y), test_rows = generate_table(1, 2000), generate_table(2, 3000)
    y[:150] = shift_labels(y[:150])
    model, expected = NaiveBayes().fit(X, y), measure_model(NaiveBayes().fit(X[150:], y[150:]), *test_rows)
    assert measure_model(model, *test_rows)[1] > expected[1] + 0.04
    assert measure_model(model.forget(X[:150], y[:150]), *test_rows) == pytest.approx(expected, abs=0.025)


def test_a_stream_that_stays_noisy_is_eventually_fitted():
    (X, y), (X_test, y_test) = generate_table(1, 4000), generate_table(2, 3000)
    y[500::4], y_test[::4] = shift_labels(y[500::4]), shift_labels(y_test[::4])
    model = NaiveBayes()
    for start in range(0, 4000, 500):
        model.partial_fit(X[start : start + 500], y[start : start + 500])
    accuracy, calibration_error, estimate = measure_model(model, X_test, y_test)
    assert calibration_error < 0.08 and estimate == pytest.approx(accuracy, abs=0.06)


def select_batch(rng, X, y, unused):
    """Unused rows: at random, of one class, or from one end of a column."""
    keys = [rng.random(len(y)), y != rng.integers(CLASS_COUNT), X.iloc[:, 0].rank().to_numpy()][rng.integers(3)]
    return unused[np.argsort(keys[unused], kind="stable")[: rng.choice([3, 40, 150, 300])]]


def run_random_updates(generate, seed):
    """The accuracy that ten random updates lose against one fit on the remaining rows."""
    rng, (X, y), (X_test, y_test) = np.random.default_rng(seed), generate(seed, 4000), generate(99, 3000)
    X, unused, batches = X.assign(label=y), np.arange(4000), []
    model = None
    for step in range(10):
        if len(batches) > 2 and rng.random() < 0.25:
            batch = batches.pop(rng.integers(len(batches)))
            model.forget(batch.drop(columns="label"), batch["label"])
            continue
        indices = select_batch(rng, X, y, unused) if step else unused[:200]
        unused, batch = np.setdiff1d(unused, indices), X.iloc[indices].copy()
        wrong_count = min(40, int(len(batch) * rng.choice([0, 0, 0.1, 1]))) if step else 0
        batch["label"] = np.where(np.arange(len(batch)) < wrong_count, shift_labels(batch["label"]), batch["label"])
        batches.append(batch)
        if model is None:
            model = pusu.train(batch, "label")
        elif batch["label"].nunique() > 1 and len(batch) > 3 and rng.random() < 0.4:
            model = pusu.merge([model, pusu.train(batch, "label", like=model)])
        else:
            model.partial_fit(batch.drop(columns="label"), batch["label"])
    return pusu.train(pd.concat(batches), "label").score(X_test, y_test) - model.score(X_test, y_test)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("generate", [generate_table, generate_texts])
def test_random_updates_end_within_two_points_of_one_fit(generate, seed):
    assert run_random_updates(generate, seed) < 0.02


@pytest.mark.parametrize("row_count", [200, 600])
def test_texts_of_one_class_do_not_bias_the_model_toward_it(row_count):
    (X, y), test_rows = generate_texts(1, 4000), generate_texts(2, 3000)
    added = 400 + np.flatnonzero(y[400:] == 1)[:row_count]
    model, all_rows = NaiveBayes().fit(X[:400], y[:400]), np.r_[:400, added]
    before, one_fit = model.score(*test_rows), NaiveBayes().fit(X.iloc[all_rows], y[all_rows]).score(*test_rows)
    assert model.partial_fit(X.iloc[added], y[added]).score(*test_rows) > one_fit - 0.02
    assert model.forget(X.iloc[added], y[added]).score(*test_rows) == pytest.approx(before, abs=0.005)


@pytest.mark.parametrize("wrong_count", [0, 30])
def test_merging_texts_of_nearly_one_class_does_not_bias_the_model_toward_it(wrong_count):
    (X, y), test_rows = generate_texts(1, 3000), generate_texts(2, 3000)
    added = 400 + np.r_[np.flatnonzero(y[400:] == 3)[:500], np.flatnonzero(y[400:] == 0)[:3]]
    y[added[:wrong_count]] = 0
    rows = X.assign(label=y)
    merged = pusu.merge([pusu.train(rows[:400], "label"), pusu.train(rows.iloc[added], "label")])
    assert merged.score(*test_rows) > pusu.train(rows.iloc[np.r_[:400, added]], "label").score(*test_rows) - 0.02


def test_a_balanced_batch_refits_a_model_that_one_class_dominates():
    (X, y), test_rows = generate_texts(1, 4000), generate_texts(2, 3000)
    one_class = 1000 + np.flatnonzero(y[1000:] == 3)[:500]
    model = NaiveBayes().fit(X[:40], y[:40]).partial_fit(X.iloc[one_class], y[one_class])
    assert model.estimate_ is None
    assert model.partial_fit(X[40:500], y[40:500]).estimate_ is not None
    all_rows = np.r_[:500, one_class]
    assert model.score(*test_rows) > NaiveBayes().fit(X.iloc[all_rows], y[all_rows]).score(*test_rows) - 0.02


def test_reserved_pair_bins_resolve_numbers_outside_the_range_of_the_first_batch():
    numbers = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    y = numbers.prod(1) > 0
    first, *others = np.array_split(np.argsort(numbers[:2000, 0]), 8)
    models = NaiveBayes().partial_fit(numbers[first], y[first]), NaiveBayes().fit(numbers[first], y[first])
    models = pickle.loads(pickle.dumps(models))  # which cannot be planned again
    for model in models:
        for batch in others:
            model.partial_fit(numbers[batch], y[batch])
    reserved, unreserved = (model.score(numbers[2000:], y[2000:]) for model in models)
    assert reserved > unreserved + 0.1
