import pandas as pd
import pytest

from flexhall.bidding.markets.calendar import DailyEventCalendar, UniformCalendar

EASTERN = "America/New_York"


def list_block_starts(calendar, day):
    """Return the local start time of each block of one day."""
    midnight = pd.Timestamp(day, tz=calendar.timezone)
    end_s = (midnight + pd.DateOffset(days=1)).timestamp()
    starts_s = [midnight.timestamp()]
    while (next_start_s := calendar.get_block_end_s(starts_s[-1])) < end_s:
        starts_s.append(next_start_s)
    return pd.to_datetime(starts_s, unit="s", utc=True).tz_convert(calendar.timezone)


@pytest.mark.parametrize(
    ("timezone", "day", "block_count"),
    [
        (EASTERN, "2024-06-03", 48),
        (EASTERN, "2024-03-10", 46),
        (EASTERN, "2024-11-03", 50),
        ("Asia/Kathmandu", "2024-06-03", 48),
    ],
    ids=["ordinary", "clocks_forward", "clocks_back", "quarter_hour_offset"],
)
def test_half_hour_blocks_match_pandas_date_range(timezone, day, block_count):
    starts = list_block_starts(UniformCalendar(timezone, gate_lead_s=0, block_s=1800), day)

    assert list(starts) == list(pd.date_range(day, periods=block_count, freq="30min", tz=timezone))


def test_last_block_of_day_ends_at_midnight():
    calendar = UniformCalendar("UTC", gate_lead_s=0, block_s=7 * 3600)

    assert calendar.get_block_end_s(22 * 3600) == 24 * 3600


def test_clock_change_ends_long_block():
    calendar = UniformCalendar(EASTERN, gate_lead_s=0, block_s=6 * 3600)

    assert list(list_block_starts(calendar, "2024-03-10").hour) == [0, 3, 6, 12, 18]


def test_event_is_the_only_block_that_accepts_bid():
    calendar = DailyEventCalendar(EASTERN, 0, event_start_s=14.5 * 3600, event_duration_s=7200)

    starts = list_block_starts(calendar, "2024-06-03")[13:18]

    assert list(starts.strftime("%H:%M")) == ["13:00", "14:00", "14:30", "16:30", "17:00"]
    is_open = [calendar.accepts_bid(start.timestamp()) for start in starts]
    assert is_open == [False, False, True, False, False]
