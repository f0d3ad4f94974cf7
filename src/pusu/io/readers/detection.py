"""Opening paths as sources. The content of a file determines its format."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from pusu.data.column_index import normalize_name
from pusu.data.source import ReadOptions, Source
from pusu.errors import DataError, OptionError
from pusu.formatting import format_names
from pusu.io.readers.archive import open_archive
from pusu.io.readers.arff import ArffReader
from pusu.io.readers.base import EmptyFileError, Reader, ReadRequest, create_empty_error
from pusu.io.readers.delimited import DelimitedReader
from pusu.io.readers.directory import (
    Constants,
    DirectoryLayout,
    derive_file_labels,
    detect_layout,
    detect_partitions,
    select_named_entries,
)
from pusu.io.readers.documents import DocumentReader, starts_with_mail
from pusu.io.readers.encoding import PREFIX_BYTES
from pusu.io.readers.lines import LabelledLineReader, LineReader, NonEmptyLineReader
from pusu.io.readers.multi_file import MultiFileReader
from pusu.io.readers.splits import SPLIT
from pusu.io.readers.storage import InputDirectory, InputFile, resolve_argument
from pusu.io.readers.text_stream import HEAD_BYTES, TextStream
from pusu.messages import CauseMessage, Message, Parameter
lazy from pusu.io.readers.columnar import ArrowReader
lazy from pusu.io.readers.html_table import open_html_table
lazy from pusu.io.readers.json import JsonReader
lazy from pusu.io.readers.parquet import ParquetReader
lazy from pusu.io.readers.sqlite import SqliteReader
lazy from pusu.io.readers.svmlight import SvmlightReader
lazy from pusu.io.readers.workbook import WorkbookReader

_SVMLIGHT_LINE = re.compile(r"(?:[^\s:#]++)?+(?:[ \t]++(?:qid:\d++|\d++:[-+.\deE]++))*+[ \t]*+(?:#.*)?")

type _Part = tuple[Reader, Constants]


def open_files(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    options: ReadOptions = ReadOptions(),  # noqa: B008 (frozen)
    *,
    target: str | None = None,
    expected: Sequence[str] | None = None,
    lines: bool = False,
    default_split: str = "train",
    matrix_width: int | None = None,
    decodes_mail: bool = True,
) -> Source:
    """Open files, globs, directories, URLs or "-" (standard input) as one source.

    `target`, and the columns that a model has `expected`, help to find the header. With `lines`,
    text that is not a table is one column with a row for each line, named `expected[0]` or "text".
    """
    arguments = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not arguments:
        raise OptionError("no file was named.\nName a file, a directory or a pattern such as data/*.csv.")
    name = os.fspath(arguments[0])
    if arguments[1:]:
        name = Message(t"{name} and {len(arguments) - 1:,} more")
    target = None if target is None else str(target)
    request = ReadRequest(options, target, tuple(expected or ()), lines, (), default_split, matrix_width, decodes_mail)
    layout = DirectoryLayout()
    inputs = _list_inputs([entry for path in arguments for entry in resolve_argument(path)], request, name, layout)
    parts = _open_class_files(inputs, request, name, layout) or _open_parts(inputs, request, name, layout)
    if options.sheet is not None and not any(reader.has_sheets for reader, _ in parts):
        raise OptionError(t"{name} is not a workbook, so it has no sheets.\nLeave out {Parameter('sheet')}.")
    source = parts[0][0] if len(parts) == 1 and not parts[0][1] else MultiFileReader(name, parts)
    source.splits = layout.splits or [split for reader, _ in parts for split in reader.splits]
    if options.split is not None and not source.splits:
        raise OptionError(t"{name} has no named splits, such as train and test.\nLeave out {SPLIT}.")
    for notice in layout.notices:
        source.notify(notice)
    return source


def list_document_files(source: Source | None) -> list[str]:
    """The file of each row, if the source is a directory of documents."""
    return source.list_document_files() if isinstance(source, Reader) else []


def _list_inputs(
    entries: list[InputFile | InputDirectory], request: ReadRequest, name: str, layout: DirectoryLayout
) -> list[tuple[InputFile | Reader, Constants]]:
    """The files to open, and a reader for each directory of documents. Notices and splits are added to `layout`."""
    files = [entry for entry in entries if isinstance(entry, InputFile)]
    constants = detect_partitions(files, request)
    entries = select_named_entries(entries, request, name, layout)
    pending = [(entry, constants.get(entry.name, {})) for entry in reversed(entries)]
    inputs: list[tuple[InputFile | Reader, Constants]] = []
    while pending:
        entry, entry_constants = pending.pop()
        directory = open_archive(entry, request.options.encoding) if isinstance(entry, InputFile) else entry
        if directory is None:
            inputs.append((cast("InputFile", entry), entry_constants))
            continue
        contents = detect_layout(directory, request, len(entries) > 1)
        layout.notices += contents.notices
        layout.splits += contents.splits
        pending += [(file, entry_constants | values) for file, values in reversed(contents.tables)]
        if contents.documents:
            inputs.append((DocumentReader(directory.name, contents.documents, request), entry_constants))
    if not inputs:
        raise create_empty_error(name)
    return inputs


def _open_parts(
    inputs: list[tuple[InputFile | Reader, Constants]], request: ReadRequest, name: str, layout: DirectoryLayout
) -> list[_Part]:
    parts: list[_Part] = []
    svmlight_streams: list[TextStream] = []
    empty_errors: list[EmptyFileError] = []
    for item, constants in inputs:
        try:
            reader = item if isinstance(item, Reader) else _open_reader(item, request)
        except EmptyFileError as error:
            empty_errors.append(error)
            continue
        if isinstance(reader, TextStream):
            svmlight_streams.append(reader)
            continue
        parts.append((reader, constants))
        if len(parts) == 1:
            request = replace(request, first_columns=tuple(reader.columns))
    if svmlight_streams:
        if parts:
            raise DataError(t"{name} mixes svmlight with other formats, such as {parts[0][0].name}.\nName one kind.")
        parts = [(SvmlightReader(name, svmlight_streams, request), {})]
    if not parts:
        raise empty_errors[0]
    layout.notices += [Message(t"{CauseMessage(error)}.") for error in empty_errors]
    return parts


def _open_class_files(
    inputs: list[tuple[InputFile | Reader, Constants]], request: ReadRequest, name: str, layout: DirectoryLayout
) -> list[_Part]:
    """If labels are needed and no file is a table, each file is a class of lines or messages. Otherwise, []."""
    files = [item for item, constants in inputs if isinstance(item, InputFile) and not constants]
    if request.lines or request.label_column != "label" or len(files) < max(2, len(inputs)):
        return []
    labels, parts = derive_file_labels(files), list[_Part]()
    line_request = replace(request, target=None, lines=True, expected=request.expected[:1] or ("text",))
    for label, file in zip(labels, files, strict=False):
        reader = _open_reader(file, line_request)
        if isinstance(reader, LineReader):
            reader = NonEmptyLineReader(reader.stream, line_request)
        elif not isinstance(reader, DocumentReader):
            return []
        parts.append((reader, {"label": label}))
    if parts:
        layout.notices.append(Message(t"{name}: the names of the files are the labels: {format_names(labels, 6)}."))
    return parts


def _open_reader(file: InputFile, request: ReadRequest) -> Reader | TextStream:
    """A stream is returned for an svmlight file, since all such files share one reader."""
    magic = file.read_head(PREFIX_BYTES)
    if re.match(rb"PAR1[\0-\x1f]", magic):
        return ParquetReader(file, request)
    if re.match(rb"ARROW1\0\0|\xff\xff\xff\xff", magic):
        return ArrowReader(file, request)
    if magic.startswith(b"SQLite format 3\0"):
        return SqliteReader(file, request)
    if magic.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        return WorkbookReader(file, request)
    if re.match(rb"From |[A-Za-z-]+:", magic) and starts_with_mail(file.read_head(HEAD_BYTES)):
        return DocumentReader(file.name, [(None, file)], request)
    stream = TextStream(file, request.options.encoding)
    head = next((block.data.decode() for block in stream.iterate_blocks(HEAD_BYTES)), "")
    if request.options.delimiter is None:
        if _is_json(head, file.suffix):
            return JsonReader(stream, head, request)
        if ArffReader.matches_format(head, file.suffix):
            return ArffReader(stream, request)
        if _is_svmlight(head) and (not request.lines or request.matrix_width):
            return stream
        if re.match(r"\s*<(\?xml|!doctype|!--|html|head|body|meta|style|table)\b", head, re.IGNORECASE):
            if re.match(r"\s*<\?xml", head) and not re.search("<html", head, re.IGNORECASE):
                if not request.lines:
                    raise DataError(t"{file.name} is XML, not a table.\nOpen it, and save it as CSV or xlsx.")
            elif not request.lines or _is_exported_table(head, file.suffix, request):
                return open_html_table(stream, request)
            elif re.search("<html", head, re.IGNORECASE):
                return DocumentReader(file.name, [(None, file)], request)
        if reader := LabelledLineReader.detect(stream, head, request):
            return reader
    if not request.lines or request.options.delimiter or request.options.header:
        return DelimitedReader(stream, *stream.read_head(), request)
    try:
        table = DelimitedReader(stream, *stream.read_head(), request)
    except EmptyFileError:
        return LineReader(stream, request)
    if table.is_table:
        return table
    stream.notices[:] = [notice for notice in stream.notices if notice is stream.encoding_notice]
    return LineReader(stream, request)


def _is_svmlight(head: str) -> bool:
    """Whether every line has the form, and some index is not an hour in a list of times such as 12:30."""
    lines = head.splitlines()[: None if len(head) < HEAD_BYTES // 2 else -1] or [head.rpartition(" ")[0]]
    entries = [line.partition("#")[0].split()[1:] for line in lines[:100] if _SVMLIGHT_LINE.fullmatch(line)]
    has_entries = any(not re.fullmatch(r"\d\d:\d\d", entry) for row in entries for entry in row)
    return has_entries and len(entries) == len(lines[:100])


def _is_exported_table(head: str, suffix: str, request: ReadRequest) -> bool:
    """Whether a page to classify is a table of rows, and not one document."""
    cells = re.findall(r"<t[dh]\b[^<>]*+>(?:<[^<>]*+>)*+([^<]*+)", head, re.IGNORECASE)
    return suffix == ".xls" or not request.header_names.isdisjoint(map(normalize_name, cells))


def _is_json(head: str, suffix: str) -> bool:
    if suffix in (".json", ".jsonl", ".ndjson"):
        return bool(re.search(r'\A\s*"|^ *[{\[]', head, re.MULTILINE))
    return bool(re.match(r'\s*+(?:\[\s*+)?\{\s*+"(?:[^"\\]|\\.)*+"\s*+:', head))
