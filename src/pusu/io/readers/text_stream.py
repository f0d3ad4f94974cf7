"""A text file in any encoding, as a stream of valid UTF-8."""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pusu.data.limits import MAX_ROW_BYTES
from pusu.errors import DataError
from pusu.io.readers.base import BATCH_BYTES, Reader, create_size_error
from pusu.io.readers.encoding import (
    ENCODING,
    PREFIX_BYTES,
    detect_encoding,
    format_encoding,
    get_error_handler,
    is_ascii_compatible,
    resolve_codec,
)
from pusu.io.readers.storage import InputFile
from pusu.messages import Message, join_messages

HEAD_BYTES = 2**16
_MIN_LAST_BLOCK_BYTES = 2**14
_LINE_START_BOM = re.compile(rb"(?<![^\r\n])\xef\xbb\xbf")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class TextChunk(NamedTuple):
    data: bytes
    line: int
    """The line on which `data` starts."""
    progress: float
    is_last: bool


def count_lines(data: bytes) -> int:
    """The number of line ends: LF, CRLF or CR."""
    array = np.frombuffer(data, np.uint8)
    line_feeds = array == 10
    line_count = np.count_nonzero(line_feeds)
    if b"\r" in data:
        line_count += np.count_nonzero((array[:-1] == 13) > line_feeds[1:]) + data.endswith(b"\r")
    return int(line_count)


def find_last_line_end(data: bytes, end: int | None = None) -> int:
    line_feed = data.rfind(b"\n", 0, end)
    return max(line_feed, data.rfind(b"\r", line_feed + 1, end)) + 1


def _is_valid_utf8(data: memoryview) -> bool:
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int32)), pa.py_buffer(data)]
    try:
        pa.Array.from_buffers(pa.string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


class TextStream:
    """Unless `encoding` is given, it is detected at the first non-ASCII byte, at any offset."""

    def __init__(self, file: InputFile, encoding: str | None) -> None:
        self.file = file
        self.notices: list[str] = []
        self.encoding_notice: str | None = None
        self.encoding = encoding and resolve_codec(encoding)
        if not encoding and not is_ascii_compatible(file.read_head(PREFIX_BYTES)):
            self._detect_encoding()

    def iterate_blocks(self, size: int = BATCH_BYTES) -> Iterator[TextChunk]:
        """Chunks that never end inside a character or a CRLF."""
        line, decoder, pending, has_started = 1, None, b"", False
        with self.file.open() as (stream, progress):
            next_data = stream.read(size)
            while data := next_data:
                next_data = stream.read(size)
                if len(next_data) < min(size, _MIN_LAST_BLOCK_BYTES):  # the last block has the whole footer
                    data, next_data = data + next_data, stream.read(size)
                if not self.encoding and not data.isascii():
                    self._detect_encoding()
                if self.encoding:
                    decoder = decoder or codecs.getincrementaldecoder(self.encoding)(get_error_handler(self.encoding))
                    data = self._transcode(decoder, data, not next_data, line + len(pending))
                if data and not has_started:
                    data, has_started = data.removeprefix(codecs.BOM_UTF8), True
                data, pending = pending + data, b""
                if not next_data:
                    data = data.removesuffix(b"\x1a")  # the end-of-file mark of DOS
                elif data.endswith(b"\r"):
                    data, pending = data[:-1], b"\r"
                yield TextChunk(data, line, progress(), not next_data)
                line += count_lines(data)

    @cached_property
    def has_lf_lines(self) -> bool:
        """Whether most lines end in LF or CRLF. A CR alone may then be part of a cell."""
        data = re.sub(rb'"[^"]*"', b"", next((block.data for block in self.iterate_blocks(HEAD_BYTES)), b""))
        return data.count(b"\n") >= max(1, data.count(b"\r") - data.count(b"\r\n")) or (
            b"\n" in data and b"\r" not in data[: data.index(b"\n") - 1]
        )

    def iterate_chunks(self, size: int = BATCH_BYTES) -> Iterator[TextChunk]:
        """Chunks of complete lines, without the byte-order marks that concatenated files have at line starts."""
        pending: list[bytes] = []
        for data, block_line, progress, is_last in self.iterate_blocks(size):
            end = len(data) if is_last else data.rfind(b"\n") + 1 if self.has_lf_lines else find_last_line_end(data)
            capacity = MAX_ROW_BYTES - sum(map(len, pending))
            if capacity < len(data) and not find_last_line_end(data, capacity + 1):
                raise create_size_error(Message(t"{self.file.name} line {block_line}"))
            if not end and not is_last:
                pending.append(data)
                continue
            line = block_line - sum(count_lines(part) for part in pending if b"\r" in part)
            chunk = b"".join([*pending, memoryview(data)[:end]])
            if b"\xef" in chunk and codecs.BOM_UTF8 in chunk:
                chunk = _LINE_START_BOM.sub(b"", chunk)
            yield TextChunk(chunk, line, progress, is_last)
            pending = [data[end:]]

    def iterate_lines(self) -> Iterator[tuple[int, list[str], float]]:
        """For each chunk: the number of its first line, its lines without their ends, and the progress."""
        first_line = 1
        for chunk in self.iterate_chunks():
            lines = self.split_lines(chunk.data.decode())
            yield first_line, lines, chunk.progress
            first_line += len(lines)

    def split_lines(self, text: str) -> list[str]:
        if "\r" in text:
            text = text.replace("\r\n", "\n") if self.has_lf_lines else re.sub(r"\r\n?", "\n", text)
        return text.removesuffix("\n").split("\n") if text else []

    def read_head(self, min_bytes: int = 0) -> tuple[str, bool]:
        """The first lines (`min_bytes` or more) for format detection, and whether they are the whole file."""
        parts, size, line_count = [], 0, 0
        for chunk in self.iterate_chunks(HEAD_BYTES):
            parts.append(chunk.data)
            size += len(chunk.data)
            line_count += count_lines(chunk.data)
            if not chunk.is_last and size >= min_bytes and (line_count >= 30 or size > 16 * HEAD_BYTES):
                return b"".join(parts).decode(), False
        return b"".join(parts).decode(), True

    def _transcode(self, decoder: codecs.IncrementalDecoder, data: bytes, is_last: bool, line: int) -> bytes:
        assert self.encoding
        try:
            if self.encoding != "utf-8":
                return decoder.decode(data, is_last).encode()
            # Arrow checks UTF-8 several times faster, so the decoder gets only the last character.
            data = decoder.getstate()[0] + data
            decoder.reset()
            last_start = len(data) - 4 + len(data[-4:].rstrip(_CONTINUATION_BYTES)) - 1
            decoder.decode(
                data[last_start:] if last_start > 0 and _is_valid_utf8(memoryview(data)[:last_start]) else data, is_last
            )
            return data[: len(data) - len(decoder.getstate()[0])]
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += count_lines(error.object[: error.start].decode(self.encoding, "replace").encode())
            raise DataError(
                t"{self.file.name} line {line} has bytes that are not valid {format_encoding(self.encoding)}.\n"
                t"Fix that line, or if the whole file is in another encoding, name it with {ENCODING}."
            ) from None

    def _detect_encoding(self) -> None:
        with self.file.open() as (stream, _):
            blocks = iter(partial(stream.read, BATCH_BYTES), b"")
            # The first block shows UTF-16. One non-ASCII block may have only a GBK character that is also valid UTF-8.
            first_block = next(blocks)
            later_blocks = islice((block for block in blocks if not block.isascii()), 1 + first_block.isascii())
            data = b"".join([first_block, *later_blocks])
        self.encoding, self.encoding_notice = detect_encoding(data, self.file.name)
        if self.encoding_notice:
            self.notices.append(self.encoding_notice)


class TextReader(Reader):
    """The base class of readers of text formats."""

    format: str
    details: tuple[str, ...] = ()

    def __init__(self, stream: TextStream) -> None:
        super().__init__(stream.file.name, stream.file.paths, stream.file.size)
        self.stream = stream
        self.notices = stream.notices

    @property
    def description(self) -> str:
        encoding = format_encoding(self.stream.encoding or "utf-8")
        return join_messages(", ", filter(None, [self.format, self.stream.file.compression, encoding, *self.details]))

    def locate_line(self, line: int, offset: int = 0) -> str:
        return Message(t"{self.name} line {line + offset}")

    def create_locator(self, lines: list[int]) -> Callable[[int], str]:
        """`SourceBatch.locate_row` for rows on `lines`."""
        line_numbers = np.array(lines, np.int64)
        return lambda row: self.locate_line(int(line_numbers[row]))
