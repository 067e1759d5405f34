from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamsift.campaigns.dates import DateOrder, parse_dates

DATE = datetime(2024, 5, 6, 20, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    "value",
    [
        "2024-05-06T22:05:00+02:00",
        "2024/05/06 20:05",
        "1715025900",
        "1715025900000",
        "Mon, 06 May 2024 20:05:00 +0000",
        "Monday, May 6, 2024 at 8:05:00\u202fPM UTC",
        "06.05.24, 20:05",
    ],
)
def test_common_formats_are_parsed(value):
    assert parse_dates([value, ""], DateOrder.DAY_FIRST) == [DATE, None]


def test_date_order_is_inferred_from_the_whole_column_and_never_guessed():
    assert parse_dates(["6/5/24 20:05", "13/5/24"], None)[0] == DATE
    assert parse_dates(["5/6/24, 8:05 PM", "5/13/24"], None)[0] == DATE
    assert parse_dates(["5/6/24 20:05"], None) == [None]
    assert parse_dates(["5/6/24", "5/13/24", "13/5/24"], None) == [None] * 3


def test_value_without_a_date_is_ignored():
    assert parse_dates(["20:05", "never", "7", "2024"], None) == [None] * 4


@given(st.text("0123456789/:.-+ TZe", max_size=30) | st.text(max_size=10))
def test_arbitrary_value_gives_utc_or_none(value):
    [date] = parse_dates([value], DateOrder.DAY_FIRST)
    assert date is None or date.tzinfo == UTC
