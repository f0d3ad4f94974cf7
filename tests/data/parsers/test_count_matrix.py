import numpy as np
import pytest
import scipy.sparse as sp

from pusu.data import dataset
from pusu.data.batch import FeatureBatch
from pusu.data.dataset import Dataset
from pusu.data.inference import infer_schema
from pusu.data.schema import Schema
from pusu.errors import DataError

DENSE = np.random.default_rng(0).poisson(0.4, (60, 8))
SCHEMA = Schema.for_count_matrix(8)


def encode_matrix(X):
    counts = FeatureBatch.join([task.encode_batch() for task in Dataset.from_memory(X).iterate_tasks(SCHEMA)]).counts
    assert [array.dtype for array in counts[:3]] == [np.int64, np.int32, np.float64]
    return sp.csr_array((counts.values, counts.ids, counts.offsets), (len(counts.offsets) - 1, counts.width))


@pytest.mark.parametrize(
    "create",
    [
        sp.csr_matrix,
        sp.csc_array,
        sp.coo_array,
        sp.lil_array,
        sp.dok_array,
        sp.bsr_array,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda X: X.astype(object),
    ],
)
def test_every_format_gives_the_same_counts(create, monkeypatch):
    monkeypatch.setattr(dataset, "TASK_NUMBER_BYTES", 300)
    X = create(DENSE)
    np.testing.assert_array_equal(encode_matrix(X).toarray(), DENSE)
    assert infer_schema(Dataset.from_memory(X, np.arange(60) % 2).draw_sample(10), default="counts") == SCHEMA


def test_duplicates_are_summed_and_zeros_dropped_without_modifying_the_input():
    X = sp.csr_array(([1.0, 2, 4, 0, 5], [3, 1, 3, 2, 3], [0, 3, 3, 5]), (3, 8))
    counts = encode_matrix(X)
    assert (counts.indptr.tolist(), counts.indices.tolist()) == ([0, 2, 2, 3], [1, 3, 3])
    assert counts.data.tolist() == [2, 5, 5]
    assert X.indices.tolist() == [3, 1, 3, 2, 3]


@pytest.mark.parametrize("create", [sp.csr_array, np.array])
@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_a_negative_or_non_finite_count_is_located(create, value):
    X = DENSE.astype(float)
    X[41, 5] = value
    with pytest.raises(DataError, match=r"index 41\).* at column index 5"):
        encode_matrix(create(X))


@pytest.mark.parametrize(
    ("create", "attribute", "value"),
    [
        (sp.csr_array, "indices", 8),
        (sp.csr_array, "indices", -1),
        (sp.csr_array, "indptr", 10**6),
        (sp.csc_array, "indices", 10**6),
        (sp.coo_array, "row", 10**6),
    ],
)
def test_a_corrupt_matrix_is_rejected(create, attribute, value):
    X = create(DENSE)
    getattr(X, attribute)[3] = value
    with pytest.raises(DataError, match="damaged"):
        encode_matrix(X)


def test_a_different_width_is_rejected():
    with pytest.raises(DataError, match="X has 7 features, but pusu is expecting 8"):
        encode_matrix(sp.csr_array(DENSE[:, :7]))


def test_named_counts_match_by_name():
    schema = infer_schema(Dataset.from_memory({"a": [1, 0], "b": [0, 2]}, [0, 1]).draw_sample(9), default="counts")
    counts = schema.encode_row({"b": 5, "other": 1, "a": 0}).counts
    assert (counts.ids.tolist(), counts.values.tolist()) == ([1], [5])
