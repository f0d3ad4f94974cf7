"""Small updates, which read and change only the cells of their rows."""

import copy

import numpy as np
import pandas as pd
import pytest
from reference import assert_close

from pusu import NaiveBayes
from pusu.data.dataset import Dataset
from pusu.errors import DataError
from pusu.features.table import counts, feature, smoothing

pytestmark = pytest.mark.kernel


def generate_rows(row_count):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=row_count)
    numbers = rng.normal(size=(row_count, 6)) + rng.normal(size=(row_count, 1)) + np.eye(6)[y]
    numbers[::7, 2] = np.nan
    colors = np.array(list("rgby"))[np.where(rng.random(row_count) < 0.5, y, rng.integers(4, size=row_count))]
    return pd.DataFrame(numbers, columns=list("abcdef")).assign(color=colors), y


X, Y = generate_rows(600)


@pytest.fixture
def model():
    return NaiveBayes().fit(X[:590], Y[:590])


def test_smoothing_some_cells_equals_smoothing_all(model):
    table = model.model_.features[0]
    cells = np.arange(0, len(table.cell_counts), 3, dtype=np.int32)
    expected = smoothing.smooth_counts(table.grid, table.cell_counts, 590)[cells]
    assert_close(smoothing.smooth_cells(table.grid, table.cell_counts, 590, cells), expected)


def test_views_of_a_few_rows_equal_their_views_in_a_large_batch(model):
    table, class_counts = model.model_.features[0], model.model_.class_counts
    batch = next(Dataset.from_memory(X[:590], Y[:590]).iterate_tasks(model.model_.schema)).encode_batch()
    classes = Y[:590].astype(np.int32)
    expected = table.compute_views(batch, classes, np.ones(590), class_counts)[:, :9]
    assert table.is_sparse_batch(9)
    assert_close(table.compute_views(batch.take(slice(0, 9)), classes[:9], np.ones(9), class_counts), expected, 1e-5)


@pytest.mark.parametrize("method", ["partial_fit", "forget"])
def test_updating_and_predicting_one_row_neither_copies_nor_derives_the_table(model, method, monkeypatch):
    rows, cell_counts = (
        slice(590, 591) if method == "partial_fit" else slice(0, 1),
        model.model_.features[0].cell_counts,
    )
    with monkeypatch.context() as patch:
        patch.delattr(counts, "smooth_counts")
        probabilities = getattr(model, method)(X[rows], Y[rows]).predict_one(X.iloc[595].to_dict())
    assert model.model_.features[0].cell_counts is cell_counts
    assert_close(list(probabilities.values()), model.predict_proba(X)[595])


def test_forgetting_in_place_equals_forgetting_in_a_copy(model, monkeypatch):
    rows = X[590:593].assign(color=["r", "violet", None])
    expected = copy.deepcopy(model.partial_fit(rows, Y[590:593]))
    table = model.forget(rows, Y[590:593]).model_.features[0]
    assert table.is_updated
    assert dict(table.iterate_categories(100)) == {"color": list("bgry")}
    monkeypatch.setattr(feature.TableFeature, "can_subtract", lambda *_: False)
    expected_arrays = expected.forget(rows, Y[590:593]).model_.features[0].export_state().arrays
    for name, array in table.export_state().arrays.items():
        assert_close(array, expected_arrays[name])


@pytest.mark.parametrize("change", [{"color": "violet"}, {"a": 1e6}])
def test_forgetting_a_row_with_an_unseen_value_changes_nothing(model, change):
    model.model_.fingerprints, expected = None, model.predict_proba(X)
    with pytest.raises(DataError, match="never learned"):
        model.forget(X[:1].assign(**change), Y[:1])
    model.model_.invalidate_cache()
    assert_close(model.predict_proba(X), expected)
