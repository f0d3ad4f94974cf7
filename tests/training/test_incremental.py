"""The stacking weights and the estimate track batches of any size or class distribution."""

import pickle

import numpy as np
import pytest
from reference import generate_survey

import pusu
from pusu import NaiveBayes
from pusu.model import serialization

(X, Y), (NEW, TRUTH) = generate_survey(0, 3000), generate_survey(1, 10_000)

both_kinds = pytest.mark.parametrize("method", ["auto", "textbook"])


def rows(index):
    return {name: cells[index] for name, cells in X.items()}, Y[index]


def learn_batches(batches, method="auto", reload=False):
    model = NaiveBayes(method)
    for index in batches:
        model.partial_fit(*rows(index))
        if reload:
            model = NaiveBayes.from_model(serialization.deserialize_model(serialization.serialize_model(model.model_)))
    return model


def split_batches(step, size=3000, first=50):
    return [np.arange(first), *np.array_split(np.arange(first, size), (size - first) // step)]


def assert_nearly_one_fit(model, tolerance=1.5, index=slice(None)):
    accuracy = model.score(NEW, TRUTH)
    assert accuracy > NaiveBayes().fit(*rows(index)).score(NEW, TRUTH) - tolerance / 100
    assert model.predict_proba(NEW).max(1).mean() == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize("step", [10, 150, 1000])
@pytest.mark.parametrize("begin", [NaiveBayes.fit, NaiveBayes.partial_fit])
def test_a_model_begun_on_fifty_rows_grows_as_strong_as_one_fit(step, begin):
    first, *others = split_batches(step)
    model = begin(NaiveBayes(), *rows(first))
    for index in others:
        model.partial_fit(*rows(index))
    assert model.score(NEW, TRUTH) > learn_batches([slice(50)]).score(NEW, TRUTH) + 0.08
    assert_nearly_one_fit(model)


def test_merged_shards_do_as_well_as_one_fit():
    first, *others = ({"label": y} | table for table, y in map(rows, np.array_split(np.arange(3000), 4)))
    first = pusu.train(first)
    assert_nearly_one_fit(pusu.merge([first, *(pusu.train(shard, like=first) for shard in others)]))


@pytest.mark.parametrize("slices", [1, 20])
@pytest.mark.parametrize("reload", [False, True])
def test_batches_may_come_one_class_at_a_time(slices, reload):
    batches = [part for label in range(3) for part in np.array_split(np.flatnonzero(label == Y), slices)]
    assert_nearly_one_fit(learn_batches(batches, reload=reload))


def test_texts_that_come_one_class_at_a_time_work_and_one_mixed_batch_fits_their_weights():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=8000)
    topics = np.where(rng.random((8000, 8)) < 0.3, y[:, None], rng.integers(4, size=(8000, 8)))
    texts = np.array([" ".join(f"w{word}" for word in row) for row in topics * 50 + rng.integers(50, size=(8000, 8))])
    model = NaiveBayes()
    for label in range(4):
        model.partial_fit(texts[:2500][y[:2500] == label], y[:2500][y[:2500] == label])
        model = pickle.loads(pickle.dumps(model))
    assert model.score(texts[3000:], y[3000:]) > 0.6
    full_model = NaiveBayes().fit(texts[:3000], y[:3000])
    model.partial_fit(texts[2500:3000], y[2500:3000])
    assert model.score(texts[3000:], y[3000:]) > full_model.score(texts[3000:], y[3000:]) - 0.015


def test_saving_after_every_few_rows_keeps_stacking_right():
    assert_nearly_one_fit(learn_batches(split_batches(6, 650), reload=True), index=slice(650))


def test_sorted_rows_saved_one_by_one_do_not_bias_stacking_toward_their_class():
    later = 500 + np.flatnonzero(Y[500:] == 0)[:100]
    model = learn_batches([slice(500), *later[:, None]], reload=True)
    full_model = NaiveBayes().fit(*rows(np.r_[:500, later]))
    assert model.predict_proba(NEW).mean(0) == pytest.approx(full_model.predict_proba(NEW).mean(0), abs=0.02)


@both_kinds
@pytest.mark.parametrize("reload", [False, True])
def test_the_estimate_follows_small_batches(method, reload):
    model = NaiveBayes(method).fit(rows(slice(100))[0], np.arange(100) % 3)
    assert model.estimate_.accuracy < 0.5
    for index in split_batches(50, first=100)[1:]:
        model.partial_fit(*rows(index))
        if reload:
            model = NaiveBayes.from_model(serialization.deserialize_model(serialization.serialize_model(model.model_)))
    assert model.estimate_.accuracy == pytest.approx(model.score(NEW, TRUTH), abs=0.05)


@both_kinds
def test_the_estimate_is_dropped_once_it_no_longer_describes_the_model(method):
    ones = np.flatnonzero(Y == 1)
    assert learn_batches([slice(2000), ones[-20:]], method, True).estimate_ is not None
    assert learn_batches([slice(200), ones[-600:]], method, True).estimate_ is None
    assert learn_batches([slice(2000)], method, True).forget(*rows(slice(100))).estimate_ is not None
    assert learn_batches([slice(2000)], method, True).forget(*rows(slice(1500))).estimate_ is None


def test_buffered_rows_are_copies_and_are_dropped_when_rows_are_forgotten():
    numbers, y = np.random.default_rng(0).normal(size=(420, 3)), np.arange(420) % 2
    fresh, reusing, buffer = (
        NaiveBayes().fit(numbers[:400], y[:400]),
        NaiveBayes().fit(numbers[:400], y[:400]),
        np.empty((2, 3)),
    )
    for start in range(400, 420, 2):
        buffer[:] = numbers[start : start + 2]
        reusing.partial_fit(buffer, [0, 1])
        fresh.partial_fit(numbers[start : start + 2], [0, 1])
    assert serialization.serialize_model(reusing.model_) == serialization.serialize_model(fresh.model_)
    assert fresh.model_.update_buffer.batches
    assert not fresh.forget(numbers[-2:], [0, 1]).model_.update_buffer.batches


@both_kinds
def test_a_column_that_is_missing_in_the_first_batch_is_learned_later(method):
    model = NaiveBayes(method).partial_fit({"size": [1.0, 1.0], "colour": [None, None]}, ["a", "b"])
    model.partial_fit({"size": [1.0] * 40, "colour": ["red", "blue"] * 20}, ["a", "b"] * 20)
    assert model.predict_one({"size": 1.0, "colour": "blue"})["b"] > 0.8
