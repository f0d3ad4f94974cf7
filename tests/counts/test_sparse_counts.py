import numpy as np
import pytest

from pusu.counts.sparse_counts import CountEntries, SparseCounts
from pusu.data.batch import CsrMatrix

pytestmark = pytest.mark.kernel


def generate_counts(seed, id_count=80):
    """SparseCounts whose class count grew during counting, and the same counts as a dense matrix."""
    rng, sparse, dense = np.random.default_rng(seed), SparseCounts(), np.zeros((id_count, 300))
    for classes in (1, 2, 3, 9, 10, 70, 300):
        rows = [np.unique(rng.zipf(1.3, rng.integers(8)) % id_count).astype(np.int32) for _ in range(3 * classes)]
        labels, weights = rng.integers(classes, size=len(rows), dtype=np.int32), rng.integers(1, 9, len(rows)) / 4
        offsets, ids = np.cumsum([0, *map(len, rows)]), np.concatenate(rows)
        sparse.count_rows(CsrMatrix(offsets, ids, np.full(len(ids), 2.0), id_count), labels, weights, classes)
        for row, label, weight in zip(rows, labels, weights, strict=True):
            dense[row, label] += 2 * weight
    return sparse, dense


@pytest.mark.parametrize("seed", range(10))
def test_counts_match_a_dense_matrix(seed):
    sparse, dense = generate_counts(seed)
    ids, labels = (grid.ravel().astype(np.int32) for grid in np.indices(dense.shape))
    class_counts, totals = sparse.get_counts(ids, labels)
    assert np.array_equal(sparse.to_dense(np.arange(len(dense)), 300), dense)
    assert np.array_equal(class_counts, dense.ravel())
    assert np.array_equal(totals, dense.sum(1)[ids])
    assert np.array_equal(sparse.totals, dense.sum(0))
    assert np.array_equal(sparse.list_entries(), [*dense.nonzero(), dense[dense > 0]])


@pytest.mark.parametrize("seed", range(3))
def test_counts_add_subtract_and_survive_saving(seed):
    (sparse, dense), (other, other_dense) = generate_counts(seed), generate_counts(seed + 10)
    ids = np.arange(len(dense))
    sparse.add_entries(other.list_entries(), len(ids), 300)
    assert np.array_equal(sparse.to_dense(ids, 300), dense + other_dense)
    assert sparse.subtract_entries(other.list_entries(), len(ids), 300) is None
    loaded = SparseCounts.from_arrays(sparse.to_arrays(ids[::-1]), ids[::-1].astype(np.int32), 300)
    assert np.array_equal(loaded.to_dense(ids, 300), dense)


def test_counts_survive_the_switch_to_dense_segments():
    rng, sparse = np.random.default_rng(0), SparseCounts()
    ids, labels = rng.integers(50, size=(2, 40, 100), dtype=np.int32)
    for batch, classes in zip(ids, labels, strict=True):
        sparse.count_rows(CsrMatrix(np.arange(101), batch, np.ones(100), 50), classes, np.ones(100), 50)
    assert np.array_equal(
        sparse.to_dense(np.arange(50), 50).ravel(), np.bincount((50 * ids + labels).ravel(), None, 2500)
    )


def test_underflow_returns_the_id_and_changes_nothing():
    sparse, dense = generate_counts(0)
    entries = sparse.list_entries()
    last = np.arange(len(entries.ids)) == len(entries.ids) - 1
    assert (
        sparse.subtract_entries(CountEntries(entries.ids, entries.classes, entries.counts + last), len(dense), 300)
        == entries.ids[-1]
    )
    assert np.array_equal(sparse.to_dense(np.arange(len(dense)), 300), dense)


@pytest.mark.parametrize("seed", range(3))
def test_summed_ids_match_a_dense_matrix_and_accept_more_counts(seed):
    (sparse, dense), (other, other_dense) = generate_counts(seed), generate_counts(seed + 10)
    targets, sources = np.random.default_rng(seed).integers(len(dense), size=(2, 150))
    expected, ids = np.zeros_like(dense), np.arange(len(dense))
    np.add.at(expected, targets, dense[sources])
    summed = sparse.sum_ids(targets, sources, len(dense))
    assert np.array_equal(summed.to_dense(ids, 300), expected)
    assert np.array_equal(summed.totals, expected.sum(0))
    summed.add_entries(other.list_entries(), len(ids), 300)
    assert np.array_equal(summed.to_dense(ids, 300), expected + other_dense)


def test_a_segment_that_was_outgrown_is_reused():
    sparse, id_count, class_count = SparseCounts(), 1000, 64
    ids, classes = np.indices((id_count, class_count), np.int32).reshape(2, -1)
    sparse.add_entries(CountEntries(ids, classes, np.ones(len(ids))), id_count, 10_000)
    assert np.count_nonzero(sparse.storage.classes) < 1.1 * id_count * class_count
