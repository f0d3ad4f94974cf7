import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pusu
from pusu.data import labels
from pusu.data import sampling as sampling
from pusu.data.dataset import Dataset
from pusu.data.sampling import Sample
from pusu.data.sampling_keys import compute_keys
from pusu.data.schema import Schema
from pusu.errors import DataError
from pusu.io.datasets import open_dataset

SCHEMA = Schema({"n": "number"})


def create_table(size, start=0):
    numbers = np.arange(start, start + size)
    return pa.table({"n": numbers, "label": [None if number % 5 == 0 else "ab"[number % 2] for number in numbers]})


def get_sampled_values(sample):
    return sample.encode_batch(SCHEMA).numbers[:, 0].astype(int)


def test_the_sample_has_the_smallest_keys_in_every_format(tmp_path):
    rows = create_table(30_000)
    pq.write_table(rows, tmp_path / "a.parquet", row_group_size=700)
    rows.to_pandas().assign(pad="x" * 300).to_csv(tmp_path / "a.csv", index=False)
    labelled = np.flatnonzero(np.arange(30_000) % 5)
    expected = np.sort(labelled[np.argsort(compute_keys(labelled))[:500]])
    for data in (rows, rows.to_pylist(), tmp_path / "a.parquet", tmp_path / "a.csv"):
        sample = open_dataset(data).draw_sample(500)
        assert (sample.usable_row_count, sample.missing_label_count, sample.classes) == (24_000, 6000, {"a", "b"})
        np.testing.assert_array_equal(get_sampled_values(sample), expected)


@pytest.mark.parametrize("period", [2, 3, 16, 256])
def test_the_sample_is_uniform_by_position_and_by_residue(period):
    size = 2**20
    rows = get_sampled_values(Dataset.from_memory(np.arange(size)[:, None], np.zeros(size, int)).draw_sample(20_000))
    for groups in (rows % period, rows * period // size):
        expected = 20_000 / period
        assert np.abs(np.bincount(groups, minlength=period) - expected).max() < 5 * expected**0.5


def test_a_small_input_is_sampled_completely():
    sample = Dataset.from_memory({"n": [0, 1, 2, 3]}, ["a", None, "b", "c"], [1, 1, 2, 0]).draw_sample(10)
    assert get_sampled_values(sample).tolist() == [0, 2]
    assert (sample.usable_row_count, sample.classes, sample.encode_batch(SCHEMA).weights.tolist()) == (
        2,
        {"a", "b"},
        [1, 2],
    )


def test_the_byte_limit_reduces_a_sample_of_long_documents(monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_BYTES", 200_000)
    rows = create_table(5000).append_column("text", [["word " * 200] * 5000])
    pq.write_table(rows, tmp_path / "a.parquet", row_group_size=100)
    sample = open_dataset(rows).draw_sample(4000)
    assert 150 < len(sample) <= 200
    np.testing.assert_array_equal(
        get_sampled_values(open_dataset(tmp_path / "a.parquet").draw_sample(4000)), get_sampled_values(sample)
    )


def test_samples_of_shards_join_in_proportion(tmp_path):
    for name, rows in {"a": create_table(2000), "b": create_table(1, 2000), "c": create_table(6000, 2001)}.items():
        pq.write_table(rows, tmp_path / f"{name}.parquet")
    shards = pickle.loads(pickle.dumps(open_dataset(tmp_path / "*.parquet").list_shards()))
    joined = Sample.join([pickle.loads(pickle.dumps(Dataset(shard).draw_sample(400))) for shard in shards], 400)
    assert (len(joined), joined.usable_row_count, joined.missing_label_count) == (400, 6400, 1601)
    assert 85 < (get_sampled_values(joined) < 2000).sum() < 115
    np.testing.assert_array_equal(joined.row_indices, get_sampled_values(joined))
    np.testing.assert_array_equal(joined.encode_batch(SCHEMA).row_indices, get_sampled_values(joined))


def test_shards_sample_different_row_indices(tmp_path):
    for index in range(40):
        pq.write_table(create_table(100, 100 * index), tmp_path / f"{index:02}.parquet")
    joined = Sample.join(
        [Dataset(shard).draw_sample(120) for shard in open_dataset(tmp_path / "*.parquet").list_shards()], 120
    )
    assert len(set(get_sampled_values(joined) % 100)) > 40


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([], None, "no rows"),
        ([None, ""], None, "blank"),
        (["a", "b"], [0, 0], "weight of zero"),
        ([f"u{index}" for index in range(50)], None, "looks like an ID"),
        (np.arange(300) % 100 / 7, None, "continuous quantity"),
        ([["a"], ["a", "b"]], None, r"index 1\): y has several labels"),
        ([1.0, np.inf], None, "inf"),
    ],
)
def test_an_unusable_target_is_rejected(y, weights, message):
    with pytest.raises(DataError, match=message):
        Dataset.from_memory(["text"] * len(y), y, weights).draw_sample(10)


@pytest.mark.parametrize("y", [list("abcdef"), np.arange(20_000) // 2, np.arange(100) % 10 / 2])
def test_small_classes_and_half_star_ratings_are_accepted(y):
    assert Dataset.from_memory(["text"] * len(y), y).draw_sample(100).classes == set(y)


def test_too_many_classes_are_rejected(monkeypatch):
    monkeypatch.setattr(labels, "MAX_CLASSES", 10)
    with pytest.raises(DataError, match="more than 10 different values"):
        Dataset.from_memory(["text"] * 110, np.arange(110) % 11).draw_sample(5)


@pytest.mark.parametrize(
    ("first", "second", "classes"),
    [
        ([1, 0], ["1", "0"], {1, 0}),
        (["1", "0"], [1, 0], {"1", "0"}),
        ([True, False], ["TRUE", "FALSE"], {True, False}),
        (["1", "0"], ["1.0", "0.0"], {"1", "0"}),
        (["1", "1.0"], ["01", "1.0"], {"1", "1.0", "01"}),
    ],
)
def test_labels_of_a_later_file_match_classes_after_normalization(tmp_path, first, second, classes):
    for name, values in {"a": first, "b": second}.items():
        pq.write_table(pa.table({"text": ["good", "bad"], "label": values}), tmp_path / f"{name}.parquet", 1)
    data = open_dataset(tmp_path / "*.parquet")
    for sample in (
        data.draw_sample(10),
        Sample.join([Dataset(shard).draw_sample(10) for shard in data.list_shards()], 10),
    ):
        assert sample.classes == classes
        assert len(set(sample.class_indices)) == len(classes)
    model = pusu.train(tmp_path / "*.parquet").model_
    assert (set(model.classes), model.total_weight) == (classes, 4)


def create_rare_class_table():
    numbers = np.arange(30_000)
    labels = np.where(numbers % 1000 == 7, "rare", np.where(numbers < 400, "early", "common"))
    return pa.table({"n": numbers, "label": labels})


def test_a_stratified_sample_has_each_class_up_to_its_quota_in_every_format(tmp_path):
    table = create_rare_class_table()
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=300)
    table.to_pandas().assign(pad="x" * 300).to_csv(tmp_path / "a.csv", index=False)
    keys, labels = compute_keys(np.arange(30_000)), table["label"].to_numpy()
    rows_by_key = np.argsort(keys)
    quotas = [rows_by_key[labels[rows_by_key] == label][: 1200 // (8 * 3)] for label in ("rare", "early")]
    expected = np.unique(np.concatenate([rows_by_key[:1200], *quotas]))
    for data in (table, tmp_path / "a.parquet", tmp_path / "a.csv"):
        sample = open_dataset(data).draw_sample(1200, stratified=True)
        assert sample.has_oversampled_classes
        np.testing.assert_array_equal(get_sampled_values(sample), expected)


def test_stratified_samples_of_shards_join_to_the_same_quotas(tmp_path):
    for index in range(6):
        pq.write_table(create_rare_class_table()[5000 * index : 5000 * (index + 1)], tmp_path / f"{index}.parquet")
    shards = open_dataset(tmp_path / "*.parquet").list_shards()
    joined = Sample.join([Dataset(shard).draw_sample(1200, stratified=True) for shard in shards], 1200)
    values = get_sampled_values(joined)
    assert ((values % 1000 == 7).sum(), ((values < 400) & (values != 7)).sum()) == (30, 50)


def test_a_rare_class_is_learned_and_the_estimate_is_reweighted():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400_000, 4)), np.arange(400_000) % 5000 == 0
    X[y] += 2
    model = pusu.NaiveBayes().fit(X, y)
    probabilities = model.predict_proba(X)[:, 1]
    assert y[np.argsort(-probabilities)[:80]].mean() > 0.5
    assert probabilities.sum() == pytest.approx(80, rel=0.5)
    assert model.estimate_.accuracy > 0.9997
