import io
import json
import pickle
import zipfile
from collections import Counter

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reader_support import read_rows

from pusu.errors import DataError
from pusu.io.readers import archive
from pusu.io.readers.detection import open_files


def test_subdirectory_names_are_labels(write_file):
    write_file("docs/体育/1.txt", "比赛非常精彩，观众都很满意".encode("gbk"))
    write_file("docs/体育/2.txt", "球队".encode("gbk") + b"\x81 " + "赢了".encode("gbk"))
    write_file("docs/财经/old/3", "股票")
    write_file("docs/财经/4.txt", "银行".encode("utf-16"))
    write_file("docs/财经/5.txt", "今天的市场表现不错，投资者很高兴".encode("gbk"))
    write_file("docs/财经/.DS_Store", b"\0\1\2")
    write_file("docs/README", "about")
    source = open_files("docs")
    assert [(row["label"], row["text"].split()[-1][:2]) for row in read_rows(source)] == [
        *[("体育", "比赛"), ("体育", "赢了")],
        *[("财经", "银行"), ("财经", "今天"), ("财经", "股票")],
    ]
    read_rows(source)
    left_out, guessed, damaged = source.notices
    assert "README" in left_out
    assert "as GBK" in guessed
    assert "2.txt" in damaged


def test_classes_at_an_unclear_level_are_rejected(write_file):
    for name in ("2023/pos", "2023/neg", "2024/pos", "2024/neg"):
        write_file(f"docs/{name}/1.txt", "text")
    with pytest.raises(DataError, match="which are the classes"):
        open_files("docs")


def test_a_directory_without_classes_is_documents_to_classify(write_file):
    write_file("new/1.txt", "one\ntwo")
    assert read_rows(open_files("new", expected=["body"], lines=True)) == [{"body": "one\ntwo"}]


def test_a_partitioned_directory_has_the_columns_in_its_paths(write_file):
    write_file("table/label=a%20b/part-0.csv", "x,y\n1,2\n")
    write_file("table/label=c/part-0.csv", "x,y\n3,4\n")
    write_file("table/_SUCCESS", "")
    assert read_rows(open_files("table"), ["label", "x"]) == [
        {"label": "a b", "x": "1"},
        {"label": "c", "x": "3"},
    ]


def count_labels(source):
    return Counter(row["label"] for row in read_rows(source, ["label"]))


@pytest.mark.parametrize(
    "content",
    [b"\x89PNG\r\n\x1a\n" + bytes(40), b"%PDF-1.7\n1 0 obj", bytes(range(256)) * 4],
    ids=["png", "pdf", "other"],
)
def test_a_binary_file_among_documents_is_left_out(write_file, content):
    for name, data in {"a/1.txt": "one", "a/2.scan": content, "b/3.txt": "three"}.items():
        write_file(f"docs/{name}", data)
    source = open_files("docs")
    assert read_rows(source) == [{"label": "a", "text": "one"}, {"label": "b", "text": "three"}]
    assert source.list_document_files() == ["docs/a/1.txt", "docs/b/3.txt"]
    assert source.notices == ["docs/a/2.scan is not text, and was left out."]


@pytest.mark.parametrize("path", ["docs", "docs/*"])
@pytest.mark.parametrize("names", [("pos.txt", "neg.txt"), ("reviews.pos", "reviews.neg")])
def test_each_file_of_lines_is_a_class(write_file, path, names):
    write_file(f"docs/{names[0]}", "good, really\n\nfine film\nso good\n")
    write_file(f"docs/{names[1]}", "bad film\nawful, truly\n")
    source = open_files(path)
    assert count_labels(source) == {"pos": 3, "neg": 2}
    assert "names of the files are the labels" in source.notices[-1]


@pytest.mark.parametrize(
    ("names", "content"), [(("1.txt", "2.txt"), "a b\nc d e\n"), (("jan.csv", "feb.csv"), "x,y\n1,2\n")]
)
def test_numbered_files_and_tables_are_not_classes(write_file, names, content):
    for name in names:
        write_file(f"docs/{name}", content)
    assert "label" not in open_files("docs").columns


@pytest.mark.parametrize("path", ["t", "t/*/*.csv", "t/**/*.csv", "memory://{}/t", "memory://{}/t/*/*.csv"])
def test_partition_columns_are_found_and_spark_metadata_is_skipped(write_file, tmp_path, path):
    names = ["year=2023/part-0.csv", "year=2024/part-0.csv", "_temporary/part-1.csv", "_committed_17", "_started_17"]
    for name in names:
        write_file(f"t/{name}", "x,label\n1,a\n")
        fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/t/{name}", b"x,label\n1,a\n")
    rows = read_rows(open_files(path.format(tmp_path.name)))
    assert rows == [{"x": "1", "label": "a", "year": year} for year in ("2023", "2024")]


def test_one_file_has_only_the_partition_columns_that_the_model_expects(write_file):
    name = write_file("run=7/year=2024/part-0.csv", "x,label\n1,a\n")
    assert open_files(name).columns == ["x", "label"]
    assert open_files(name, expected=["x", "year"]).columns == ["x", "label", "year"]


@pytest.fixture
def write_delta_commit(write_file):
    for index in range(3):
        pq.write_table(pa.table({"part": [index]}), write_file(f"t/p {index}.parquet", ""))
    return lambda version, *actions: write_file(f"t/_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)))


def test_a_delta_table_has_only_the_files_of_its_latest_version(write_delta_commit):
    write_delta_commit(0, {"add": {"path": "p%200.parquet"}})
    addition = {"path": "p%201.parquet", "partitionValues": {"label": "a"}}
    write_delta_commit(1, {"add": addition}, {"remove": {"path": "p%200.parquet"}})
    assert read_rows(open_files("t")) == [{"part": 1, "label": "a"}]
    for path in ("t/*.parquet", "."):
        with pytest.raises(DataError, match="Delta Lake"):
            open_files(path)


def test_a_delta_log_is_replayed_from_its_checkpoint(write_delta_commit):
    write_delta_commit(11, {"add": {"path": "p%202.parquet"}})
    with pytest.raises(DataError, match=r"Delta Lake.*version 0 is missing"):
        open_files("t")
    checkpoint = pa.table({"add": [{"path": "p%201.parquet"}, None], "metaData": [None, {"id": "1"}]})
    pq.write_table(checkpoint, f"t/_delta_log/{10:020}.checkpoint.parquet")
    assert read_rows(open_files("t")) == [{"part": 1}, {"part": 2}]
    write_delta_commit(12, {"add": {"path": "p%202.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(DataError, match="deletion vectors"):
        open_files("t")


def create_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("root", ["", "tickets/"])
def test_a_zip_archive_is_read_as_a_directory(write_file, tmp_path, root):
    members = {f"{root}a/1.txt": "one", f"{root}b/2.txt": "two", "__MACOSX/a/._1.txt": b"\0\5"}
    source = open_files(write_file("download", create_zip(members)))
    for copy in (source, pickle.loads(pickle.dumps(source))):
        assert read_rows(copy) == [{"label": "a", "text": "one"}, {"label": "b", "text": "two"}]
    assert source.paths == list(tmp_path.iterdir())


def test_a_zip_archive_may_hold_splits_of_tables(write_file):
    members = {"README.md": "about", "train.csv": "x,label\n1,a\n", "test.csv": "x,label\n2,b\n"}
    assert read_rows(open_files(write_file("a.zip", create_zip(members)))) == [{"x": "1", "label": "a"}]


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_member_names_without_the_utf8_flag_are_decoded(write_file, encoding):
    labels = ["体育新闻", "财经报道"]
    placeholders = [letter * len(label.encode(encoding)) for letter, label in zip("XY", labels, strict=True)]
    data = create_zip({f"{placeholder}/1.txt": "text" for placeholder in placeholders})
    for placeholder, label in zip(placeholders, labels, strict=True):
        data = data.replace(placeholder.encode(), label.encode(encoding))
    assert set(count_labels(open_files(write_file("a.zip", data)))) == set(labels)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a.csv": "0" * 3_000_000}, "more than 200 times its size"),
        (dict.fromkeys("abcd", ""), "more than 3 files"),
        ({"inner.zip": create_zip({"a.csv": "x"})}, "archive inside an archive"),
    ],
    ids=["expansion", "count", "nesting"],
)
def test_an_archive_over_a_limit_is_rejected(write_file, monkeypatch, members, message):
    monkeypatch.setattr(archive, "MAX_UNCHECKED_ARCHIVE_BYTES", 2**20)
    monkeypatch.setattr(archive, "MAX_ARCHIVE_MEMBERS", 3)
    with pytest.raises(DataError, match=message):
        open_files(write_file("a.zip", create_zip(members)))
