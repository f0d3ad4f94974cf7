import numpy as np
import pytest

from pusu.data.batch import FeatureBatch

VECTORS = np.arange(8.0).reshape(4, 2)
BATCH = FeatureBatch(4, arrays={"x": VECTORS}, row_indices=np.array([10, 11, 13, 17]))


@pytest.mark.parametrize("index", [slice(1, 3), np.array([3, 0])])
def test_take_and_join_keep_arrays_and_row_indices_aligned(index):
    joined = FeatureBatch.join([BATCH.take(index), BATCH])
    np.testing.assert_array_equal(joined.arrays["x"], np.concatenate([VECTORS[index], VECTORS]))
    assert joined.row_indices.tolist() == [*BATCH.row_indices[index], 10, 11, 13, 17]


def test_joined_rows_have_no_row_indices_unless_every_part_does():
    assert FeatureBatch.join([BATCH, FeatureBatch(4, arrays={"x": VECTORS})]).row_indices is None
