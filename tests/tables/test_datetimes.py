import pandas as pd
import pytest

from flexhall.tables import parse_dates, parse_timestamps


@pytest.mark.parametrize(
    "cell",
    [
        "2025-03-14 13:30",
        "3/14/2025 1:30 PM",
        "14-Mar-25 13:30",
        "202503141330",
        "2025-03-14T08:30-05",
        "2025-03-14T19:00+0530",
        "2025-03-14T19:00+05:30",
        "2025-03-14 08:30 EST",
        "1741959000",
        "45730.5625",
    ],
)
def test_parse_timestamps_accepts_format(make_column, cell):
    assert list(parse_timestamps(make_column([cell]))) == [pd.Timestamp("2025-03-14T13:30Z")]


def test_parse_timestamps_resolves_repeated_hour_by_row_order(make_column):
    column = make_column(["2024-11-03 01:00", "2024-11-03 01:00"], timezone="America/New_York")
    assert list(parse_timestamps(column).hour) == [5, 6]


def test_parse_dates_corrects_excel_day_month_swap(make_column):
    column = make_column(["2025-11-03", "2025-12-03", "2025-03-13", "2025-03-14"])
    assert list(parse_dates(column)) == list(pd.date_range("2025-03-11", "2025-03-14"))
    assert [note.code for note in column.sheet.notes] == ["corrected_day_month_swap"]


def test_parse_dates_keeps_monthly_dates_with_warning(make_column):
    column = make_column(["2025-01-03", "2025-02-03", "2025-03-03"])
    assert list(parse_dates(column).month) == [1, 2, 3]
    assert [note.code for note in column.sheet.notes] == ["suspected_day_month_swap"]
