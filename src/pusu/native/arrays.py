"""Array helpers: chunked iteration, amortized growth, and downcasting and validation for model files."""

from collections.abc import Iterator

import numpy as np

from pusu.errors import ModelError
from pusu.messages import Message

CHUNK_SIZE = 1 << 16
GOLDEN_RATIO_CONJUGATE = 0.6180339887498949  # its multiples are evenly distributed modulo 1


def iterate_chunks(stop: int, start: int = 0) -> Iterator[slice]:
    """At least one slice covering range(start, stop), so that temporaries stay small relative to a large model."""
    return (slice(offset, min(offset + CHUNK_SIZE, stop)) for offset in range(start, max(stop, start + 1), CHUNK_SIZE))


def grow_array(array: np.ndarray, size: int) -> np.ndarray:
    """A zero-padded copy with at least `size` rows. Capacity grows geometrically."""
    growth_factor = 4 if array.nbytes < 1 << 26 else 2  # untouched pages are free, copies are not
    resized = np.zeros((max(size, growth_factor * len(array)), *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    return resized


def require_valid(condition: object, description: str) -> None:
    """Reject a model file unless `condition` holds. `description` is a plural noun for the invalid contents."""
    if not condition:
        raise ModelError(t"its {Message(description)} are not valid")


def validate_array(
    array: np.ndarray, description: str, dtype: type, shape: tuple[int | None, ...], low: float, high: float = np.inf
) -> np.ndarray:
    """A writable copy of an array from a model file: finite, with low ≤ values < high. None in `shape` is any size."""
    require_valid(
        array.ndim == len(shape) and array.dtype.kind in ("iuf" if dtype is np.float64 else "iu"), description
    )
    require_valid(all(expected in (None, size) for expected, size in zip(shape, array.shape, strict=True)), description)
    require_valid(array.size == 0 or (low <= array.min() > -np.inf and array.max() < high), description)
    return np.array(array, dtype, order="C")


def adopt_array(array: np.ndarray, description: str, dtype: type) -> np.ndarray:
    """A vector from a model file that kernels can use. It is not copied if it is memory-mapped, and so writable."""
    require_valid(array.ndim == 1 and array.dtype == dtype, description)
    return np.require(array, requirements=["C", "A", "W"])


def downcast_array(array: np.ndarray) -> np.ndarray:
    """The non-negative `array` in the smallest dtype that represents it exactly."""
    maximum = array.max(initial=0)
    if maximum >= 2**32:
        return array
    downcast = array.astype(np.min_scalar_type(int(maximum)))
    return downcast if np.array_equal(downcast, array) else array
