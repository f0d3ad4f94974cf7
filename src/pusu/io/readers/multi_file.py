"""Several files as one source, their columns matched by name."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import pyarrow as pa

from pusu.data.arrow import create_string_array
from pusu.data.column_index import normalize_name
from pusu.data.source import Source, SourceBatch
from pusu.errors import DataError
from pusu.formatting import format_names, quote_value
from pusu.io.readers.base import Reader, check_width
from pusu.messages import Message, Parameter, join_messages


class MultiFileReader(Reader):
    def __init__(self, name: str, parts: Sequence[tuple[Reader, Mapping[str, str | None]]]) -> None:
        """Each reader is paired with the partition columns of its path, as in year=2024/part-0.parquet."""
        readers = [reader for reader, _ in parts]
        super().__init__(name, [path for reader in readers for path in reader.paths], sum(r.size for r in readers))
        self.headerless = all(reader.headerless for reader in readers)
        self.has_whole_files = all(reader.has_whole_files for reader in readers)
        self._parts = []
        all_names: dict[str, None] = {}
        by_normalized_name: dict[str, str] = {}
        for reader, constants in parts:
            file_columns = dict.fromkeys([*reader.columns, *constants])
            names = {}
            for file_column in file_columns:
                match = (
                    file_column
                    if file_column in all_names
                    else by_normalized_name.get(normalize_name(file_column), file_column)
                )
                # A file that has both "a" and "A" means two columns.
                names[file_column if match in file_columns or match in names else match] = file_column
            all_names.update(dict.fromkeys(names))
            by_normalized_name = {normalize_name(column): column for column in names} | by_normalized_name
            self._parts.append((reader, names, constants))
            self._collect_notices(reader)
        self.columns = list(all_names)
        check_width(len(all_names), name)

    @property
    def description(self) -> str:
        descriptions = list(dict.fromkeys(reader.description for reader, _, _ in self._parts))
        summary = join_messages("; ", [*descriptions[:3], *[Message("and others")] * (len(descriptions) > 3)])
        return Message(t"{len(self._parts):,} files: {summary}") if len(self._parts) > 1 else summary

    def list_shards(self) -> list[Source]:
        shards: list[Source] = []
        for reader, names, constants in self._parts:
            for part in cast("list[Reader]", reader.list_shards()):
                shard = copy.copy(self)
                shard._parts = [(part, names, constants)]
                shard.name, shard.paths, shard.size, shard.notices = part.name, part.paths, part.size, []
                shards.append(shard)
        return shards

    def list_document_files(self) -> list[str]:
        parts = [reader.list_document_files() for reader, _, _ in self._parts]
        return [name for part in parts for name in part] if all(parts) else []

    def _collect_notices(self, reader: Reader) -> None:
        for notice in reader.notices:
            self.notify(notice)

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        for reader, names, _ in self._parts:
            missing = [name for name in columns if name not in names]
            if missing and not reader.omits_missing_columns:
                raise DataError(
                    t"{reader.name} has no column {quote_value(missing[0])}, which another file has. "
                    t"It has {format_names(reader.columns)}.\n"
                    t"Give the files the same header, or leave the column out with {Parameter('ignore')}."
                )
        read_bytes = 0
        for reader, names, constants in self._parts:
            stored = set(reader.columns)
            for batch in reader.iterate_batches([names[name] for name in columns if names.get(name) in stored]):
                table = batch.table
                arrays = [
                    table.column(names[name])
                    if names.get(name) in stored
                    else pa.repeat(create_string_array([constants.get(names.get(name, ""))])[0], table.num_rows)
                    for name in columns
                ]
                progress = (read_bytes + (batch.progress or 0) * reader.size) / max(1, self.size)
                table = pa.RecordBatch.from_arrays(arrays, columns) if columns else table
                yield replace(batch, table=table, progress=progress, file=reader.name)
            read_bytes += reader.size
            self._collect_notices(reader)
