"""Errors, notices and descriptions of the readers in Chinese."""

import pytest

from pusu.errors import DataError
from pusu.io.readers.detection import open_files
from pusu.translation import translate_message


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "zh")
    return tmp_path / "a.csv"


def test_a_description_and_a_notice_are_translated_but_the_cells_are_not(path):
    path.write_text("commas\n\ntext,label\nx,a\ny,b\n", encoding="utf-8")
    source = open_files(path)
    assert translate_message(source.description) == "CSV, UTF-8, 逗号分隔, 表头在第 3 行"
    assert list(map(translate_message, source.notices)) == [f'{path} 第 1 行："commas" 被视为标题，已略去。']


def test_an_error_is_translated_with_its_location_and_fragments(path):
    path.write_text("text,label\nx,a\ny\nz,b\n", encoding="utf-8")
    with pytest.raises(DataError, match="line 3 has 1 cell") as error_info:
        list(open_files(path).iterate_batches())
    assert translate_message(error_info.value).startswith(f"{path} 第 3 行有 1 个单元格，但表头有 2 个")
