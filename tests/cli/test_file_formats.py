"""Every file format and dialect of one table gives the same model and the same predictions."""

import csv
import gzip
import io
import json
import random
import re
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import pytest

NAMES = ["note", "city", "vip", "amount", "opened", "label"]
WORDS = {"late": ["parcel", "slow", "café", "wet"], "fee": ["refund", "twice", "déjà", "card"]}
CHINESE = {"parcel": "快递一直没到", "refund": "请给我退款", "café": "送餐很慢", "déjà": "扣了两次钱"}


def generate_rows():
    rng, rows = random.Random(0), []
    for index in range(60):
        label = rng.choice(list(WORDS))
        note = " ".join(rng.choices([*WORDS[label], "the", "again", "please"], k=5))
        amount = "" if index % 9 == 4 else f"{rng.uniform(-500, 3000 if label == 'fee' else 1500):.2f}"
        opened = date(2024, 1, 1) + timedelta(rng.randrange(360))
        rows.append(
            [note, rng.choice(["Paris", "New York"]), rng.choice(["true", "false"]), amount, str(opened), label]
        )
    return rows


ROWS = generate_rows()


def format_csv(rows=ROWS, names=NAMES, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([names, *rows])
    return text.getvalue()


def transform_column(name, transform, **dialect):
    index = NAMES.index(name)
    return format_csv([[*row[:index], transform(row[index]), *row[index + 1 :]] for row in ROWS], **dialect)


def transform_amounts(transform, **dialect):
    return transform_column("amount", lambda cell: cell and transform(float(cell)), **dialect)


def format_dates(pattern):
    return transform_column("opened", lambda cell: date.fromisoformat(cell).strftime(pattern))


def export_frame(method, **options):
    stream = io.BytesIO()
    getattr(pd.read_csv(io.StringIO(CLEAN), parse_dates=["opened"]), method)(stream, index=False, **options)
    return stream.getvalue()


CLEAN = format_csv()
HEADER, BODY = CLEAN.split("\n", 1)
VARIANTS = {
    **{f"separated by {marker!r}": format_csv(delimiter=marker) for marker in ";\t|"},
    "decimal commas": transform_amounts(lambda x: f"{x:.2f}".replace(".", ","), delimiter=";"),
    "thousands commas": transform_amounts(lambda x: f"{x:,.2f}"),
    "thousands points": transform_amounts(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")), delimiter=";"),
    "minus last": transform_amounts(lambda x: f"{abs(x):.2f}" + "-" * (x < 0)),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    **{f"line ends {end!r}": format_csv(lineterminator=end) for end in ("\r\n", "\r")},
    "line breaks in quotes": transform_column("note", lambda cell: cell.replace(" ", "\n", 1)),
    "title": "Tickets, by week\n\n" + CLEAN,
    "units": f"{HEADER}\n,,,$,-,\n{BODY}",
    "blank rows": CLEAN.replace("fee\n", "fee\n\n,,,,,\n"),
    "empty trailing columns": CLEAN.replace("\n", ",,\n"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "names in capitals": format_csv(names=[name.upper() for name in NAMES]),
    **{
        f"missing as {marker!r}": transform_column("amount", lambda x, marker=marker: x or marker)
        for marker in ("?", "NA", "N/A", "null", " ")
    },
    **{
        pattern: format_dates(pattern)
        for pattern in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y")
    },
    "typed in full width": transform_column("city", lambda cell: cell.replace("Pa", "Ｐａ").replace(" ", "\xa0")),
    "booleans in capitals": transform_column("vip", str.upper),
    "gzip": gzip.compress(CLEAN.encode()),
    "a key that comes late": "".join(
        json.dumps({name: cell for name, cell in zip(NAMES, row, strict=True) if cell}) + "\n" for row in ROWS[4:]
    ),
    "parquet": export_frame("to_parquet"),
    "xlsx": export_frame("to_excel", engine="xlsxwriter", startrow=2, startcol=1),
}


@pytest.fixture
def train_and_predict(cli):
    """A function of (train_data, test_data), both file contents, that returns P(fee) for each test row."""

    def compute_probabilities(train_data, test_data, *options):
        for name, content in (("train_data", train_data), ("test_data", test_data)):
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        outcome = cli("train", "train_data", "--method", "textbook", "-o", "m.pusu", *options)
        assert outcome.code == 0, outcome.err
        return pytest.approx(
            [row["probabilities"]["fee"] for row in cli("predict", "m.pusu", "test_data", "--json").lines]
        )

    return compute_probabilities


def assert_same_probabilities(train_and_predict, clean, saved):
    expected = train_and_predict(clean, clean).expected
    assert train_and_predict(saved, clean) == expected
    assert train_and_predict(clean, saved) == expected


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_trains_and_predicts_as_the_clean_file(train_and_predict, variant):
    assert_same_probabilities(
        train_and_predict, format_csv(ROWS[4:]) if "late" in variant else CLEAN, VARIANTS[variant]
    )


@pytest.mark.parametrize("separator", [",", ", ", ";"])
def test_a_headerless_file_is_bound_by_position_and_not_read_as_lines(train_and_predict, cli, separator):
    labelled, unlabelled = ("".join(separator.join(row[:width]) + "\n" for row in ROWS) for width in (6, 5))
    expected = train_and_predict(CLEAN, CLEAN).expected
    assert train_and_predict(labelled, labelled, "--target", "6") == expected
    assert train_and_predict(CLEAN, unlabelled) == expected
    Path("test_data").write_text(labelled, "utf-8")
    assert "no header, and 6 columns where the model has 5" in cli("predict", "m.pusu", "test_data").err


def test_gbk_is_read_as_the_same_chinese(train_and_predict):
    chinese = re.sub("|".join(CHINESE), lambda word: CHINESE[word[0]], CLEAN)
    assert_same_probabilities(train_and_predict, chinese, chinese.encode("gbk"))


def test_unbalanced_quotes_in_a_tsv_drop_no_row(train_and_predict):
    rows = [['"' * (index % 7 == 0) + row[0], *row[1:]] for index, row in enumerate(ROWS)]
    assert_same_probabilities(
        train_and_predict, format_csv(rows), "".join("\t".join(row) + "\n" for row in [NAMES, *rows])
    )


def test_the_first_quote_and_chinese_may_follow_megabytes_of_ascii(train_and_predict):
    ascii_rows = [["plain words " * 4000, *row[1:]] for row in ROWS]
    late = format_csv([*ascii_rows, ['快递一直没到, "请给我退款"', *ROWS[0][1:]]])
    assert late.index('"') > 2 * 2**20
    assert_same_probabilities(train_and_predict, late, late.encode("gbk"))


@pytest.mark.parametrize(
    "saved",
    [
        transform_column("vip", lambda cell: "1.0" if cell == "true" else "0"),
        transform_column("opened", lambda cell: (date.fromisoformat(cell) - date(1899, 12, 30)).days),
    ],
    ids=["booleans as numbers", "dates as day numbers"],
)
def test_the_schema_kind_applies_to_numeric_cells(train_and_predict, saved):
    assert train_and_predict(CLEAN, saved) == train_and_predict(CLEAN, CLEAN).expected


def test_similar_values_are_reported(cli):
    Path("clean.csv").write_text(CLEAN, "utf-8")
    Path("typos.csv").write_text(CLEAN.replace("Paris", "PARIS.", 1).replace(",fee\n", ",Fee\n", 1), "utf-8")
    for method in ("auto", "textbook"):
        notices = cli("train", "typos.csv", "--method", method, "-o", "m.pusu").err
        assert '"Fee" and "fee"' in notices
        assert '"PARIS." and "Paris"' in notices
        assert "note: column" not in cli("train", "clean.csv", "--method", method, "-o", "m.pusu").err
        for command in ("predict", "evaluate"):
            assert '"PARIS.", which training never saw. If it means "Paris"' in cli(command, "m.pusu", "typos.csv").err
            assert "never saw" not in cli(command, "m.pusu", "clean.csv").err
