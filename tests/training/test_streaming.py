"""A model that `partial_fit` began is refitted on a sample of its stream, which never leaves memory."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import pusu
from pusu import NaiveBayes
from pusu.training import streaming


def generate_codes(seed, row_count):
    """Twelve classes that only triples of categories distinguish, with values that the first class never has."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(4, size=(row_count, 8))
    y = codes[:, 0] % 3 * 4 + (codes[:, 3] + codes[:, 5] + (codes[:, 7] > 1)) % 4
    return pd.DataFrame(np.array(list("abcd"))[codes]).add_prefix("answer"), y


def generate_texts(seed, row_count):
    """The first word is the best evidence, which the default weights do not know."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=row_count)
    topics = np.where(rng.random((row_count, 10)) < 0.5, rng.integers(3, size=(row_count, 1)), 3)
    topics[:, 0] = np.where(rng.random(row_count) < 0.9, y, topics[:, 0])
    words = topics * 100 + rng.integers(30, size=topics.shape)
    return pd.DataFrame({"text": [" ".join(f"w{word}" for word in row) for row in words]}), y


def learn_sorted_rows(X, y, batch_size):
    model, order = NaiveBayes(), np.argsort(y, kind="stable")
    for start in range(0, len(y), batch_size):
        model.partial_fit(X.iloc[order[start : start + batch_size]], y[order[start : start + batch_size]])
    return model


@pytest.mark.parametrize("batch_size", [20, 300])
@pytest.mark.parametrize("generate", [generate_codes, generate_texts])
def test_rows_sorted_by_class_end_near_one_fit_with_an_estimate(generate, batch_size):
    (X, y), test_rows = generate(0, 1800), generate(1, 3000)
    model = learn_sorted_rows(X, y, batch_size)
    one_fit = NaiveBayes().fit(X, y)
    accuracy = model.score(*test_rows)
    assert accuracy > one_fit.score(*test_rows) - 0.015
    assert abs(model.estimate_.accuracy - accuracy) < abs(one_fit.estimate_.accuracy - accuracy) + 0.02


def test_a_stream_longer_than_its_sample_is_refitted_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 600)
    (X, y), test_rows = generate_texts(0, 3000), generate_texts(1, 3000)
    model = learn_sorted_rows(X, y, 100)
    assert sum(batch.size for batch in model.model_.update_buffer.stream.batches) <= 750
    assert model.model_.total_weight == 3000
    assert model.score(*test_rows) > NaiveBayes().fit(X, y).score(*test_rows) - 0.015


def test_a_new_plan_counts_every_row_once_so_that_all_can_be_forgotten():
    X, y = generate_codes(0, 900)
    model = learn_sorted_rows(X, y, 3).forget(X[100:], y[100:])
    assert model.model_.class_counts.tolist() == np.unique(y[:100], return_counts=True)[1].tolist()
    assert model.predict_proba(X) == pytest.approx(NaiveBayes().partial_fit(X[:100], y[:100]).predict_proba(X))


def test_forgotten_rows_do_not_return_with_a_refit():
    X, y = generate_texts(0, 400)
    model = NaiveBayes().partial_fit(X[:100], y[:100]).partial_fit({"text": ["zanzibar"] * 3}, [0] * 3)
    model.forget({"text": ["zanzibar"] * 2}, [0] * 2).partial_fit(X[100:200], y[100:200])
    assert model.model_.total_weight == 201
    model.forget({"text": ["zanzibar"]}, [0]).partial_fit(X[200:], y[200:])
    assert model.model_.total_weight == 400
    assert model.predict_one("zanzibar") == model.predict_one("qqqqqqqq")


def test_a_refused_forget_changes_nothing():
    X, y = generate_texts(0, 400)
    model = NaiveBayes().partial_fit(X[:300], y[:300])
    for row in range(300, 399):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    expected = model.predict_proba(X)
    assert model.model_.update_buffer.batches
    with pytest.raises(pusu.errors.DataError, match="never learned"):
        model.forget(X[399:], y[399:])
    assert (model.predict_proba(X) == expected).all()


def test_neither_a_file_nor_a_pickle_has_the_rows(tmp_path):
    X, y = generate_texts(0, 300)
    model = learn_sorted_rows(X, y, 7)
    model.save(tmp_path / "model.pusu")
    for data in (pickle.dumps(model), (tmp_path / "model.pusu").read_bytes()):
        assert not any(text.encode() in data for text in X["text"])
    assert pickle.loads(pickle.dumps(model)).predict_proba(X) == pytest.approx(model.predict_proba(X))


def test_a_copy_continues_the_stream_independently():
    X, y = generate_codes(0, 600)
    model = NaiveBayes().partial_fit(X[:100], y[:100])
    other = copy.deepcopy(model).partial_fit(X[100:], y[100:])
    assert model.partial_fit(X[100:], y[100:]).predict_proba(X) == pytest.approx(other.predict_proba(X))
    assert model.model_.total_weight == 600


def test_lending_the_plan_fixes_it_so_that_the_models_can_be_merged():
    X, y = generate_codes(0, 900)
    model = NaiveBayes().partial_fit(X[:100], y[:100])
    shard = pusu.train(X[100:300].assign(label=y[100:300]), "label", like=model)
    assert pusu.merge([model.partial_fit(X[300:], y[300:]), shard]).model_.total_weight == 900
