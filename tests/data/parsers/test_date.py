import random
from datetime import date, datetime, time, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from pusu.data.cells import CellError
from pusu.data.parsers.date import read_dates


def read_parts(cells, order=None):
    columns = read_dates(cells, order)
    return list(zip(*([[*column.values, None][code] for code in column.codes] for column in columns), strict=True))


@pytest.mark.parametrize("repeat_count", [1, 40])
@pytest.mark.parametrize(
    ("cell", "hour"),
    [
        ("2024-03-25", None),
        ("2024/3/25", None),
        ("25.03.2024", None),
        ("25/03/24", None),
        ("3/25/2024", None),
        ("24年3月25日", None),
        ("25-Mar-24", None),
        ("March 25th, 2024", None),
        ("Monday, 25 March 2024", None),
        ("2024年3月25日", None),
        ("２０２４年３月２５日 星期一", None),
        (20240325, None),
        (date(2024, 3, 25), None),
        ("2024-03-25 14:05:09", "14"),
        ("2024-03-25T14:05:09.123Z", "14"),
        ("2024-03-25T23:05:09-08:00", "23"),
        ("3/25/2024 2:05 PM", "14"),
        ("3/25/2024 12:05:00 am", "0"),
        ("2024年3月25日 下午2:05", "14"),
        ("2024年3月25日14时05分", "14"),
        ("Mon, 25 Mar 2024 14:05:09 +0100", "14"),
        ("Mon Mar 25 14:05:09 PDT 2024", "14"),
        (1711375509, "14"),
        (datetime(2024, 3, 25, 14, 5), "14"),
        (datetime(2024, 3, 25, 23, 5, tzinfo=timezone(timedelta(hours=-8))), "23"),
    ],
)
def test_a_date_gives_its_month_weekday_and_hour(cell, hour, repeat_count):
    expected = [("March", "Monday", hour)] * repeat_count
    assert read_parts([cell] * repeat_count) == expected
    assert read_parts(pa.array([cell] * repeat_count)) == expected


def test_missing_dates_have_no_parts():
    missing = (None, None, None)
    assert read_parts([None, " ", "N/A", "0000-00-00", np.datetime64("NaT", "s")]) == [missing] * 5
    assert read_parts(pa.array([None], pa.timestamp("ns"))) == [missing]


def test_the_order_resolves_an_ambiguous_date():
    assert read_parts(["03/04/2024"], "dmy") == [("April", "Wednesday", None)]
    assert read_parts(["03/04/2024"], "mdy") == [("March", "Monday", None)]
    assert read_parts(["24/06/17", "24/6/3", "24.06.17"], "ymd") == [("June", "Monday", None)] * 3


@pytest.mark.parametrize("repeat_count", [1, 40])
@pytest.mark.parametrize("cell", ["14:05", "14:05:09", "2:05 PM", "下午2:05", time(14, 5, 9, 123)])
def test_a_time_alone_gives_its_hour(cell, repeat_count):
    assert (
        read_parts([cell] * repeat_count)
        == read_parts(pa.array([cell] * repeat_count))
        == [(None, None, "14")] * repeat_count
    )


@pytest.mark.parametrize(
    "cell",
    [
        "2023-02-29",
        "0000-01-21",
        "2024-03-25 2PM+02:00:12",
        "2024-03-25 24:00",
        "13/13/2024",
        "1.2.10",
        "soon at 10:31:07",
    ],
)
def test_an_invalid_date_is_quoted_verbatim_with_its_row(cell):
    with pytest.raises(CellError) as error_info:
        read_dates(pa.array(["2024-03-25"] * 40 + [cell]), None)
    assert error_info.value.row == 40
    assert f'"{cell}"' in error_info.value.cause


@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M", "%b %d, %Y %I:%M %p", "%Y-%m-%dT%H:%M:%S.%f+02:00"]
)
def test_formatted_and_typed_timestamps_agree_with_datetime(date_format):
    rng = random.Random(0)
    times = [datetime(1950, 1, 1) + timedelta(seconds=rng.randrange(3 * 10**9)) for _ in range(300)]
    expected = [(f"{item:%B}", f"{item:%A}", str(item.hour)) for item in times]
    assert read_parts(pa.array([item.strftime(date_format) for item in times]), "dmy") == expected
    assert read_parts(pa.array(times)) == expected
