"""Count matrices, validated so that kernels can use their indices without bounds checks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pusu.data.batch import CsrMatrix
from pusu.data.cells import CellError
from pusu.errors import DataError
from pusu.messages import Message


def _create_damage_error(cause: object) -> DataError:
    return DataError(t"The sparse matrix is damaged: {cause}.\nBuild it again from its entries.")


@dataclass(slots=True)
class UncheckedCsrMatrix:
    """Rows of a SciPy matrix. `offsets` has been validated, but `ids` and `values` have not."""

    offsets: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    width: int

    @classmethod
    def from_scipy(cls, matrix: Any) -> UncheckedCsrMatrix:
        if matrix.shape[1] >= 2**31:
            raise DataError(t"The sparse matrix has {matrix.shape[1]:,} columns; the limit is {2**31 - 1:,}.")
        # The matrix is rebuilt to validate it, since SciPy's conversions have no bounds checks either.
        try:
            if matrix.format == "coo":
                matrix = type(matrix)((matrix.data, matrix.coords), shape=matrix.shape)
            elif matrix.format in ("csc", "bsr"):
                matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
                matrix.check_format(full_check=True)
            matrix = matrix.tocsr()
        except ValueError as error:
            raise _create_damage_error(error) from None
        offsets = matrix.indptr.astype(np.int64, copy=False)
        if (
            offsets.shape != (matrix.shape[0] + 1,)
            or offsets[0] != 0
            or offsets[-1] > min(len(matrix.indices), len(matrix.data))
            or (offsets[1:] < offsets[:-1]).any()
        ):
            raise _create_damage_error(Message("its row offsets do not fit its entries"))
        return cls(offsets, matrix.indices[: offsets[-1]], matrix.data[: offsets[-1]], matrix.shape[1])

    @classmethod
    def join(cls, parts: list[UncheckedCsrMatrix]) -> UncheckedCsrMatrix:
        offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]))
        ids, values = np.concatenate([part.ids for part in parts]), np.concatenate([part.values for part in parts])
        return cls(offsets, ids, values, parts[0].width)

    def __getitem__(self, index: np.ndarray | slice) -> UncheckedCsrMatrix:
        if not isinstance(index, slice):
            return UncheckedCsrMatrix(*CsrMatrix(self.offsets, self.ids, self.values, self.width).take(index))
        offsets = self.offsets[index.start : index.stop + 1]
        selection = slice(offsets[0], offsets[-1])
        return UncheckedCsrMatrix(offsets - offsets[0], self.ids[selection], self.values[selection], self.width)

    def validate_indices(self) -> CsrMatrix:
        """Check that `ids` are in range, and sum duplicates within a row. `values` are not checked."""
        ids = self.ids
        if len(ids) and (ids.min() < 0 or ids.max() >= self.width):
            raise _create_damage_error(Message(t"it has an entry outside its {self.width:,} columns"))
        ids, values = np.ascontiguousarray(ids, np.int32), np.ascontiguousarray(self.values, np.float64)
        is_increasing = np.ones(len(ids) + 1, bool)
        np.greater(ids[1:], ids[:-1], out=is_increasing[1:-1])
        is_increasing[self.offsets] = True
        entries = CsrMatrix(self.offsets, ids, values, self.width)
        return entries if is_increasing.all() else _sum_duplicates(entries)

    def to_dense(self) -> np.ndarray:
        offsets, ids, values, width = self.validate_indices()
        matrix = np.zeros((len(offsets) - 1, width))
        matrix[np.repeat(np.arange(len(matrix)), np.diff(offsets)), ids] = values
        return matrix


def _sum_duplicates(entries: CsrMatrix) -> CsrMatrix:
    offsets, ids, values, width = entries
    starts = np.arange(len(offsets)) * width
    keys = np.repeat(starts[:-1].astype(np.int32 if starts[-1] < 2**31 else np.int64), np.diff(offsets)) + ids
    sorted_keys = np.sort(keys)
    if (sorted_keys[1:] != sorted_keys[:-1]).all():
        return entries
    keys, key_indices = np.unique(keys, return_inverse=True)
    offsets = np.searchsorted(keys, starts).astype(np.int64)
    return CsrMatrix(offsets, (keys % width).astype(np.int32), np.bincount(key_indices, values), width)


def read_counts(matrix: np.ndarray | UncheckedCsrMatrix, allow_negative: bool = False) -> CsrMatrix:
    if isinstance(matrix, UncheckedCsrMatrix):
        offsets, ids, values, width = matrix.validate_indices()
    else:
        row_count, width = matrix.shape
        selection = np.flatnonzero(matrix != 0)
        offsets = np.searchsorted(selection, np.arange(row_count + 1) * width).astype(np.int64)
        ids = (selection - np.repeat(np.arange(row_count) * width, np.diff(offsets))).astype(np.int32)
        values = matrix.ravel()[selection].astype(np.float64, copy=False)
    if len(values) and not (values.min() > 0 and values.max() < np.inf):
        if allow_negative:
            values = np.where(values > -np.inf, np.maximum(values, 0), values)
        is_valid = (values >= 0) & (values < np.inf)
        if not is_valid.all():
            entry = int(np.argmin(is_valid))
            value = values[entry]
            raise CellError(
                t"has {'NaN' if np.isnan(value) else format(value, 'g')} at column index {ids[entry]}",
                "Negative values in data cannot be counts, nor can NaN or infinity. Fix the cell, "
                "or use a model for numbers.",
                int(np.searchsorted(offsets, entry, "right")) - 1,
            )
        nonzero = np.flatnonzero(values)
        offsets, ids, values = np.searchsorted(nonzero, offsets).astype(np.int64), ids[nonzero], values[nonzero]
    return CsrMatrix(offsets, ids, values, width)
