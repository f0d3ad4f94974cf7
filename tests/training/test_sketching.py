"""Rows whose relatives were learned in an earlier batch flatter neither the estimate nor the weights."""

import itertools

import numpy as np
import pandas as pd
import pytest

import pusu
from pusu import NaiveBayes


def generate_customers(seed, row_count):
    """A function from a month to one row for each customer, and the labels."""
    rng = np.random.default_rng(seed)
    numbers, tenures = rng.normal(size=(row_count, 4)), rng.integers(60, size=row_count)
    table = pd.DataFrame(numbers, columns=list("abcd")).assign(plan=rng.choice(list("xyz"), row_count))
    y = numbers[:, 0] + rng.normal(size=row_count) > 0
    return lambda month: table.assign(tenure=tenures + month, total=(tenures + month) * np.exp(numbers[:, 1])), y


def generate_measurements(seed, row_count):
    """Every number changes from one month to the next."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(row_count, 8))
    y = numbers[:, 0] + rng.normal(size=row_count) > 0
    return lambda month: pd.DataFrame(numbers + 0.02 * rng.normal(size=numbers.shape)).add_prefix("sensor"), y


def generate_messages(seed, row_count):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=row_count)
    words = rng.integers(800, size=(row_count, 12)) + 200 * y[:, None] * (rng.random((row_count, 12)) < 0.5)
    texts = pd.Series([" ".join(f"w{word}" for word in row) for row in words])
    return lambda month: pd.DataFrame({"text": "RE: " * month + texts}), y


GENERATORS = [generate_customers, generate_measurements, generate_messages]


def assert_honest(model, generate):
    get_rows, y = generate(99, 4000)
    accuracy = model.score(get_rows(0), y)
    assert accuracy > NaiveBayes().fit(generate(0, 1500)[0](0), generate(0, 1500)[1]).score(get_rows(0), y) - 0.02
    assert model.estimate_.accuracy == pytest.approx(accuracy, abs=0.045)
    assert model.predict_proba(get_rows(0)).max(1).mean() == pytest.approx(accuracy, abs=0.07)


@pytest.mark.parametrize("batch_size", [50, 1500])
@pytest.mark.parametrize("generate", GENERATORS)
def test_learning_the_same_cases_each_month_keeps_the_estimate_honest(generate, batch_size, tmp_path):
    get_rows, y = generate(0, 1500)
    NaiveBayes().fit(get_rows(0), y).save(tmp_path / "model.pusu")
    for month in (1, 2):
        model, X = pusu.load(tmp_path / "model.pusu"), get_rows(month)
        for start in range(0, len(y), batch_size):
            model.partial_fit(X[start : start + batch_size], y[start : start + batch_size])
        model.save(tmp_path / "model.pusu")
    assert_honest(model, generate)


def test_relatives_are_recognized_in_a_batch_with_another_class_mix():
    get_rows, y = generate_customers(0, 1500)
    is_returning = y | (np.arange(1500) % 3 == 0)
    model = NaiveBayes().fit(get_rows(0), y).partial_fit(get_rows(1)[is_returning], y[is_returning])
    assert model.estimate_.accuracy == pytest.approx(NaiveBayes().fit(get_rows(0), y).estimate_.accuracy, abs=0.01)


@pytest.mark.parametrize("generate", GENERATORS)
def test_a_stream_of_months_keeps_the_estimate_honest(generate):
    (get_rows, y), model = generate(0, 1500), NaiveBayes()
    for month in range(3):
        model.partial_fit(get_rows(month), y)
    assert_honest(model, generate)


@pytest.mark.parametrize("generate", GENERATORS)
def test_unrelated_rows_still_update_the_estimate(generate):
    get_rows, y = generate(0, 3000)
    X = get_rows(0)
    model = NaiveBayes().fit(X[:300], y[:300])
    for start in range(300, 3000, 300):
        estimate = model.estimate_
        assert model.partial_fit(X[start : start + 300], y[start : start + 300]).estimate_ != estimate
        assert not model.model_.has_earlier_relatives


def test_rows_of_a_factorial_design_are_not_relatives():
    table = pd.DataFrame(itertools.product("abcd", repeat=5)).add_prefix("factor")
    y = (table["factor1"] < table["factor2"]).to_numpy()
    model = NaiveBayes().fit(table[:256], y[:256]).partial_fit(table[256:600], y[256:600])
    assert not model.model_.has_earlier_relatives


@pytest.mark.parametrize("batch_size", [100, 1000])
def test_a_model_that_began_with_near_duplicates_is_refitted_on_unrelated_rows(batch_size):
    get_rows, y = generate_messages(0, 2100)
    X = get_rows(0)
    model = NaiveBayes().fit(pd.concat([X[:100], get_rows(1)[:100]]), np.tile(y[:100], 2))
    assert model.model_.grouping
    for start in range(100, 2100, batch_size):
        model.partial_fit(X[start : start + batch_size], y[start : start + batch_size])
    assert_honest(model, generate_messages)


def test_relatives_of_a_merged_model_are_recognized():
    get_rows, y = generate_customers(0, 1600)
    first = pusu.train(get_rows(0).assign(label=y)[:800], "label")
    merged = pusu.merge([first, pusu.train(get_rows(0).assign(label=y)[800:], "label", like=first)])
    estimate = merged.estimate_
    assert merged.partial_fit(get_rows(1)[800:], y[800:]).estimate_.accuracy == pytest.approx(
        estimate.accuracy, abs=0.005
    )


def test_forgetting_rows_removes_their_keys_and_compacting_removes_all():
    get_rows, y = generate_messages(0, 600)
    model = NaiveBayes().fit(get_rows(0), y).forget(get_rows(0)[200:], y[200:])
    expected = NaiveBayes().fit(get_rows(0)[:200], y[:200])
    assert sorted(model.model_.sketch.keys.ravel()) == sorted(expected.model_.sketch.keys.ravel())
    assert model.compact(10).model_.sketch is None


def test_the_keys_do_not_change_because_saved_models_have_them():
    table = {
        "text": ["the parcel has not come yet today", "please refund the second fee on my bill"],
        "size": [1.5, 8.0],
        "age": [30.5, 41.0],
        "plan": ["basic", "plus"],
    }
    keys = NaiveBayes().fit(table, ["shipping", "billing"]).model_.sketch.keys
    assert keys.shape == (32, 2)
    assert keys.sum(dtype=np.int64) == 25697628320
