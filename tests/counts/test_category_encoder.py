"""High-cardinality categories, whose values are read and encoded as bytes."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import pusu
from pusu.data.batch import MAX_UNPACKED_VALUES
from pusu.model.serialization import deserialize_model, serialize_model
from pusu.native import arrays

pytestmark = pytest.mark.kernel
KINDS = {"shop": "category", "other": "category"}
METHODS = ["textbook", "auto"]


def generate_table(rows, seed=0):
    rng = np.random.default_rng(seed)
    templates = ["s{}", "a rather longer name {}", "商店{}", "café {}", " s{} ", "{}.0"]
    codes = rng.integers(MAX_UNPACKED_VALUES, size=(2, rows)).tolist()
    X = {
        name: [rng.choice(templates).format(code) for code in column_codes]
        for name, column_codes in zip(KINDS, codes, strict=True)
    }
    X["shop"][::50] = [None] * len(X["shop"][::50])
    return pa.table(X), np.where(rng.random(rows) < 0.8, np.array(codes[0]) % 3, 0)


def test_scores_match_the_smoothed_counts():
    (X, y), (new, _) = generate_table(3000), generate_table(1000, 1)
    model = pusu.NaiveBayes("textbook", kinds=KINDS).fit(X, y)
    expected = np.tile(np.log(np.bincount(y) / len(y)), (len(new), 1))
    for name in KINDS:
        cells, new_cells = ([v and v.strip().removesuffix(".0") for v in table[name].to_pylist()] for table in (X, new))
        counts, known = Counter(zip(cells, y.tolist(), strict=True)), set(cells) - {None}
        totals = np.bincount(y[[cell is not None for cell in cells]]) + len(known)
        for row, value in enumerate(new_cells):
            if value in known:
                expected[row] += np.log([counts[value, label] + 1 for label in range(3)] / totals)
    assert model.predict_joint_log_proba(new) == pytest.approx(expected)


@pytest.mark.parametrize("method", METHODS)
def test_single_row_prediction_matches_batch_prediction(method):
    model, (new, _) = pusu.NaiveBayes(method, kinds=KINDS).fit(*generate_table(3000)), generate_table(1000, 1)
    single_row_results = [list(model.predict_one(row).values()) for row in new.to_pylist()]
    assert model.predict_proba(new) == pytest.approx(np.array(single_row_results))


@pytest.mark.parametrize("method", METHODS)
def test_forgotten_values_are_removed_from_the_model_file(method):
    model = pusu.NaiveBayes(method, kinds=KINDS).fit(*generate_table(3000))
    extra_rows = (
        {name: [f"secret {index}" for index in range(2 * MAX_UNPACKED_VALUES)] for name in KINDS},
        [0, 1] * MAX_UNPACKED_VALUES,
    )
    before = model.conditionals("shop", 10_000).to_json()
    assert b"secret" in serialize_model(model.partial_fit(*extra_rows).model_)
    assert b"secret" not in serialize_model(model.forget(*extra_rows).model_)
    assert model.conditionals("shop", 10_000).to_json() == before


@pytest.mark.parametrize("method", METHODS)
def test_a_model_file_does_not_depend_on_the_chunk_size(method, monkeypatch):
    X, y = generate_table(3000)
    X = X.append_column("text", X["other"])
    model = pusu.NaiveBayes(method, ngrams=3, kinds=KINDS | {"text": "text"}).fit(X, y).model_
    expected = serialize_model(model)
    monkeypatch.setattr(arrays, "CHUNK_SIZE", 37)
    assert serialize_model(model) == expected
    assert serialize_model(deserialize_model(expected)) == expected
