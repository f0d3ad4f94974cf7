import pytest
from reader_support import list_locations, read_rows

from pusu.io.readers.detection import open_files


def test_fasttext_lines_give_label_and_text(write_file):
    source = open_files(write_file("a.txt", "__label__a good, very\n\nbad one __label__b\nno label\n"))
    assert [list(row.values()) for row in read_rows(source)] == [
        ["a", "good, very"],
        ["b", "bad one "],
        [None, "no label"],
    ]
    assert list_locations(source)[1] == "a.txt line 3"


def test_fasttext_with_several_labels_gives_lists(write_file):
    source = open_files(write_file("a.txt", "__label__a x\n__label__a __label__b y\n"))
    assert read_rows(source, ["text"]) == [{"text": "x"}, {"text": "y"}]
    assert [row["label"] for row in read_rows(source)] == [["a"], ["a", "b"]]


@pytest.mark.parametrize(
    ("line", "label", "text"),
    [
        ("__label__a one\rtwo", "a", "one\rtwo"),
        ("__label__team\xa0a one two", "team\xa0a", "one two"),
        ("__label__a\xa0one\xa0two", "a", "one two"),
        ("__label__a,one, two", "a", "one, two"),
    ],
)
def test_a_fasttext_label_ends_at_a_space_or_a_comma(write_file, line, label, text):
    source = open_files(write_file("a.txt", f"{line.partition('\r')[0]}\n{line}\n"))
    assert read_rows(source)[1:] == [{"label": label, "text": text}]


TEXTS = [
    f"the {noun} {verb}" for noun in ("box", "fee", "second parcel") for verb in ("is late", "broke", "is due, again")
]


def test_repeated_first_words_are_labels(write_file):
    rows = [{"label": ["billing", "delivery"][index % 2], "text": text} for index, text in enumerate(TEXTS)]
    source = open_files(write_file("a.txt", "".join(f"{row['label']} {row['text']}\n" for row in rows)))
    assert read_rows(source) == rows
    assert "first word" in source.notices[0]


def test_sentences_that_start_alike_have_no_labels(write_file):
    content = "".join(f"{'the' if index % 2 else 'my'} order and {text}\n" for index, text in enumerate(TEXTS))
    assert "label" not in open_files(write_file("a.txt", content)).columns


def test_labels_are_detected_before_long_documents(write_file):
    content = "".join(f"topic{index % 40} {'some words ' * (100 + index)}topic{index % 40}\n" for index in range(200))
    assert open_files(write_file("a.txt", content)).columns == ["label", "text"]
