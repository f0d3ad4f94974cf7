"""Vector cells: lists of numbers, typed or written as "[0.1, 0.2]"."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from pusu.data.cells import CellError, Cells, convert_to_list, fill_nulls, get_validity_mask, normalize_cells
from pusu.data.parsers.category import convert_to_text
from pusu.data.parsers.number import MISSING_NUMBERS
from pusu.data.parsers.text import is_list
from pusu.formatting import quote_value
from pusu.messages import Message

_LIST_ARRAYS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
_SEPARATOR = re.compile(r"\s*,\s*|\s+")


def read_vector(cell: Any) -> np.ndarray | None:
    """One cell as float32, of any length and with any values; None if it is missing."""
    elements = cell
    if not is_list(cell):
        text = convert_to_text(cell).strip()
        if text.lower() in MISSING_NUMBERS:
            return None
        elements = _SEPARATOR.split(text.removeprefix("[").removesuffix("]").strip())
    try:
        with np.errstate(over="ignore"):
            vector = np.asarray(elements, np.float32)
        if vector.ndim == 1:
            return vector
    except TypeError, ValueError, OverflowError:
        pass
    raise CellError(
        t"holds vectors, but this cell is {quote_value(cell)}", "Give a list of numbers, or leave it blank."
    )


def read_vectors(cells: Cells, width: int) -> np.ndarray:
    """Rows × `width`, as float32. A missing cell is a row of NaN."""
    cells = normalize_cells(cells)
    vectors = np.full((len(cells), width), np.nan, np.float32)
    is_present = _read_arrow_lists(cells, vectors) if isinstance(cells, _LIST_ARRAYS) else None
    if is_present is None:
        is_present = np.zeros(len(cells), bool)
        for row, cell in enumerate(convert_to_list(cells)):
            try:
                vector = read_vector(cell)
            except CellError as error:
                error.row = row
                raise
            if vector is not None:
                if len(vector) != width:
                    cause = Message(t"holds vectors of {width:,} numbers, but this one has {len(vector):,}")
                    raise CellError(cause, "Give every vector the same length, or leave the cell blank.", row)
                vectors[row], is_present[row] = vector, True
    if (is_invalid := is_present & ~np.isfinite(vectors).all(1)).any():
        cause = Message("holds a vector with a NaN, a missing element or a number beyond float32's range")
        raise CellError(cause, "Fix the vector, or leave the whole cell blank.", int(is_invalid.argmax()))
    return vectors


def _read_arrow_lists(cells: pa.Array, vectors: np.ndarray) -> np.ndarray | None:
    """Fill `vectors` and return the mask of present cells; None if some cell is invalid, for the caller to locate."""
    is_present = get_validity_mask(cells)
    if (fill_nulls(pc.list_value_length(cells).cast(pa.int64()), np.int64, vectors.shape[1]) != vectors.shape[1]).any():
        return None
    try:
        elements = cells.flatten().cast(pa.float32(), safe=False)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None
    vectors[is_present] = fill_nulls(elements, np.float32, np.nan).reshape(-1, vectors.shape[1])
    return is_present
