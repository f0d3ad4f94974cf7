"""One table of a SQLite database, opened read-only."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import pyarrow as pa

from pusu.data.arrow import create_column_array
from pusu.data.column_index import ColumnIndex
from pusu.data.limits import MAX_BUFFERED_DATABASE_BYTES, MAX_ROW_BYTES
from pusu.data.source import SourceBatch
from pusu.errors import DataError, OptionError
from pusu.formatting import format_names, quote_value
from pusu.io.readers.base import Reader, ReadRequest, compute_batch_bytes, create_empty_error, create_size_error
from pusu.io.readers.splits import select_split
from pusu.io.readers.storage import InputFile, create_corruption_error
from pusu.messages import Message, Parameter

_WAL_VERSIONS = slice(18, 20)


class SqliteReader(Reader):
    """Views and virtual tables are not read, since they run a query that the file defines."""

    has_sheets = True

    def __init__(self, file: InputFile, request: ReadRequest) -> None:
        super().__init__(file.name, file.paths, file.size)
        self.file = file
        with self._connect() as connection:
            query = "SELECT name FROM pragma_table_list WHERE type = 'table' AND substr(name, 1, 7) != 'sqlite_'"
            self._table = self._select_table(sorted(name for (name,) in connection.execute(query)), request)
            query = "SELECT name, upper(type) = 'BLOB', hidden = 2 FROM pragma_table_xinfo(?)"
            fields = connection.execute(query, [self._table]).fetchall()
        if skipped := [name for name, is_blob, is_computed in fields if is_blob or is_computed]:
            self.notify(t"{self.name}: binary and computed columns were left out: {format_names(skipped)}.")
        if not (names := [name for name, *_ in fields if name not in skipped]):
            raise create_empty_error(self.name)
        self._set_columns(names, request)
        self._stored_names = dict(zip(self.columns, names, strict=True))

    @property
    def description(self) -> str:
        return Message(t"SQLite, table {quote_value(self._table)}")

    def _select_table(self, tables: list[str], request: ReadRequest) -> str:
        sheet = Parameter("sheet")
        if not tables:
            raise create_empty_error(self.name)
        if (requested := request.options.sheet) is not None:
            if (table := ColumnIndex(tables, "named").find_column(str(requested))) is None:
                raise OptionError(
                    t"{self.name} has no table {quote_value(requested)}.\nGive {sheet} one of {format_names(tables)}."
                )
            return table
        if selection := select_split(tables, request, self.name):
            tables, self.splits = selection.names, selection.available
            self.notify(selection.notice)
        if len(tables) > 1:
            raise DataError(t"{self.name} has several tables: {format_names(tables)}.\nChoose one with {sheet}.")
        return tables[0]

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        path = self.file.seekable_path
        uri = f"{path.as_uri()}?mode=ro" if path else ":memory:"
        try:
            # A generator of batches may be advanced by different threads, one at a time.
            with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection:
                if path is None:
                    connection.deserialize(self._read_database())
                connection.setconfig(sqlite3.SQLITE_DBCONFIG_TRUSTED_SCHEMA, False)
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_ROW_BYTES)
                connection.execute("PRAGMA cell_size_check = ON")
                yield connection
        except sqlite3.DataError:
            raise create_size_error(self.name) from None
        except (sqlite3.Error, UnicodeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise DataError(t"{self.name} is locked by another program.\nTry again once it has finished.") from None
            raise create_corruption_error(self.name, error) from error

    def _read_database(self) -> bytearray:
        data = bytearray(self.file.read_bytes(MAX_BUFFERED_DATABASE_BYTES + 1))
        if len(data) > MAX_BUFFERED_DATABASE_BYTES:
            raise DataError(
                t"{self.name} is larger than {MAX_BUFFERED_DATABASE_BYTES >> 20:,} MB, the limit for a database "
                t"that is compressed or remote.\nSave it as a plain local file, which may be of any size."
            )
        data[_WAL_VERSIONS] = b"\1\1"  # SQLite cannot deserialize a database that is marked as using a write-ahead log
        return data

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        names = columns or self.columns[:1]
        selection = ", ".join(_quote_identifier(self._stored_names[name]) for name in names)
        row_offset, read_bytes, batch_size = 0, 0, 16
        with self._connect() as connection:
            # An index that covers the selection would give the rows in another order.
            cursor = connection.execute(f"SELECT {selection} FROM {_quote_identifier(self._table)} NOT INDEXED")
            while rows := cursor.fetchmany(batch_size):
                table = pa.RecordBatch.from_arrays(list(map(_create_array, zip(*rows, strict=True))), names)
                read_bytes += table.nbytes
                progress = min(1.0, read_bytes / max(1, self.size))
                yield SourceBatch(table.select(columns), partial(self._locate_row, row_offset), progress)
                row_offset, row_bytes = row_offset + len(rows), table.nbytes / len(rows) + 8 * len(names)
                batch_size = max(1, min(8 * batch_size, int(compute_batch_bytes(row_bytes, len(names)) / row_bytes)))

    def _locate_row(self, row_offset: int, row: int) -> str:
        return Message(t"{self.name} table {quote_value(self._table)} row {row_offset + row + 1}")


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _create_array(cells: tuple[object, ...]) -> pa.Array:
    if bytes in (types := set(map(type, cells))):
        cells = tuple(cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells)
        types = set(map(type, cells))
    return create_column_array(cells, types)
