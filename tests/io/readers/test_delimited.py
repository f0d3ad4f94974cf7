import bz2
import csv
import gzip
import io
import lzma
import zipfile

import pytest

from pusu.data.source import ReadOptions
from pusu.errors import DataError, OptionError
from pusu.io.readers.detection import open_files

NAMES = ["text", "amount", "label"]
ROWS = [
    ["café au lait, très bon", "1.5", "yes"],
    ['she said "no"; twice', "20", "no"],
    ["two\nlines | here", "-3", "yes"],
    ["", "NA", "01"],
    ["déjà vu à Noël", "7", "no"],
]


def format_csv(rows=(NAMES, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def read_rows(source):
    return [list(row.values()) for batch in source.iterate_batches() for row in batch.table.to_pylist()]


@pytest.fixture
def open_content(tmp_path):
    def write_file(content, name="data.csv", options=None, **hints):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_files(path, ReadOptions(**options or {}), **hints)

    return write_file


CLEAN = format_csv()
HEADER, BODY = CLEAN.split("\n", 1)
VARIANTS = {
    "clean": CLEAN,
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "pipes": format_csv(delimiter="|"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "single quotes": format_csv(quoting=csv.QUOTE_ALL, quotechar="'"),
    "backslashes": format_csv(quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "spaces around quotes": format_csv(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "inner quotes not doubled": CLEAN.replace('""no""', '"no"'),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": format_csv(delimiter="\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "utf-16 big-endian": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": format_csv(lineterminator="\r\n"),
    "cr": format_csv(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "no last line end": CLEAN[:-1],
    "dos end mark": CLEAN + "\x1a",
    "title": "Sales report\n\n" + CLEAN,
    "title with separators": "Sales report,,\n,,\n" + CLEAN,
    "title with a comma": "Sales, by week\nExported: 2024-01-02\n\n" + format_csv(delimiter=";"),
    "export details": "Exported by,Ann\nDate,2024-01-02\n\n" + CLEAN,
    "comments": "# from the shop, all rows\n" + CLEAN,
    "group names": "Input,,Output\n" + CLEAN,
    "declared separator": "sep=;\n" + format_csv(delimiter=";"),
    "units": f"{HEADER}\n,kg,\n{BODY}",
    "totals": CLEAN + "Total,25.5,\n",
    "blank rows": f"\n{HEADER}\n\n  \n,,\n{BODY} , ,\n,,\n\n",
    "a row of Unicode spaces": CLEAN + "\u200a,\u3000,\xa0\n",
    "many blank rows first": ",,\n" * 900 + CLEAN,
    "empty trailing columns": format_csv([[*row, "", ""] for row in (NAMES, *ROWS)]),
    "separator after each row": HEADER + "\n" + format_csv([[*row, ""] for row in ROWS]),
    "separator after the header": f"{HEADER},\n{BODY}",
    "spaces around names": f" text , amount,label \n{BODY}",
    "joined files": format_csv([NAMES, *ROWS[:2]]) + "\ufeff" + format_csv([NAMES, *ROWS[2:]]),
    "account row": "Account,Everyday 0000-0000,EUR\n" + CLEAN,
    "account row with a number": "Account,12345678,EUR\n" + CLEAN,
    "generated names above the header": "Column1,Column2,Column3\n" + CLEAN,
    "long preamble": "".join(f"Setting {number},on\n" for number in range(100)) + "\n" + CLEAN,
    "long preamble without a gap": "".join(f"Setting {number},on\n" for number in range(100)) + CLEAN,
    "long preamble of prose": "A line of the report's introduction\n" * 100 + format_csv(delimiter=";"),
    "Orange types and flags": f"{HEADER}\nstring,continuous,discrete\nmeta,,class\n{BODY}",
    "ruled line": f"{HEADER}\n---,---,---\n{BODY}",
    "short totals": CLEAN + "Total,25.5\n",
    "footer": CLEAN + "\nExported on 2024-03-25 14:05\nConfidential, do not share\n",
    "padded footer": CLEAN + ",,\nExported on 2024-03-25,,\n",
    "row count of a SQL client": CLEAN + "(5 rows)\n",
    "tab after a closing quote": format_csv(quoting=csv.QUOTE_ALL).replace('","', '"\t,"'),
    "tab at the end of each row": format_csv(quoting=csv.QUOTE_ALL, lineterminator="\t\n"),
    "formula strings": CLEAN.replace(",01", ',="01"').replace(",1.5,", ',="1.5",'),
    "quoted formula strings": CLEAN.replace(",01", ',"=""01"""'),
    "a cell of NUL": CLEAN.replace("\n,NA", "\n\0,NA"),
    "bom on a later line": format_csv([NAMES, *ROWS[:1]]) + "\ufeff" + format_csv(ROWS[1:]),
    "delimiter of several characters": format_csv(delimiter="\1").replace("\1", "::"),
    "Markdown code block": f"```csv\n{CLEAN}```\n",
    "Orange flags in the names": f"mS#text,C#amount,cD#label\n{BODY}",
    "preamble with numbers": "".join(f"Setting {number},{number},on\n" for number in range(60)) + CLEAN,
    "footer after a ruled line": CLEAN + "--------\n共5笔记录\n",
    "footer without a gap": CLEAN + "Exported on 2024-03-25 14:05\n",
    "footer with the width of the table": CLEAN + "\nExported on Monday 25, 2024, 14:05\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("name", ["data.csv", "data.txt"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_parses_to_the_same_cells(open_content, variant, name):
    source = open_content(VARIANTS[variant], name)
    assert source.columns == NAMES
    assert read_rows(source) == ROWS


@pytest.mark.parametrize("variant", ["title", "group names", "totals", "units", "blank rows", "joined files"])
def test_skipped_rows_are_reported_once(open_content, variant):
    source = open_content(VARIANTS[variant])
    read_rows(source)
    read_rows(source)
    assert len(source.notices) == 1
    assert "left out" in source.notices[0]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("row", ["a b", '"a b"', "a b,1"])
def test_an_empty_line_is_reported_unless_it_comes_last(open_content, row, end):
    header = "text,n" if "," in row else "text"
    for lines, notices in (([row, "", row], 1), ([row, row, "", ""], 0)):
        source = open_content(end.join([header, *lines, ""]), expected=["text"])
        assert (len(read_rows(source)), len(source.notices)) == (2, notices)


@pytest.mark.parametrize(
    ("end", "kept"),
    [
        ("合  计,,9\n", []),
        ("Gesamtergebnis,3,\n", []),
        ("Total,{x},{y}\n", []),
        ('Total,{x},"{y:,} €"\n', []),
        ("Total,,{y}\n,,\nExported by Ann,,\n", []),
        ("Total,,{y}\nlate,,\n", ["late"]),
        ("Total,{x},7\n", ["Total"]),
        ("Total,,7\n\nlate,,\n", ["Total", "late"]),
        ("Total,,{y}\nlate,1,\n", ["Total", "late"]),
    ],
)
@pytest.mark.parametrize("copies", [1, 100_000])
def test_totals_are_skipped_and_similar_data_rows_are_kept(open_content, end, kept, copies):
    source = open_content("label,x,y\n" + "a,1,2\nb,2,1000\n" * copies + end.format(x=3 * copies, y=1002 * copies))
    labels = [label for batch in source.iterate_batches(["label"]) for label in batch.table[0].to_pylist()]
    assert labels == ["a", "b"] * copies + kept
    assert any("row of totals" in notice for notice in source.notices) == ("Total" not in kept)


def test_a_zip_of_one_file_is_that_file(open_content):
    archive_bytes = io.BytesIO()
    with zipfile.ZipFile(archive_bytes, "w") as archive:
        archive.writestr("data.csv", CLEAN)
    assert read_rows(open_content(archive_bytes.getvalue(), "data.csv.zip")) == ROWS


def test_the_description_says_how_the_file_was_read(open_content):
    source = open_content("西瓜数据\n\n色泽;密度;好瓜\n青绿;0,697;是\n乌黑;0,774;否\n".encode("gbk"))
    assert source.description == "CSV, GBK, semicolons, header on line 3"
    assert read_rows(source) == [["青绿", "0,697", "是"], ["乌黑", "0,774", "否"]]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gbk", "味道很好，送餐也很快"),
        ("big5", "味道很好，送餐也很快"),
        ("cp932", "この店の料理はとても美味しかったです。また行きたいと思います。"),
        ("cp949", "정말 재미있는 영화였어요"),
        ("cp1250", "Proszę o zwrot płatności bo przesyłka została uszkodzona"),
        ("cp1254", "Siparişim hâlâ dağıtıma çıkmadı ve ödeme iki kez alındı"),
        ("cp1251", "Очень хороший товар"),
        ("cp1252", "Größe für 5 € – schön"),
    ],
)
def test_legacy_encodings_are_recognised(open_content, encoding, text):
    assert read_rows(open_content(f"text,label\n{text},a\n".encode(encoding))) == [[text, "a"]]


ASCII_ROWS = "plain words in a row of some length,1,yes\n" * 60_000


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_the_first_quote_and_non_ascii_byte_may_come_late(open_content, encoding):
    source = open_content(f'{HEADER}\n{ASCII_ROWS}"味道很好,\n送餐也很快",2,no\n'.encode(encoding))
    *_, last = source.iterate_batches()
    assert last.table.to_pylist()[-1] == {"text": "味道很好,\n送餐也很快", "amount": "2", "label": "no"}
    assert encoding.upper() in source.description
    assert last.locate_row(last.table.num_rows - 1).endswith("data.csv line 60002")
    assert last.progress == 1


def test_gbk_that_starts_as_valid_utf8_is_still_gbk(open_content):
    source = open_content(f"{HEADER}\n女,1,no\n{ASCII_ROWS}男性顾客很满意,2,no\n".encode("gbk"))
    assert next(source.iterate_batches()).table["text"][0].as_py() == "女"


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_an_invalid_byte_is_located_and_does_not_change_the_encoding(open_content, encoding):
    good = "".join(f"第{n}份外卖味道很好，送餐也很快,a\n" for n in range(40)).encode(encoding)
    with pytest.raises(DataError, match=rf"(?s)line 42 .*not valid {encoding.upper()}.*with encoding"):
        read_rows(open_content(b"text,label\n" + good + b"bad \x81 byte,b\n"))


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_an_invalid_byte_in_the_sample_requires_the_encoding_option(open_content, encoding):
    content = "text,label\n味道不错，送得很快,a\n服务态度很好,b\n".encode(encoding) + b"\xff5,a\n"
    with pytest.raises(DataError, match="Give encoding"):
        open_content(content)
    with pytest.raises(DataError, match="line 4 "):
        open_content(content, options={"encoding": encoding})


def test_nul_padding_does_not_affect_encoding_detection(open_content):
    padded = "text,label\n" + "some words that were padded\0,a\n" * 200 + "味道很好，送餐也很快,b\n"
    assert read_rows(open_content(padded))[-1] == ["味道很好，送餐也很快", "b"]


def test_a_table_with_unexpected_names_is_not_read_as_lines(open_content):
    for content in ("id,review\n1,good\n2,bad\n", "title,review\na b,c\nd e,f\ng h,i\n"):
        assert open_content(content, "new", expected=["body"], lines=True).columns[1] == "review"


def test_an_encoding_detected_from_a_short_sample_is_reported(open_content):
    assert "Zürich" in open_content("city,label\nZürich,a\n".encode("cp1252")).notices[0]


def test_options_override_detection(open_content):
    source = open_content(
        "a,b:é\nc,d:e\n".encode("cp850"), options={"encoding": "cp850", "delimiter": ":", "header": False}
    )
    assert read_rows(source) == [["a,b", "é"], ["c,d", "e"]]
    assert open_content("1,2\n3,4\n", options={"header": True}).headerless is False


@pytest.mark.parametrize("options", [{"encoding": "nope"}, {"encoding": "zip"}, {"delimiter": 'a"'}, {"sheet": "x"}])
def test_an_unusable_option_is_rejected(open_content, options):
    with pytest.raises(OptionError, match=f"{next(iter(options))}"):
        open_content(CLEAN, options=options)


@pytest.mark.parametrize("before", [0, 60_000])
@pytest.mark.parametrize(
    "texts",
    [
        ['"opens and never closes', "plain", "more"],
        ['"opens here', "plain", 'closes here"'],
        ['"Quoted" and then more', 'a 5" disk', '"'],
    ],
)
def test_unpaired_quotes_in_a_tsv_are_text(open_content, texts, before):
    lines = "plain words in a row of some length\tx\n" * before + "".join(f"{text}\ty\n" for text in texts)
    batches = list(open_content("text\tlabel\n" + lines, "data.tsv").iterate_batches())
    assert sum(batch.table.num_rows for batch in batches) == before + 3
    assert batches[-1].table["text"].to_pylist()[-3:] == texts


def test_an_unclosed_quote_does_not_consume_the_next_row(open_content):
    source = open_content('id,text,label\n1,"never closed,a\n2,"closed",b\n')
    assert read_rows(source) == [["1", '"never closed', "a"], ["2", "closed", "b"]]
    assert "quotes" in source.notices[0]


def test_a_cell_may_span_many_chunks(open_content):
    cell = 'a line, with "quotes"\n' * 200_000
    assert read_rows(open_content(format_csv([["text", "label"], [cell, "a"], ["b", "c"]]))) == [
        [cell, "a"],
        ["b", "c"],
    ]


@pytest.mark.parametrize(
    ("content", "hints", "columns"),
    [
        ("39, State-gov, <=50K\n50, Private, >50K\n38, Private, <=50K\n", {}, ["1", "2", "3"]),
        ("ham\tsee you\nspam\twin now\nham\tok\n", {}, ["1", "2"]),
        ("a;1,5;x\nb;2,5;y\n", {}, ["1", "2", "3"]),
        ("5.1  3.5 a\n 4.9 3.0  b\n", {}, ["1", "2", "3"]),
        ("red,,\nblue,2,x\nred,3,y\nblue,4,x\n", {}, ["1", "2", "3"]),
        ("win now,spam\nsee you,ham\n", {"target": "2"}, ["1", "2"]),
        ("colour,kind\nred,a\nblue,b\n", {}, ["colour", "kind"]),
        ("text,spam\nwin,spam\nhi,ham\n", {"target": "SPAM"}, ["text", "spam"]),
        ("2023,2024,y\n1,2,a\n3,4,b\n", {"target": "y"}, ["2023", "2024", "y"]),
        ("2023,2024\n1,2\n3,4\n", {"target": "2024"}, ["2023", "2024"]),
        ("name,2023,score\nann,1,5\nbob,2,6\n", {}, ["name", "2023", "score"]),
        ("0,1,2\n0.5,1.5,a\n2.5,3.5,b\n", {}, ["0", "1", "2"]),
        (",text,label\n0,good,a\n1,bad,b\n", {}, ["1", "text", "label"]),
        ("x,x,label\n1,2,a\n", {}, ["x", "x (2)", "label"]),
        ("色泽，好瓜\n绿，是\n黑，否\n", {}, ["色泽", "好瓜"]),
        ('"a" "kind"\n"1" 2 "x y"\n"2" 3 "z"\n', {}, ["1", "a", "kind"]),
        ("1,good\n0,bad\n1,label\n", {}, ["1", "2"]),
        ("tags,kind\na|b|c,x\nd|e|f,y\ng|h|i,x\n", {}, ["tags", "kind"]),
    ],
)
def test_the_first_row_is_a_header_unless_it_looks_like_data(open_content, content, hints, columns):
    source = open_content(content, **hints)
    assert source.columns == columns
    assert len(read_rows(source)) == content.count("\n") - (not source.headerless)
    assert source.headerless == (columns[:2] == ["1", "2"])


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("one, two,2,no\n", "4 cells, but the header has 3"),
        ("cut short,2", "2 cells, but the header has 3"),
        ('"cut sho', "quote there is not closed"),
    ],
)
def test_an_invalid_last_row_of_a_large_file_is_located(open_content, last, cause):
    with pytest.raises(DataError, match=f"(?s)data.csv line 60004 .*{cause}"):
        read_rows(open_content(f'{HEADER}\n"two\nlines",1,no\n{ASCII_ROWS}{last}'))


def test_rows_that_are_all_too_long_do_not_turn_the_header_into_a_title(open_content):
    with pytest.raises(DataError, match="line 2 has 4 cells"):
        read_rows(open_content("review,kind\n" + "good, cheap, fast,a\n" * 9))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\n \n,,\n", "is empty"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
        (b"<!DOCTYPE html><html>Not found</html>", "web page"),
        (b"text,label,label\na,b,c\n", "two columns"),
    ],
)
def test_non_tabular_content_is_rejected(open_content, content, message):
    with pytest.raises(DataError, match=message):
        read_rows(open_content(content))


def test_a_header_alone_has_columns_and_no_rows(open_content):
    source = open_content(HEADER)
    assert (source.columns, read_rows(source)) == (NAMES, [])


def test_columns_are_in_the_requested_order(open_content):
    source = open_content(CLEAN)
    assert next(source.iterate_batches(["label", "text"])).table.schema.names == ["label", "text"]
    with pytest.raises(DataError, match='no column "nope"'):
        source.iterate_batches(["nope"])


@pytest.mark.parametrize(
    "lines",
    [
        ["good, cheap", "bad, slow", "fine, really", "so, so"],
        ["good,cheap", "bad,slow", "fine,really", "so,so"],
        ["one line, alone"],
        ['"quoted" start', "", "a\ttab", "x; y"],
        ["很好，很快", "太慢，难吃", "一般，还行", "不错，再来"],
        ["label this", "text me", "call now"],
        ["Hello", "I paid 5, then 6", "ok, thanks", "no, sorry"],
        ["first", "", "body", "last"],
        ["body wash", "call me", "ring me"],
        ["", " "],
    ],
)
def test_plain_lines_are_not_split_at_commas(open_content, lines):
    source = open_content("\n".join(lines) + "\n", "new.txt", expected=["body"], lines=True)
    assert (source.columns, source.notices) == (["body"], [])
    assert read_rows(source) == [[line] for line in lines]


@pytest.mark.parametrize("name", ["new.csv", "new"])
@pytest.mark.parametrize(
    ("content", "expected", "texts"),
    [
        ('id,Body\n1,"a, b"\n', "Body", ["a, b"]),
        ('body\na, b\n"c, d"\n""\ne, f\n', "body", ["a, b", "c, d", "", "e, f"]),
        ("see you\tham\nwin now\tspam\n", "1", ["see you", "win now"]),
        ("ham,see you\nspam,win now\nham,ok\nspam,buy\n", "2", ["see you", "win now", "ok", "buy"]),
    ],
)
def test_a_table_is_detected_when_lines_are_allowed(open_content, name, content, expected, texts):
    source = open_content(content, name, expected=[expected], lines=True)
    assert next(source.iterate_batches([expected])).table[0].to_pylist() == texts


def test_sentences_in_a_csv_without_a_header_are_lines(open_content):
    lines = [
        "the parcel came late, and it was wet",
        "I was charged twice this month",
        "well, it works, I think",
    ]
    source = open_content("\n".join(lines), "new.csv", expected=["body"], lines=True)
    assert (source.columns, read_rows(source)) == (["body"], [[line] for line in lines])


@pytest.mark.parametrize("options", [{}, {"encoding": "gbk"}])
def test_the_byte_0x80_is_the_euro_sign_in_gbk(open_content, options):
    content = "text,label\n发票金额不对，请退还#12,账单\n包裹还在仓库，运费5#,物流\n".encode("gbk").replace(
        b"#", b"\x80"
    )
    assert read_rows(open_content(content, options=options))[1] == ["包裹还在仓库，运费5€", "物流"]


@pytest.mark.parametrize("before", [0, 60_000])
@pytest.mark.parametrize("row", [["a\rb", "1", "no"], ["a", "1", "no\rmore\rtext"]])
def test_a_lone_cr_stays_in_its_cell_among_lf_lines(open_content, row, before):
    content = f"{HEADER}\nx,1,yes\n" + "x,1,yes\n" * before + ",".join(row) + "\ny,2,no\rz,3,no\n"
    assert read_rows(open_content(content))[-3:] == [row, ["y", "2", "no"], ["z", "3", "no"]]


@pytest.mark.parametrize("has_option", [False, True])
@pytest.mark.parametrize("delimiter", ["_!_", "::", "|~|", "\1"])
def test_a_delimiter_may_have_several_characters(open_content, delimiter, has_option):
    rows = [["101", "账单", "发票金额不对"], ["102", "物流", "包裹还在仓库,请查"], ["103", "账单", '请退"款"']]
    content = "".join(delimiter.join(row) + "\n" for row in rows)
    source = open_content(content, "data.txt", {"delimiter": delimiter} if has_option else {}, target="2")
    assert read_rows(source) == rows


def test_python_bytes_literals_are_decoded(open_content):
    texts = ["café – it's", 'a "line"\nand \\ more']
    source = open_content(format_csv([["text", "label"], *([str(text.encode()), "a"] for text in texts)]))
    assert read_rows(source) == [[text, "a"] for text in texts]
    assert '"text"' in source.notices[0]
