"""The safetensors container, without the copy of every array that the safetensors library makes in each direction."""

import json
import math
from collections.abc import Buffer, Mapping

import numpy as np

from pusu.native.arrays import require_valid

_DTYPES = {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in {"u": (1, 2, 4, 8), "i": (1, 2, 4, 8), "f": (4, 8)}.items()
    for size in sizes
} | {"BOOL": np.dtype(bool)}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def encode_tensors(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> tuple[bytes, list[memoryview]]:
    """The file's header, and the buffers that follow it. Wider types come first, so that every array is aligned."""
    entries: dict[str, object] = {"__metadata__": metadata}
    buffers, offset = [], 0
    for name, array in sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])):
        offsets = [offset, offset := offset + array.nbytes]
        entries[name] = {"dtype": _DTYPE_NAMES[array.dtype], "shape": array.shape, "data_offsets": offsets}
        buffers.append(array.ravel().view(np.uint8).data)
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header, buffers


def decode_tensors(data: Buffer) -> dict[str, np.ndarray]:
    """Views of `data`. They never overlap, so validating one cannot be undone by a write to another."""
    view = memoryview(data)
    header_size = int.from_bytes(view[:8], "little")
    entries, body = json.loads(bytes(view[8 : 8 + header_size])), view[8 + header_size :]
    del entries["__metadata__"]
    arrays, offset = {}, 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        dtype, shape = _DTYPES[entry["dtype"]], entry["shape"]
        require_valid(all(type(size) is int and size >= 0 for size in shape), "array shapes")
        offsets = [offset, offset := offset + math.prod(shape) * dtype.itemsize]
        require_valid(entry["data_offsets"] == offsets, "array offsets")
        arrays[name] = np.frombuffer(body[offsets[0] : offset], dtype).reshape(shape)
    require_valid(offset == len(body), "array offsets")
    return arrays
