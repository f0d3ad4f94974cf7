import pickle

import pytest
from reader_support import CSV, read_rows

from pusu.errors import DataError
from pusu.io.readers.detection import open_files


@pytest.mark.parametrize("paths", ["in [1]", "in [1]/*", "**/?.*", ["in [1]/a.csv", "in [1]/[bc].*"]])
def test_several_files_match_columns_by_name(write_file, paths):
    write_file("in [1]/a.csv", "text,label\nx,a\n")
    write_file("in [1]/b.tsv", "LABEL\t Text\nb\ty\n")
    write_file("in [1]/c.jsonl", '{"text": "z"}')
    source = open_files(paths)
    expected = [{"text": "x", "label": "a"}, {"text": "y", "label": "b"}, {"text": "z", "label": None}]
    assert read_rows(source) == expected
    assert [read_rows(shard) for shard in pickle.loads(pickle.dumps(source.list_shards()))] == [
        [row] for row in expected
    ]
    assert [path.name for path in source.paths] == ["a.csv", "b.tsv", "c.jsonl"]
    progress = [batch.progress for batch in source.iterate_batches()]
    assert progress == sorted(progress) and progress[-1] == 1


def test_a_column_that_one_file_lacks_is_an_error_only_if_requested(write_file):
    source = open_files([write_file("a.csv", CSV), write_file("b.csv", "text,label\nx,a\n"), write_file("c.csv", "")])
    assert len(read_rows(source, ["text", "label"])) == 3
    assert source.notices == ["c.csv is empty."]
    with pytest.raises(DataError, match=r'b\.csv has no column "n"'):
        read_rows(source)
