import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from reader_support import list_locations, read_rows

from pusu.data.source import ReadOptions
from pusu.errors import DataError
from pusu.io.readers.detection import open_files

SCRIPT = '''
    PRAGMA journal_mode = WAL;
    CREATE TABLE "a ""b""" (id INTEGER PRIMARY KEY AUTOINCREMENT, text TEXT, amount REAL, scan BLOB, label TEXT);
    INSERT INTO "a ""b""" VALUES (1, '好吃', 1.5, x'00ff', 'z'), (2, NULL, 2, NULL, 'y');
    CREATE INDEX by_label ON "a ""b""" (label);
    CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n;
'''


def create_database(script):
    with closing(sqlite3.connect("data #1.db")) as connection:
        connection.executescript(script)
    return Path("data #1.db")


@pytest.mark.parametrize("is_compressed", [False, True])
def test_the_only_table_is_read_in_row_order_without_changing_the_file(is_compressed):
    path = create_database(SCRIPT)
    if is_compressed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    original, source = path.read_bytes(), open_files(path)
    assert read_rows(source) == [
        {"id": 1, "text": "好吃", "amount": 1.5, "label": "z"},
        {"id": 2, "text": None, "amount": 2, "label": "y"},
    ]
    assert read_rows(source, ["label"]) == [{"label": "z"}, {"label": "y"}]
    assert list_locations(source)[1].endswith("row 2")
    assert '"scan"' in source.notices[0]
    assert path.read_bytes() == original


def test_several_tables_need_a_choice_unless_they_are_splits():
    path = create_database("CREATE TABLE orders AS SELECT 1 AS x; CREATE TABLE test AS SELECT 2 AS x")
    with pytest.raises(DataError, match='several tables: "orders", "test"'):
        open_files(path)
    assert read_rows(open_files(path, ReadOptions(sheet="Orders"))) == [{"x": 1}]
    create_database("CREATE TABLE train AS SELECT 3 AS x")
    assert read_rows(open_files(path)) == [{"x": 3}]


def test_a_truncated_database_is_rejected():
    path = create_database(SCRIPT)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(DataError, match="damaged"):
        read_rows(open_files(path))
