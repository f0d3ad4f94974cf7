import numpy as np
import pytest

from pusu.errors import ModelError
from pusu.model.records import MAX_RECORDS, ScoreRecords, pool_records


def create_records(size, confidence, **statistics):
    class_indices = np.arange(size, dtype=np.int32) % 3
    statistics = {name: np.full(size, value, np.float32) for name, value in statistics.items()}
    return ScoreRecords(np.ones(size), class_indices, class_indices, np.full(size, confidence, np.float32), statistics)


def test_pooling_bounds_the_size_and_keeps_the_weighted_mean():
    pooled = pool_records([(create_records(MAX_RECORDS, 0.5), 0.25), (None, 1), (create_records(2048, 1.0), 1)])
    assert len(pooled.weights) <= MAX_RECORDS
    assert pooled.weights.sum() == pytest.approx(4096)
    assert np.average(pooled.confidences, weights=pooled.weights) == pytest.approx(0.75, abs=1e-3)


def test_a_statistic_that_one_part_lacks_is_nan_there():
    pooled = pool_records([(create_records(2, 1, a=3), 1), (create_records(1, 1), 1), (create_records(5, 1), 0)])
    np.testing.assert_array_equal(pooled.statistics["a"], [3, 3, np.nan])


def test_the_records_of_a_removed_class_are_dropped():
    assert create_records(6, 1).map_classes(np.array([1, -1, 0])).class_indices.tolist() == [1, 0, 1, 0]
    assert create_records(6, 1).map_classes(np.full(3, -1)) is None


@pytest.mark.parametrize("name", ["weights", "classes", "predicted", "confidences", "statistic0"])
def test_arrays_of_different_lengths_are_rejected(name):
    state = create_records(6, 1, a=3).export_state()
    assert ScoreRecords.import_state(state, 3).statistics["a"].tolist() == [3] * 6
    state.arrays[name] = state.arrays[name][1:]
    with pytest.raises(ModelError):
        ScoreRecords.import_state(state, 3)
