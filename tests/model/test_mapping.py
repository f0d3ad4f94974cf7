"""The layout that large models are stored in, exercised on small ones by lowering the thresholds."""

import mmap
import shutil
import sys
import threading

import numpy as np
import pytest
import reference
import safetensors.numpy
import xxhash

import pusu
from pusu.counts import sparse_counts
from pusu.errors import ModelError
from pusu.model import serialization
from pusu.text import vocabulary
from pusu.web.server.reloader import ModelReloader

pytestmark = pytest.mark.kernel
METHODS = ["auto", "textbook", "bernoulli"]


@pytest.fixture(autouse=True)
def map_every_model(monkeypatch):
    monkeypatch.setattr(vocabulary, "MIN_MAPPED_TERMS", 1)
    monkeypatch.setattr(sparse_counts, "MIN_MAPPED_ENTRIES", 1)
    monkeypatch.setattr(serialization, "_MIN_MAPPED_BYTES", 1)


def generate_rows(seed, row_count=600):
    """Terms that occur in every number of the 20 classes, and words of every length."""
    rng = np.random.default_rng(seed)
    words = [f"{'long' * (rank % 5)}w{rank}" for rank in range(3000)]
    rows = [
        {"text": " ".join(words[rank % 3000] for rank in rng.zipf(1.3, 9)), "shop": f"s{rng.zipf(1.5) % 50}"}
        for _ in range(row_count)
    ]
    return rows, rng.integers(20, size=row_count)


def fit_and_save(path, method="auto", seed=0):
    model = pusu.NaiveBayes(method, ngrams=3, kinds={"text": "text", "shop": "category"}).fit(*generate_rows(seed))
    model.save(path)
    return model


def get_buffer(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return array and array.obj


@pytest.mark.parametrize("method", METHODS)
def test_a_mapped_model_predicts_learns_and_forgets_as_the_original(method, tmp_path):
    expected = fit_and_save(path := tmp_path / "m.pusu", method)
    actual, content, (X, y) = pusu.load(path), path.read_bytes(), generate_rows(1)
    [feature] = [feature for feature in actual.model_.features if "text" in feature.type_name]
    for array in (*feature.counts.storage, *feature.encoder.vocabulary.table[:3]):
        assert isinstance(get_buffer(array), mmap.mmap)
    assert serialization.serialize_model(actual.model_) == content
    for update in (lambda m: m, lambda m: m.partial_fit(X, y), lambda m: m.forget(*generate_rows(0))):
        reference.assert_close(update(actual).predict_proba(X), update(expected).predict_proba(X), 1e-4)
    assert path.read_bytes() == content


def test_the_stored_hash_table_is_pinned_because_saved_models_depend_on_it():
    model = pusu.NaiveBayes("textbook", ngrams=2).fit(["one considerably longer text", "另一个"], [0, 1])
    slots = safetensors.numpy.load(serialization.serialize_model(model.model_))["0.slots"]
    assert xxhash.xxh3_64_hexdigest(slots) == "518ac5781e770042"


def test_a_damaged_mapped_file_is_refused(tmp_path):
    fit_and_save(path := tmp_path / "m.pusu")
    content = path.read_bytes()
    for damaged in (content[:-9], content[:5000] + bytes([content[5000] ^ 1]) + content[5001:]):
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match="checksum"):
            pusu.load(path)


@pytest.mark.parametrize("name", ["slots", "keys", "long_words", "headers", "classes", "counts"])
def test_invalid_arrays_with_a_valid_checksum_are_refused_or_stay_in_bounds(name, tmp_path):
    fit_and_save(path := tmp_path / "m.pusu", "textbook")
    arrays, rng, refusal_count = safetensors.numpy.load_file(path), np.random.default_rng(0), 0
    X, y = generate_rows(0, 50)
    for value in [-1, -(2**31), 2**31 - 1, 2**58, -(2**62), 2**59 + 2**40, 0] * 4:
        array = arrays[f"0.{name}"].copy()
        array[rng.choice(np.flatnonzero(array), 8)] = np.int64(value).astype(array.dtype)
        data = safetensors.numpy.save(arrays | {f"0.{name}": array}, {"pusu": f"2:{'0' * 32}"})
        path.write_bytes(data.replace(b"0" * 32, xxhash.xxh3_128_hexdigest(data).encode(), 1))
        try:
            model = pusu.load(path)
        except ModelError:
            refusal_count += 1
        else:
            assert np.isfinite(model.partial_fit(X[:1], y[:1]).predict_proba(X)).all()
    assert refusal_count >= 8


def test_a_mapped_model_outlives_the_replacement_of_its_file(tmp_path):
    expected, X = fit_and_save(path := tmp_path / "m.pusu"), generate_rows(2)[0]
    actual = pusu.load(path)
    fit_and_save(path, seed=1)
    reference.assert_close(actual.predict_proba(X), expected.predict_proba(X))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the server does not map its model")
def test_the_server_stops_using_its_mapped_file_before_a_copy_overwrites_it(tmp_path):
    old, new = fit_and_save(path := tmp_path / "m.pusu"), fit_and_save(tmp_path / "new.pusu", seed=1)
    reloader, row = ModelReloader(path), generate_rows(2)[0][0]
    writer = threading.Thread(target=shutil.copyfile, args=[tmp_path / "new.pusu", path])
    writer.start()
    writer.join(0.2)
    assert writer.is_alive()
    assert reloader.service.model.predict_one(row) == pytest.approx(old.predict_one(row))
    reloader.reload_if_changed()
    writer.join(10)
    assert not writer.is_alive()
    assert reloader.service.model.predict_one(row) == pytest.approx(old.predict_one(row))
    reloader.reload_if_changed()
    assert reloader.service.model.predict_one(row) == pytest.approx(new.predict_one(row))
