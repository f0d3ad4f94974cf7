"""Files that are documents: one row for each text file, web page or mail message."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import pyarrow as pa

from pusu.data.arrow import create_string_array
from pusu.data.cells import CellError
from pusu.data.limits import MAX_ROW_BYTES
from pusu.data.mail import HEADER_BYTES, decode_mail, is_mail
from pusu.data.source import Source, SourceBatch
from pusu.errors import DataError
from pusu.formatting import format_quantity
from pusu.io.readers.base import BATCH_BYTES, Reader, ReadRequest, create_size_error
from pusu.io.readers.encoding import (
    ENCODING,
    PREFIX_BYTES,
    detect_encoding,
    format_encoding,
    get_error_handler,
    is_ascii_compatible,
    is_utf8,
    resolve_codec,
)
from pusu.io.readers.storage import InputFile
from pusu.messages import Message

SHARD_DOCUMENTS = 10_000
_MAX_FILE_NOTICES = 10
_MAX_CACHED_BYTES, _LOCATION_BYTES = 2**25, 100
_BINARY_MAGIC = re.compile(rb"%PDF-|\x89PNG|\xff\xd8\xff|GIF8[79]a|PK\x03\x04|\xd0\xcf\x11\xe0")
# Requiring a time and a header line keeps an unescaped "From " at the start of a body line from splitting a message.
_MBOX_SEPARATOR = re.compile(rb"From (?<=[\r\n]From )[^\r\n]{0,200}\d:\d\d[^\r\n]{0,40}(?:\r\n?|\n)[!-9;-~]{1,80}:")
_MAX_SEPARATOR_BYTES = 400


def starts_with_mail(head: bytes) -> bool:
    return b"@" in head and is_mail(head[:HEADER_BYTES].decode("latin-1"))


class DocumentReader(Reader):
    """A file in the mbox format gives a row for each message, and a binary file gives none."""

    has_whole_files = True

    def __init__(self, name: str, documents: Sequence[tuple[str | None, InputFile]], request: ReadRequest) -> None:
        """`documents` are (label, file); the labels are all None if there are no classes."""
        paths = list(dict.fromkeys(path for _, file in documents for path in file.paths))
        super().__init__(name, paths, sum(file.size for _, file in documents))
        self._documents, self._decodes_mail = documents, request.decodes_mail
        self._requested_codec = request.options.encoding and resolve_codec(request.options.encoding)
        self._legacy_codec: str | None = None
        self._cached_batches: list[SourceBatch] | None = None
        self._reported_files: dict[str, set[str]] = {"binary": set(), "undecodable": set()}
        self._class_count = len({label for label, _ in documents} - {None})
        self._row_count, self._has_mail = len(documents), False
        text_column = "text" if request.text_column == "label" else request.text_column
        self.columns = ["label", text_column] if self._class_count else [text_column]

    @property
    def description(self) -> str:
        layout = (
            Message(t"a directory for each of {self._class_count:,} classes")
            if self._class_count
            else Message("a directory")
        )
        # On a cluster only the workers read the rows, so the first file is checked and messages are not counted.
        if self._has_mail or starts_with_mail(self._documents[0][1].read_head(HEADER_BYTES)):
            mail = Message(t"mail, {format_quantity(len(self._documents), 'file')}")
            return Message(t"{mail} in {self._class_count:,} classes") if self._class_count else mail
        encoding = format_encoding(self._requested_codec or self._legacy_codec or "utf-8")
        return Message(t"{layout}, {encoding}, {self._row_count:,} documents")

    def list_document_files(self) -> list[str]:
        return self._row_files

    @cached_property
    def _row_files(self) -> list[str]:
        names = (file.name for _, file in self._documents for _ in self._iterate_contents(file))
        return [name.encode(errors="replace").decode() for name in names]

    def list_shards(self) -> list[Source]:
        if len(self._documents) <= SHARD_DOCUMENTS:
            return [self]
        if not self._requested_codec:
            self._detect_legacy_codec()
        shards: list[Source] = []
        for start in range(0, len(self._documents), SHARD_DOCUMENTS):
            shard = copy.copy(self)
            shard._documents = self._documents[start : start + SHARD_DOCUMENTS]
            shard.paths = list(dict.fromkeys(path for _, file in shard._documents for path in file.paths))
            shards.append(shard)
        return shards

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cached_batches": None}

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        """Opening and decoding files costs more than counting them, so a small corpus is kept for the later passes."""
        batches: list[SourceBatch] | None = None if self._cached_batches else []
        total_bytes = 0
        for batch in self._cached_batches or self._decode_batches():
            if batches is not None:
                total_bytes += batch.table.nbytes + _LOCATION_BYTES * batch.table.num_rows
                batches = [*batches, batch] if total_bytes <= _MAX_CACHED_BYTES else None
            yield replace(batch, table=batch.table.select(columns))
        self._cached_batches = self._cached_batches or batches

    def _decode_batches(self) -> Iterator[SourceBatch]:
        rows: list[tuple[str | None, str, str]] = []  # label, text, location
        batch_bytes = read_bytes = row_count = 0
        for label, file in self._documents:
            for location, data in self._iterate_contents(file):
                rows.append((label, self._decode(location, data), location))
                batch_bytes, read_bytes, row_count = batch_bytes + len(data) + 16, read_bytes + len(data), row_count + 1
                if batch_bytes >= BATCH_BYTES:
                    yield self._create_batch(rows, min(1.0, read_bytes / max(1, self.size)))
                    rows, batch_bytes = [], 0
        self._row_count = row_count
        if rows:
            yield self._create_batch(rows, 1.0)

    def _create_batch(self, rows: list[tuple[str | None, str, str]], progress: float) -> SourceBatch:
        labels, texts, locations = zip(*rows, strict=True)
        arrays = [create_string_array(labels), create_string_array(texts)]
        table = pa.RecordBatch.from_arrays(arrays[-len(self.columns) :], self.columns)
        return SourceBatch(table, locations.__getitem__, progress)

    def _iterate_contents(self, file: InputFile) -> Iterator[tuple[str, bytes]]:
        """The location and bytes of each document in `file`."""
        data = file.read_bytes(BATCH_BYTES)
        if data.startswith(b"From ") and starts_with_mail(data):
            yield from _split_mailbox(file)
        elif self._is_binary(file.name, data):
            summary = Message(t"{self.name}: more files that are not text were left out.")
            self._report_file("binary", file.name, Message(t"{file.name} is not text, and was left out."), summary)
        else:
            if len(data) == BATCH_BYTES and len(data := file.read_bytes(MAX_ROW_BYTES + 1)) > MAX_ROW_BYTES:
                raise create_size_error(file.name, Message("document"))
            yield file.name, data

    def _is_binary(self, name: str, data: bytes) -> bool:
        if _BINARY_MAGIC.match(data):
            return True
        if self._requested_codec or is_ascii_compatible(data[:PREFIX_BYTES]):
            return False
        try:
            detect_encoding(data, name)
        except DataError:
            return True
        return False

    def _report_file(self, problem: str, name: str, notice: str, summary: str) -> None:
        """Give `notice` for the first few files that have `problem`, and then `summary`."""
        names = self._reported_files[problem]
        if len(names) < _MAX_FILE_NOTICES:
            names.add(name)
        self.notify(notice if name in names else summary)

    def _decode(self, location: str, data: bytes) -> str:
        if self._decodes_mail and starts_with_mail(data):
            self._has_mail = True
            default_codec = self._requested_codec or ("cp1252" if is_utf8(data) else self._detect_legacy_codec())
            try:
                return decode_mail(data, default_codec)
            except CellError as error:
                raise DataError(t"{location} {error.cause}.\n{error.remedy}") from None
        if self._requested_codec:
            encoding = self._requested_codec
        elif not is_ascii_compatible(data[:PREFIX_BYTES]):
            encoding = detect_encoding(data, location).codec
        else:
            encoding = "utf-8" if is_utf8(data) else self._detect_legacy_codec()
        try:
            text = data.decode(encoding, get_error_handler(encoding))
        except UnicodeError:
            text = data.decode(encoding, "replace").replace("\ufffd", " ")
            self._report_file(
                "undecodable",
                location,
                Message(
                    t"{location} has bytes that are not valid {format_encoding(encoding)}; "
                    t"the rest of its text was used."
                ),
                Message(t"{self.name}: more documents have invalid bytes. Check the encoding, and {ENCODING}."),
            )
        return text.removeprefix("\ufeff")

    def _detect_legacy_codec(self) -> str:
        """One encoding for all documents that are not UTF-8: a short one is too small a sample."""
        if not self._legacy_codec:
            documents = (data for _, file in self._documents for _, data in self._iterate_contents(file))
            legacy_documents = (data for data in documents if is_ascii_compatible(data) and not is_utf8(data))
            sample = max(islice(legacy_documents, 20), key=len, default=b"")
            try:
                self._legacy_codec, notice = detect_encoding(sample, self.name)
            except DataError:
                if not starts_with_mail(sample):
                    raise
                self._legacy_codec, notice = "cp1252", None  # most messages declare their own charset
            if notice and not starts_with_mail(sample):
                self.notify(notice)
        return self._legacy_codec


def _split_mailbox(file: InputFile) -> Iterator[tuple[str, bytes]]:
    """The standard library's `mailbox` needs a seekable local file, and indexes all of it first."""
    number, pending = 1, bytearray()
    with file.open() as (stream, _):
        while block := stream.read(BATCH_BYTES):
            search_start, message_start = max(0, len(pending) - _MAX_SEPARATOR_BYTES), 0
            pending += block
            for end in [match.start() for match in _MBOX_SEPARATOR.finditer(pending, search_start)]:
                yield Message(t"{file.name} message {number}"), bytes(pending[message_start:end])
                number, message_start = number + 1, end
            del pending[:message_start]
            if len(pending) > MAX_ROW_BYTES:
                raise create_size_error(Message(t"{file.name} message {number}"), Message("message"))
    yield Message(t"{file.name} message {number}"), bytes(pending)
