import csv
import gzip
import io
import json
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from pusu.data.limits import MAX_COLUMNS, MAX_JSON_DEPTH, MAX_ROW_BYTES, MAX_WORKBOOK_BYTES
from pusu.errors import DataError, PusuError
from pusu.io.readers import delimited
from pusu.io.readers.detection import open_files
from pusu.io.readers.records import Dialect

FRAGMENTS = ["a", "word ", "1", "2.5", "é", "好", "👍", ",", ";", "|", '"', "'", "\\", "\n", "\r\n", " ", "\0"]
CORRUPT_BYTES = [
    b'"',
    b"\n",
    b"\r",
    b",",
    b"\t",
    b"\0",
    b"\xff",
    b"{",
    b"[",
    b"]",
    b"}",
    b"'",
    b"\\",
    b" ",
    b"%",
    b"\\ud800",
]


def generate_rows(rng):
    names = [f"c{index}" for index in range(rng.randint(1, 4))]
    fragments = rng.sample(FRAGMENTS, rng.randint(1, len(FRAGMENTS)))
    return [
        {name: "".join(rng.choices(fragments, k=rng.randint(0, 6))) for name in names} | {"label": rng.choice("xyz")}
        for _ in range(rng.randint(1, 30))
    ]


def serialize_csv(rng, rows):
    """The bytes, and the line on which each row starts."""
    text, lines = io.StringIO(), []
    writer = csv.DictWriter(
        text,
        rows[0],
        delimiter=rng.choice(",;\t|"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    writer.writeheader()
    for row in rows:
        text.write("\n" * (rng.random() < 0.1))
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow(row)
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])), lines


def serialize_random_format(rng, rows):
    kind = rng.choice(["csv", "csv", "csv", "gz", "jsonl", "json", "arff", "fasttext", "parquet", "xlsx"])
    stream = io.BytesIO()
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), stream)
    elif kind == "xlsx":
        with xlsxwriter.Workbook(stream, {"in_memory": True}) as book:
            sheet = book.add_worksheet()
            for index, row in enumerate([rows[0].keys(), *map(dict.values, rows)]):
                sheet.write_row(index, 0, row)
    elif kind == "arff":
        head = "@relation r\n" + "".join(f"@attribute {name} string\n" for name in rows[0]) + "@data\n"
        return (head + "".join(",".join(map(repr, row.values())) + "\n" for row in rows)).encode()
    elif kind == "fasttext":
        return "".join(f"__label__{row['label']} {row['c0']!r}\n" for row in rows).encode()
    elif kind in ("jsonl", "json"):
        return (json.dumps(rows) if kind == "json" else "\n".join(map(json.dumps, rows))).encode()
    else:
        return gzip.compress(serialize_csv(rng, rows)[0]) if kind == "gz" else serialize_csv(rng, rows)[0]
    return stream.getvalue()


def corrupt_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        index = rng.randint(0, len(data))
        data[index : index + rng.choice([0, 1, 1, 5, 10**6])] = rng.choice([*CORRUPT_BYTES, b"", rng.randbytes(1)])
    return bytes(data)


def read_file(path, **hints):
    source = open_files(path, **hints)
    rows, locations = [], []
    for batch in source.iterate_batches():
        batch.table.validate(full=True)
        assert batch.table.schema.names == source.columns
        rows += batch.table.to_pylist()
        locations.append((len(rows) - 1, batch.locate_row(batch.table.num_rows - 1)))
    return rows, locations


def check_round_trip(seed, path, patch):
    rng = random.Random(seed)
    rows = generate_rows(rng)
    data, lines = serialize_csv(rng, rows)
    path.write_bytes(data)
    size = rng.choice([7, 64, 10**6])
    patch.setattr(delimited, "compute_batch_bytes", lambda *_: size)
    actual, locations = read_file(path)
    assert actual == [{name: cell if cell.strip("\0") else "" for name, cell in row.items()} for row in rows], seed
    assert locations == [(row, f"{path} line {lines[row]}") for row, _ in locations], seed


def check_corrupt_file(seed, path):
    rng = random.Random(seed)
    path.write_bytes(corrupt_bytes(rng, serialize_random_format(rng, generate_rows(rng))))
    try:
        read_file(path, **rng.choice([{}, {"target": "2"}, {"expected": ["c0"], "lines": True}, {"lines": True}]))
    except PusuError as error:
        assert path.name in str(error), seed
        return False
    return True


def check_parsers_agree(seed, path, patch):
    rng = random.Random(seed)
    path.write_bytes(corrupt_bytes(rng, serialize_csv(rng, generate_rows(rng))[0]))

    def read_or_get_error():
        try:
            return read_file(path)[0]
        except PusuError as error:
            return str(error)

    with_arrow = read_or_get_error()
    with patch.context() as patched:
        patched.setattr(Dialect, "find_regular_end", lambda *_: None)
        assert read_or_get_error() == with_arrow, seed


def test_any_table_round_trips_in_any_dialect_and_chunk_size(tmp_path, monkeypatch):
    for seed in range(120):
        check_round_trip(seed, tmp_path / "data.csv", monkeypatch)


def test_the_arrow_and_python_parsers_agree_on_corrupt_text(tmp_path, monkeypatch):
    for seed in range(200):
        check_parsers_agree(seed, tmp_path / "data.csv", monkeypatch)


def test_a_corrupt_file_is_read_or_rejected_by_name(tmp_path):
    assert {check_corrupt_file(seed, tmp_path / "data") for seed in range(400)} == {True, False}


@pytest.mark.parametrize(
    ("start", "unit", "end"),
    [("text,label\n", "x", ",a\n"), ('text,label\n"', "a line\n", '",a\n'), ('{"text": "', "x", '"}\n')],
    ids=["line", "quoted lines", "json"],
)
def test_a_row_past_the_limit_is_rejected(tmp_path, start, unit, end):
    path = tmp_path / "data"
    path.write_text(start + unit * ((MAX_ROW_BYTES + 2**21) // len(unit)) + end, encoding="utf-8")
    with pytest.raises(DataError, match=r"line [12]: .*64 MB"):
        read_file(path)
    path.unlink()


NAMES = [f"c{index}" for index in range(MAX_COLUMNS + 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",".join(NAMES) + "\n" + ",".join("1" * len(NAMES)), "20,000 columns"),
        (json.dumps(dict.fromkeys(NAMES, 1)), "20,000 columns"),
        ("@relation r\n" + "".join(f"@attribute {name} real\n" for name in NAMES), "20,000 columns"),
        ('{"a":' * (MAX_JSON_DEPTH + 1) + "1" + "}" * (MAX_JSON_DEPTH + 1), "32 levels"),
        ('{"a":1}\n' * 20_000 + '{"a":' + "[" * 10**6, "line 20001 .*32 levels"),
    ],
    ids=range(5),
)
def test_too_many_columns_or_levels_are_rejected(tmp_path, content, message):
    (tmp_path / "data").write_text(content, encoding="utf-8")
    with pytest.raises(DataError, match=message):
        read_file(tmp_path / "data")


def test_a_workbook_that_unpacks_past_the_limit_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.infolist()[0].file_size = MAX_WORKBOOK_BYTES + 1
    with pytest.raises(DataError, match="unpacks to more than"):
        read_file(tmp_path / "a.xlsx")
