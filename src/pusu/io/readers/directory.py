"""The layout of a directory or archive: which files to read, and what their paths say about their rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from urllib.parse import unquote

from pusu.errors import DataError
from pusu.formatting import format_names, quote_value
from pusu.io.readers.base import ReadRequest, create_empty_error
from pusu.io.readers.splits import SPLIT, SplitSelection, parse_split, select_split
from pusu.io.readers.storage import DELTA_LOG, DirectoryEntry, InputDirectory, InputFile, is_metadata_file
from pusu.messages import Message
lazy from pusu.io.readers.delta import list_delta_files

type Constants = dict[str, str | None]
"""Columns that have one value in all rows of a file."""

_TABLE_FILE = re.compile(
    r"\.(csv|tsv|tab|jsonl?|ndjson|parquet|pq|xls[xmb]?|ods|arff|arrows?|feather|sqlite3?|svm|libsvm)"
    r"(\.(gz|bz2|xz|zst|zip))?$",
    re.IGNORECASE,
)
_DESCRIPTION_FILE = re.compile(r"readme|licen[cs]e|(dataset_(dict|infos?)|state)\.json$", re.IGNORECASE)
_MAILDIR_MESSAGE = re.compile(r"\d{9,}[._]")
_MAX_SPLIT_DEPTH = 3


@dataclass
class DirectoryLayout:
    """A directory has either `tables` or `documents`, which are paired with their labels."""

    tables: list[tuple[InputFile, Constants]] = field(default_factory=list)
    documents: list[tuple[str | None, InputFile]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)


def detect_layout(directory: InputDirectory, request: ReadRequest, has_siblings: bool) -> DirectoryLayout:
    """`has_siblings` means that other inputs were named, as in the shell's expansion of `corpus/*`."""
    entries = _unwrap_archive(directory) if directory.is_archive else directory.entries
    if any(parts[0] == DELTA_LOG for parts, _ in entries):
        return DirectoryLayout(list_delta_files(replace(directory, entries=entries)))
    _reject_versioned_tables(directory.name, entries)
    entries = _flatten_maildirs([entry for entry in entries if not any(map(is_metadata_file, entry.parts))])
    if not entries:
        raise create_empty_error(directory.name)
    layout = DirectoryLayout()
    entries, selection = _select_split_entries(entries, request, directory.name)
    if selection:
        layout.notices, layout.splits = [selection.notice], selection.available
    nested = [entry for entry in entries if len(entry.parts) > 1]
    data_entries = [entry for entry in entries if not _DESCRIPTION_FILE.match(entry.parts[-1])] or entries
    tables = [entry for entry in data_entries if _TABLE_FILE.search(entry.parts[-1])]
    if len(data_entries) == 1 and (selection or directory.is_archive):
        tables = data_entries
    if 2 * len(tables) >= len(data_entries) and not (nested and all(len(parts) == 1 for parts, _ in tables)):
        if len(tables) < len(data_entries):
            other_name = next(parts[-1] for parts, _ in data_entries if not _TABLE_FILE.search(parts[-1]))
            pattern = f"{directory.name.rstrip('/')}/*{PurePath(tables[0].parts[-1]).suffix}"
            remedy = Message(t"Name the ones to read with a pattern, such as {pattern}")
            raise DataError(
                t"{directory.name} holds tables, and other files such as {other_name}.\n"
                t"{Message('Unpack it, and name the ones to read') if directory.is_archive else remedy}."
            )
        layout.tables = [(file, parse_partitions(parts[:-1])) for parts, file in tables]
    elif nested and all(len(parts) > 1 and "=" in parts[0][1:] for parts, _ in data_entries):  # Hive's own files
        layout.tables = [(file, parse_partitions(parts[:-1])) for parts, file in data_entries]
    elif len(nested) > len(entries) - len(nested) or (nested and not request.lines):
        if not request.lines:
            _reject_ambiguous_classes(directory.name, nested)
        layout.documents = [(parts[0], file) for parts, file in nested]
        if top_level_names := [parts[0] for parts, _ in entries if len(parts) == 1]:
            names = format_names(top_level_names, 4)
            layout.notices.append(
                Message(t"{directory.name}: files outside the class directories were left out: {names}.")
            )
    elif request.lines:
        layout.documents = [(None, file) for _, file in entries]
    elif has_siblings and request.label_column == "label":
        layout.documents = [(directory.base_name, file) for _, file in entries]
    else:
        layout.tables = [(file, {}) for _, file in data_entries]
    return layout


def select_named_entries[T: InputFile | InputDirectory](
    entries: list[T], request: ReadRequest, name: str, layout: DirectoryLayout
) -> list[T]:
    """Inputs that the user named are all read, unless a split is requested. Notices are added to `layout`."""
    names = [PurePath(entry.name).name for entry in entries]
    if len(entries) < 2 or not (selection := select_split(names, request, name)):
        return entries
    if request.options.split is None:
        splits = format_names(selection.available)
        layout.notices.append(Message(t"{name}: the splits {splits} were all read. Choose one with {SPLIT}."))
        return entries
    layout.notices.append(selection.notice)
    layout.splits += selection.available
    return [entry for entry, entry_name in zip(entries, names, strict=True) if entry_name in selection.names]


def detect_partitions(files: list[InputFile], request: ReadRequest) -> dict[str, Constants]:
    """By file name, the partition columns that differ among `files`, or that the model or the target needs."""
    partitions = {file.name: parse_partitions(PurePath(file.name).parts[:-1]) for file in files}
    for directory in {parent for file in files[1:] for path in file.paths for parent in path.parents}:
        if (directory / DELTA_LOG).is_dir():
            raise DataError(
                t"{directory} is a Delta Lake table, whose files include deleted rows.\nName the directory."
            )
    first = next(iter(partitions.values()), {})
    shared = {key for key in first if all(values.get(key) == first[key] for values in partitions.values())}
    shared -= {request.label_column, *request.expected}
    return {name: {key: values[key] for key in values if key not in shared} for name, values in partitions.items()}


def derive_file_labels(files: list[InputFile]) -> list[str]:
    """The stem of each file, or else its extension, as in `reviews.pos`. [] for numbered files and for splits."""
    names = [re.sub(r"\.(gz|bz2|xz|zst)$", "", PurePath(file.name).name) for file in files]
    for labels in ([PurePath(name).stem for name in names], [PurePath(name).suffix[1:] for name in names]):
        if len({re.sub(r"\d+", "", label) for label in labels}) == len(files) and not all(map(parse_split, labels)):
            return [] if any(map(_TABLE_FILE.search, names)) else labels
    return []


def parse_partitions(directory_names: Sequence[str]) -> Constants:
    """The columns in Hive-style names such as `year=2024`."""
    pairs = (name.split("=", 1) for name in directory_names if "=" in name[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _unwrap_archive(archive: InputDirectory) -> list[DirectoryEntry]:
    """The entries without the directory that contains them all, which archivers add."""
    entries = archive.entries
    roots = {parts[:-1][:1] for parts, _ in entries if not any(map(is_metadata_file, parts))}
    if len(roots) != 1 or not (root := roots.pop()) or "=" in root[0]:
        return entries
    return [DirectoryEntry(parts[1:], file) for parts, file in entries if parts[:-1][:1] == root]


def _reject_versioned_tables(name: str, entries: list[DirectoryEntry]) -> None:
    """Reading every file of such a table would include its deleted rows."""
    for parts, _ in entries:
        if DELTA_LOG in parts:
            table = "/".join([name.rstrip("/"), *parts[: parts.index(DELTA_LOG)]])
            raise DataError(t"{name} contains a Delta Lake table.\nName the table itself: {table}.")
        if parts[-1] == "hoodie.properties" or parts[-1].endswith(".metadata.json"):
            raise DataError(t"{name} is an Iceberg or Hudi table.\nExport its current version as Parquet.")


def _flatten_maildirs(entries: list[DirectoryEntry]) -> list[DirectoryEntry]:
    """Move the messages in `cur` and `new` up to their mailbox, and drop its index files and `tmp` directory."""
    messages = {
        parts: parts[:-2]
        for parts, _ in entries
        if parts[-2:-1] in (("cur",), ("new",)) and _MAILDIR_MESSAGE.match(parts[-1])
    }
    mailboxes = set(messages.values())
    return [
        DirectoryEntry((*parts[:-2], parts[-1]) if parts in messages else parts, file)
        for parts, file in entries
        if parts[:-1] not in mailboxes and not (parts[-2:-1] == ("tmp",) and parts[:-2] in mailboxes)
    ]


def _select_split_entries(
    entries: list[DirectoryEntry], request: ReadRequest, name: str
) -> tuple[list[DirectoryEntry], SplitSelection | None]:
    """The splits are at the first level where most directories, or else the table files, are named after them."""
    for depth in range(_MAX_SPLIT_DEPTH):
        level = [entry for entry in entries if len(entry.parts) > depth]
        directory_names = list(dict.fromkeys(parts[depth] for parts, _ in level if len(parts) > depth + 1))
        file_names = list(dict.fromkeys(parts[depth] for parts, _ in level if len(parts) == depth + 1))
        file_names = [name for name in file_names if not _DESCRIPTION_FILE.match(name)]
        for names in (directory_names, file_names):
            split_names = [name for name in names if parse_split(name)]
            is_tables = depth == 0 and all(map(_TABLE_FILE.search, split_names))
            if 2 * len(split_names) < len(names) and not (is_tables and names is file_names):
                continue
            if not (selection := select_split(names, request, name)):
                continue
            selected = set(selection.names)
            end = depth + (names is directory_names)  # a split's directory is not a class
            return [
                DirectoryEntry(parts[:depth] + parts[end:], file) for parts, file in level if parts[depth] in selected
            ], selection
    return entries, None


def _reject_ambiguous_classes(name: str, entries: list[DirectoryEntry]) -> None:
    """In `2023/spam` and `2024/spam`, either level may name the classes, unless the first has documents of its own."""
    if any(len(parts) == 2 for parts, _ in entries):
        return
    parents: dict[str, str] = {}
    for (parent, child, *_), _ in entries:
        if parents.setdefault(child, parent) != parent:
            raise DataError(
                t"{name} has the directory {quote_value(child)} under both {quote_value(parents[child])} and "
                t"{quote_value(parent)}, so it is unclear which are the classes.\n"
                t"Name a directory whose subdirectories are the classes, such as {name.rstrip('/')}/{parent}."
            )
