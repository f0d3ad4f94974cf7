"""Serializes predictions as JSON. Creating a Python float for each probability would cost more than predicting it."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from pusu.data.batch import StringColumn
from pusu.formatting import deduplicate_names
from pusu.native.intrinsics import BLOCK_SIZE, count_trailing_zeros, load8, match_byte_range, store8
from pusu.native.jit import Bytes, Floats2, Ints, OutBytes, OutFloats, kernel

_PREFIX, _SUFFIX = b'{"results":[', b"}}]}"
# The kernel reads past the end of both inputs: 8 bytes of the fragments, and a block of the numbers, "0.0," each.
_PADDING_BYTES, _PADDING_NUMBER_COUNT = bytes(8), BLOCK_SIZE // 4 + 1
_MAX_NUMBER_BYTES = 24


def encode_json(value: Any) -> bytes:
    """Slower than orjson, but accepts any integer and any string."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode(errors="replace")


class PredictionSerializer:
    """Writes {"results": [{"predicted", "confidence", "probabilities"}, ...]}.

    orjson formats the numbers as one array, and a kernel replaces each comma with the JSON fragment that precedes the
    next number.
    """

    def __init__(self, classes: Sequence[Any]) -> None:
        keys = list(map(encode_json, deduplicate_names(list(map(str, classes)))))
        # A row's first fragment closes the previous row.
        row_fragments = [b'}},{"predicted":%s,"confidence":' % encode_json(label) for label in classes]
        key_fragments = [b',"probabilities":{%s:' % keys[0], *(b",%s:" % key for key in keys[1:])]
        self._offsets, self._fragments, _ = StringColumn.from_bytes([*row_fragments, *key_fragments, _PADDING_BYTES])
        self._max_row_bytes = max(map(len, row_fragments)) + sum(map(len, key_fragments))

    def serialize_predictions(self, probabilities: np.ndarray, class_indices: np.ndarray) -> memoryview:
        """`probabilities` is rows × classes, and `class_indices` has each row's predicted class.

        The result may be megabytes, so it is a view of the output buffer, not a copy.
        """
        row_count, class_count = probabilities.shape
        if not row_count:
            return memoryview(_PREFIX + b"]}")
        numbers = np.empty(row_count * (1 + class_count) + _PADDING_NUMBER_COUNT)
        _interleave_confidences(probabilities, class_indices, numbers)
        array = np.frombuffer(orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)
        out = np.empty(len(_PREFIX) + len(array) + row_count * self._max_row_bytes, np.uint8)
        start = len(_PREFIX) - len("}},")  # the first row has no previous row to close
        end = start + _insert_fragments(array, class_indices, class_count, self._fragments, self._offsets, out[start:])
        body = out.data[: end + len(_SUFFIX)]
        body[: len(_PREFIX)], body[end:] = _PREFIX, _SUFFIX
        return body


@kernel
def _interleave_confidences(probabilities: Floats2, class_indices: Ints, numbers: OutFloats) -> None:
    """Fills `numbers` with each row's confidence and then its probabilities, and pads it with zeros."""
    row_count, class_count = probabilities.shape
    for row in range(row_count):
        start = row * (1 + class_count)
        numbers[start] = probabilities[row, class_indices[row]]
        for class_index in range(class_count):
            numbers[start + 1 + class_index] = probabilities[row, class_index]
    for index in range(row_count * (1 + class_count), len(numbers)):
        numbers[index] = 0


@kernel
def _insert_fragments(
    array: Bytes, class_indices: Ints, class_count: int, fragments: Bytes, offsets: Ints, out: OutBytes
) -> int:
    """`array` is a JSON array of numbers. `fragments` has each class's row fragment, then each class's key fragment.

    Returns the number of bytes written to `out`.
    """
    read_offset, write_offset = 1, 0
    for row in range(len(class_indices)):
        for field in range(1 + class_count):
            fragment = class_count + field - 1 if field else class_indices[row]
            start, length = offsets[fragment], offsets[fragment + 1] - offsets[fragment]
            for offset in range(0, length, 8):
                store8(out, write_offset + offset, load8(fragments, start + offset))
            write_offset += length
            for offset in range(0, _MAX_NUMBER_BYTES, 8):
                store8(out, write_offset + offset, load8(array, read_offset + offset))
            length = count_trailing_zeros(match_byte_range(array, read_offset, ",,"))
            read_offset, write_offset = read_offset + length + 1, write_offset + length
    return write_offset
