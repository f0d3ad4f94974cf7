import copy
import json
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import reference
import safetensors.numpy
import xxhash
from reference import KINDS, METHODS, assert_close
from scipy.sparse import csr_array

import pusu
from pusu import NaiveBayes, PusuError
from pusu.data.dataset import Dataset
from pusu.model import serialization
from pusu.training import incremental

ROWS, LABELS = reference.generate_mixed_rows(0, 90)
INPUTS = {
    "table": ROWS,
    "text": [row["note"] or "" for row in ROWS],
    "counts": csr_array(np.random.default_rng(0).poisson(0.5, (90, 8))),
}
EDGE_VALUES = [None, True, -1, 0, 1, 2, 3, 2**31, 2**70, 0.5, -1e300, 1e300, "", "text", "auto", "note", [], [0], {}]
EDGE_NUMBERS = [0, 1, 2, -1, 255, 2**30, 2**31 - 1, 2**62, 1e-320, 1e99, 1e299, np.nan, np.inf]


@cache
def serialize_estimator(method, form="table"):
    model = NaiveBayes(method, ngrams=3, kinds=KINDS if form == "table" else None).fit(INPUTS[form], LABELS)
    return serialization.serialize_model(model.model_)


def create_checksummed_file(arrays, version=serialization.FORMAT_VERSION):
    """A file of these arrays whose checksum is right."""
    data = safetensors.numpy.save(arrays, {"pusu": f"{version}:{'0' * 32}"})
    return data.replace(b"0" * 32, xxhash.xxh3_128(data).hexdigest().encode(), 1)


def iterate_json_locations(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iterate_json_locations(value[key])


def mutate_file(data, rng):
    arrays = safetensors.numpy.load(data)
    name = "header" if rng.random() < 0.4 else rng.choice(sorted(arrays))
    array, mutation = arrays[name].copy(), rng.randrange(8)
    if name == "header":
        header = json.loads(array.tobytes())
        (container, key), (other, other_key) = rng.choices(list(iterate_json_locations(header)), k=2)
        container[key] = copy.deepcopy(other[other_key] if mutation < 2 else rng.choice(EDGE_VALUES))
        if mutation == 2:
            del container[key]
        array = np.frombuffer(json.dumps(header).encode(), np.uint8)
    elif mutation == 0 or not array.size:
        array = rng.choice([array[:-1], array[None], np.concatenate([array, array]), array.astype(bool)])
    elif mutation == 1:
        array = array[::-1]
    else:
        value = rng.choice(EDGE_NUMBERS)
        array = array.astype(float if isinstance(value, float) or array.dtype.kind == "f" else np.int64)
        array.flat[slice(None) if mutation == 2 else rng.randrange(array.size)] = value
    return create_checksummed_file(arrays | {name: np.ascontiguousarray(array)})


def is_usable(path, X):
    """Whether the file loads. If it does, it must give probabilities; anything else must be a PusuError."""
    try:
        model = pusu.load(path)
    except PusuError:
        return False
    try:
        assert_close(model.predict_proba(X[:20]).sum(1), 1)
        assert_close(sum(model.predict_one(X[0]).values()), 1)
        pusu.merge([model, model]).partial_fit(X[:30], LABELS[:30]).forget(X[:30], LABELS[:30]).save(path)
    except PusuError:
        pass
    return True


@pytest.mark.parametrize("form", INPUTS)
@pytest.mark.parametrize("method", METHODS)
def test_a_loaded_model_predicts_and_saves_as_the_original(method, form, tmp_path):
    X = INPUTS[form]
    model = NaiveBayes(method, prior="laplace").fit(X, LABELS, reference.generate_weights(0, 90))
    model.save(tmp_path / "model.pusu")
    loaded = pusu.load(tmp_path / "model.pusu")
    assert_close(loaded.predict_proba(X), model.predict_proba(X), 1e-12)
    assert (loaded.get_params(), loaded.kinds_, loaded.estimate_) == (model.get_params(), model.kinds_, model.estimate_)
    assert serialization.serialize_model(loaded.model_) == (tmp_path / "model.pusu").read_bytes()


def test_a_cut_or_a_flipped_byte_is_refused():
    data, rng = serialize_estimator("auto"), random.Random(0)
    for offset in [*range(120), *rng.sample(range(len(data)), 200), len(data) - 1]:
        for damaged in (
            data[:offset],
            data[:offset] + bytes([data[offset] ^ 1 << rng.randrange(8)]) + data[offset + 1 :],
        ):
            with pytest.raises(PusuError, match=r"damaged|newer"):
                serialization.deserialize_model(damaged)


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(PusuError, match="Upgrade"):
        serialization.deserialize_model(
            create_checksummed_file(
                safetensors.numpy.load(serialize_estimator("auto")), serialization.FORMAT_VERSION + 1
            )
        )


@pytest.mark.parametrize("name", ["missing.pusu", "data.csv", "."])
def test_what_is_not_a_model_is_refused(name, tmp_path):
    (tmp_path / "data.csv").write_text("text,label\n")
    with pytest.raises(PusuError, match="pusu train"):
        pusu.load(tmp_path / name)


@pytest.mark.kernel
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("form", INPUTS)
@pytest.mark.parametrize("method", ["auto", "bernoulli"])
def test_invalid_content_under_a_valid_checksum_is_refused_or_harmless(method, form, tmp_path):
    path, outcomes = tmp_path / "model.pusu", set()
    for seed in range(80):
        path.write_bytes(mutate_file(serialize_estimator(method, form), random.Random(seed)))
        outcomes.add(is_usable(path, INPUTS[form]))
    assert outcomes == {False, True}


@pytest.mark.parametrize("name", ["0.counts", "blend.weights", "blend.offsets", "blend.information"])
def test_numbers_too_large_to_learn_on_are_refused(name):
    arrays = safetensors.numpy.load(serialize_estimator("auto"))
    with pytest.raises(PusuError, match="damaged"):
        serialization.deserialize_model(create_checksummed_file(arrays | {name: np.full(arrays[name].shape, 1e18)}))


@pytest.mark.parametrize("form", INPUTS)
def test_an_empty_array_of_huge_length_is_refused(form):
    arrays = safetensors.numpy.load(serialize_estimator("textbook", form))
    for name in arrays:
        with pytest.raises(PusuError, match="damaged"):
            serialization.deserialize_model(create_checksummed_file(arrays | {name: np.zeros((2**40, 0), np.uint8)}))


def test_categories_that_would_be_read_alike_are_refused():
    model = NaiveBayes("textbook", kinds={"plan": "category"}).fit({"plan": ["a", "b"]}, [0, 1])
    arrays = safetensors.numpy.load(serialization.serialize_model(model.model_))
    with pytest.raises(PusuError, match="categories"):
        serialization.deserialize_model(create_checksummed_file(arrays | {"0.letters": arrays["0.letters"] | 128}))


def test_class_counts_too_small_for_the_other_counts_are_refused():
    arrays = safetensors.numpy.load(serialize_estimator("auto", "text"))
    with pytest.raises(PusuError, match="damaged"):
        serialization.deserialize_model(create_checksummed_file(arrays | {"class_counts": np.full(3, 1e-320)}))


def test_updates_at_the_same_time_all_count_and_a_failed_one_does_not(tmp_path):
    path = tmp_path / "model.pusu"
    path.write_bytes(serialize_estimator("auto", "text"))

    def learn_word(i):
        with serialization.update_model_file(path) as model:
            incremental.learn_rows(model, Dataset.from_memory([f"word{i}"], [f"new {i}"]))
            if i == 8:
                raise KeyboardInterrupt

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(learn_word, range(8)))
    with pytest.raises(KeyboardInterrupt):
        learn_word(8)
    assert serialization.load_model(path).class_counts.tolist() == [30] * 3 + [1] * 8
