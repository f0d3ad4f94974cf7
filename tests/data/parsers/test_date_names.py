from datetime import datetime

import pytest
from babel.dates import format_date, format_datetime

from pusu.data.parsers.date import parse_date_candidates
from pusu.data.parsers.date_names import LANGUAGES

DATETIMES = [datetime(2024, month, 13 + month, 2 * month - 1, 5) for month in range(1, 13)]


@pytest.mark.parametrize("language", [*LANGUAGES, "ja", "ko", "zh"])
def test_each_month_is_read_in_the_formats_of_the_language(language):
    for value in DATETIMES:
        for style in ("full", "long", "medium"):
            text = format_date(value, style, locale=language)
            assert list(parse_date_candidates(text).values()) == [parse_date_candidates(value.date())[""]], text
        text = format_datetime(value, "medium", locale=language)
        assert list(parse_date_candidates(text).values()) == [parse_date_candidates(value)[""]], text


@pytest.mark.parametrize(
    "text", ["3. Marz 2024 um 14:05 Uhr", "3 MARS 2024 à 14h05", "2024. 3. 3. 오후 2:05", "03-mrz-24 14:05"]
)
def test_typed_dates_are_read(text):
    assert parse_date_candidates(text) == parse_date_candidates(datetime(2024, 3, 3, 14, 5))


@pytest.mark.parametrize("text", ["12 boxes 2024", "room 3 mars 2024", "31 février 2024", "3 mars 2024 was late"])
def test_other_words_between_numbers_are_not_dates(text):
    assert parse_date_candidates(text) == {}
