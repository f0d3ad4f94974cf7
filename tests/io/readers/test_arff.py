import pyarrow as pa
import pytest
from reader_support import list_locations, read_rows

import pusu
from pusu.errors import DataError
from pusu.io.readers.detection import open_files

ARFF = """% a comment
@RELATION r
@attribute 'the size' REAL
@attribute note string
@attribute class{1, 2,'a b'}
@data
"""


def test_arff_is_read_dense_and_sparse(write_file):
    source = open_files(write_file("a.txt", ARFF + "1.5, 'it\\'s, 5%', 2\n% skip\n?,'?','a b' % why\n{1 \"x y\"}\n"))
    assert [list(row.values()) for row in read_rows(source)] == [
        [1.5, "it's, 5%", "2"],
        [None, "?", "a b"],
        [0.0, "x y", "1"],
    ]
    assert pa.types.is_dictionary(next(source.iterate_batches()).table["class"].type)
    assert (source.columns[0], list_locations(source)[1]) == ("the size", "a.txt line 9")


@pytest.mark.parametrize("row", ["1,a", "one,a,1", "1,'a,1", "{7 1}", "1,a,{2}"])
def test_an_invalid_arff_row_is_located(write_file, row):
    with pytest.raises(DataError, match=r"a\.arff line 8"):
        read_rows(open_files(write_file("a.arff", f"{ARFF}1,a,1\n{row}\n")))


def test_comments_and_multiline_declarations_are_read(write_file):
    content = """@relation r % a note
@attribute share {5%, 10%} % see {notes}
@attribute size numeric % it's in cm
@attribute label
{ a, % the first
  b
}
@data % rows follow
5%,1,b % checked, twice
10%,2,b% it's fine
{0 10%, 1 3} % sparse
"""
    rows = [list(row.values()) for row in read_rows(open_files(write_file("a.arff", content)))]
    assert rows == [["5%", 1, "b"], ["10%", 2, "b"], ["10%", 3, "a"]]


def test_row_weights_are_used_in_training(write_file):
    name = write_file("a.arff", ARFF + "1,x,1\n2,y,2,{3}\n{0 3, 1 z, 2 2}, {2}\n{0 4, 1 z} {4}\n")
    model = pusu.train(name, "class", method="textbook").model_
    assert (model.class_counts.tolist(), list(model.schema.kinds)) == ([5, 5], ["the size", "note"])


@pytest.mark.parametrize(
    ("java_format", "cell", "expected"),
    [
        ("dd/MM/yyyy", "02/06/2024", "2024-06-02"),
        ("MM/dd/yy hh:mm a", "02/06/24 03:04 PM", "2024-02-06 15:04:00"),
        ("yyyy-MM-dd'T'HH:mm:ss", "2024-02-06T01:02:03", "2024-02-06 01:02:03"),
        ("HH:mm", "08:30", "08:30"),
    ],
)
def test_dates_are_read_in_the_declared_format(write_file, java_format, cell, expected):
    name = write_file("a.arff", f'@relation r\n@attribute day date "{java_format}"\n@data\n"{cell}"\n?\n')
    assert read_rows(open_files(name)) == [{"day": expected}, {"day": None}]
