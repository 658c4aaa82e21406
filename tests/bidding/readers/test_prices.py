"""`read_prices` on market exports and plain tables."""

import numpy as np
import pandas as pd
import pytest

from flexhall import InputError, read_prices

EASTERN = "America/New_York"
HOURLY_TIMES = pd.date_range("2024-05-13", periods=9, freq="h")
HOURLY_TABLE = pd.DataFrame({"time": HOURLY_TIMES, "price": np.arange(1.0, 10)})

# Each has the prices 31.5 and -2.25 $/MWh for the first two hours of 2024-05-13.
CSV_VARIANTS = {
    "reference": "time,energy_usd_per_mwh\n2024-05-13 00:00,31.5\n2024-05-13 01:00,-2.25\n",
    "european": "Spot prices\n\nTime;Price ($/MWh)\n"
    "13.05.2024 01:00;-2,25\n13.05.2024 00:00;31,5\n",
    "dollar_signs": "Date,Time,LMP\n,,$/MWh\n2024-05-13,00:00,$31.50\n2024-05-13,01:00,-$2.25\n",
    "usd_per_kwh": "timestamp,Price ($/kWh)\n1715558400,0.0315\n1715562000,-0.00225\n",
    "usd_per_kwhr": "timestamp,Energy ($/kWhr)\n1715558400,0.0315\n1715562000,-0.00225\n",
    "cent_per_mwh": "timestamp,Energy (cent/MWh)\n1715558400,3150\n1715562000,-225\n",
    "cent_per_kwh": "timestamp,Energy (cent/kWh)\n1715558400,3.15\n1715562000,-0.225\n",
    "cents_per_kwh": "time,price\n,cents/kWh\n2024-05-13 00:00,3.15\n2024-05-13 01:00,-0.225\n",
    "interval_end": "Interval End,Energy,LMP\n2024-05-13 01:00,1,31.5\n2024-05-13 02:00,1,-2.25\n",
    "energy_amounts": "time,Energy (MWh),Price ($/MWh)\n"
    "2024-05-13 00:00,3,31.5\n2024-05-13 01:00,4,-2.25\n",
    "hour_ending_clock": "Date,Hour Ending,LMP\n2024-05-13,01:00,31.5\n2024-05-13,02:00,-2.25\n",
    "hour_ending_number": "Date,HE,LMP\n2024-05-13,1,31.5\n2024-05-13,2,-2.25\n",
    "hour_number": "Date,Hour,LMP\n2024-05-13,0,31.5\n2024-05-13,1,-2.25\n",
    "no_header": "2024-05-13 00:00,31.5\n2024-05-13 01:00,-2.25\n",
}


@pytest.fixture
def read_csv(write_file):
    def write_and_read(text):
        return read_prices(write_file(text, "prices.csv"))

    return write_and_read


def parse_eastern_time_s(text):
    return pd.Timestamp(text, tz=EASTERN).timestamp()


def make_pjm_export(times, **columns):
    time_format = "%m/%d/%Y %I:%M:%S %p"
    return pd.DataFrame(
        {
            "datetime_beginning_utc": times.tz_convert("UTC").strftime(time_format),
            "datetime_beginning_ept": times.strftime(time_format),
            **columns,
        }
    )


def read_as_pjm(times, usd_per_mwh):
    return read_prices(make_pjm_export(times, total_lmp_rt=usd_per_mwh), zone="b")


def read_as_pjm_without_utc(times, usd_per_mwh):
    table = make_pjm_export(times, total_lmp_rt=usd_per_mwh)
    return read_prices(table.drop(columns="datetime_beginning_utc"), zone="b")


def read_as_nyiso(times, usd_per_mwh):
    table = pd.DataFrame(
        {
            "Time Stamp": times.strftime("%m/%d/%Y %H:%M").repeat(2),
            "Name": ["A", "B"] * len(times),
            "PTID": 1,
            "LBMP ($/MWHr)": usd_per_mwh.repeat(2) - [5, 0] * len(times),
        }
    )
    return read_prices(table, zone="b")


def read_as_plain_table(times, usd_per_mwh):
    table = pd.DataFrame({"time": times.tz_localize(None), "price": usd_per_mwh})
    return read_prices(table, zone="b", timezone=EASTERN)


@pytest.mark.parametrize(("date", "hours"), [("2024-11-03", 25), ("2024-03-10", 23)])
@pytest.mark.parametrize(
    "read_layout", [read_as_pjm, read_as_pjm_without_utc, read_as_nyiso, read_as_plain_table]
)
def test_read_prices_across_daylight_saving_change(date, hours, read_layout):
    times = pd.date_range(date, periods=hours, freq="h", tz=EASTERN)
    usd_per_mwh = 10.0 + np.arange(hours)
    series = read_layout(times, usd_per_mwh).series["energy"]
    start_s = parse_eastern_time_s(date)
    mid_hour_times_s = start_s + 1800 + 3600 * np.arange(hours)
    assert series.get_prices(mid_hour_times_s).tolist() == usd_per_mwh.tolist()
    assert series.ends_s[-1] == start_s + 3600 * hours


def test_read_prices_keeps_only_current_regulation_rows():
    clocks = ["0:00", "0:00", "0:00", "1:00", "1:05", "1:10"]
    table = make_pjm_export(
        pd.DatetimeIndex([f"2024-08-01 {clock}" for clock in clocks], tz=EASTERN),
        service=["REG", "REG", "SR", "REG", "REG", "REG"],
        reg_ccp=[99, 10, 77, 20, 30, -10],
        reg_pcp=1,
        row_is_current=[False, True, True, True, True, True],
    )
    prices = read_prices(table)
    assert set(prices.series) == {"reserve", "performance"}
    expected_mean = (60 * 10 + 5 * (20 + 30 - 10)) / 75  # weighted by minutes
    assert prices.series["reserve"].compute_mean() == pytest.approx(expected_mean)


def test_read_prices_nyiso_real_time_stamps_are_interval_ends(read_csv):
    price_by_clock = {"00:05:00": 10, "00:06:00": 70, "00:10:00": 20, "00:15:00": 30, "00:20:00": 0}
    text = "Time Stamp,Time Zone,Name,PTID,NYCA Regulation Capacity ($/MWHr)\n" + "".join(
        f"04/05/2024 {clock},EDT,{zone},1,{price}\n"
        for clock, price in price_by_clock.items()
        for zone in ("A", "B")
    )
    series = read_csv(text).series["reserve"]
    assert series.starts_s[0] == parse_eastern_time_s("2024-04-05")
    assert series.compute_mean() == pytest.approx((5 * 10 + 70 + 4 * 20 + 5 * 30) / 20)


def make_zone_table(price_header, hours, zones, usd_per_mwh):
    times = [f"2024-05-13 {hour:02}:00" for hour in hours]
    return pd.DataFrame({"time": times, "zone": zones, price_header: usd_per_mwh})


@pytest.mark.parametrize("price_header", ["lmp", "reserve_price"])
def test_read_prices_rejects_missing_zone_among_alternating_zones(price_header):
    table = make_zone_table(price_header, [0, 1, 2, 3], ["A", "B", "A", "B"], [10, 90, 11, 91])
    with pytest.raises(InputError, match=r"several zones, but none for 'C'.* A, B"):
        read_prices(table, zone="C")


@pytest.mark.parametrize(
    "zones", [["A", "A"], ["A", "a"], ["A", ""]], ids=["same", "case", "blank"]
)
def test_read_prices_falls_back_to_only_zone_with_note(zones):
    prices = read_prices(make_zone_table("lmp", [0, 1], zones, [10, 11]), zone="C")
    assert prices.series["energy"].usd_per_mwh.tolist() == [10, 11]
    assert [note.code for note in prices.notes] == ["price_zone_not_found"]


def test_read_prices_accepts_missing_zone_for_system_wide_reserve_price():
    table = make_zone_table("reserve_price", [0, 0, 1, 1], ["A", "B", "A", "B"], [10, 10, 11, 11])
    assert read_prices(table, zone="C").series["reserve"].usd_per_mwh.tolist() == [10, 11]


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_read_prices_csv_variant(read_csv, variant):
    series = read_csv(CSV_VARIANTS[variant]).series["energy"]
    assert series.starts_s.tolist() == [1715558400, 1715562000]
    assert series.usd_per_mwh == pytest.approx([31.5, -2.25])


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        pytest.param(
            "time,zone,lmp\n2024-05-13 00:00,A,1\n2024-05-13 00:00,B,2\n",
            "several zones.* A, B",
            id="several_zones",
        ),
        pytest.param(
            "time,lmp\n2024-05-13 00:00,1\n2024-05-13 00:00,2\n",
            "second price for one time",
            id="conflicting_rows",
        ),
        pytest.param(
            "time,price\n2024-05-13 00:00,0.03\n2024-05-13 01:00,0.04\n",
            "may be per kWh",
            id="ambiguous_unit",
        ),
        pytest.param(
            "time,sync_reserve\n2024-05-13 00:00,3\n2024-05-13 01:00,4\n",
            "contains no price",
            id="other_price_column",
        ),
        pytest.param(
            "time,service,price\n2024-05-13 00:00,Spin,3\n",
            "its rows are of 'Spin'",
            id="other_service",
        ),
        pytest.param(
            "time,price\n2024-05-13 00:00,3\n2024-05-13 01:00,x\n2024-05-13 02:00,4\n",
            "row 3",
            id="text_price",
        ),
        pytest.param(
            "time,kWh\n2024-05-13 00:00,3\n2024-05-13 01:00,4\n",
            "contains no price",
            id="energy_amounts",
        ),
        pytest.param("price\n30\n40\n", "no column of times", id="no_times"),
        pytest.param("", "no rows", id="empty"),
    ],
)
def test_read_prices_rejects_invalid_table(read_csv, text, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        read_csv(text)


def test_read_prices_uses_explicit_interval_ends():
    edges = pd.Timestamp("2024-05-13") + pd.to_timedelta([0, 14, 19, 24], "h")
    table = pd.DataFrame({"start": edges[:-1], "end": edges[1:], "Reg Price ($/MW)": [60, 144, 60]})
    assert read_prices(table).series["reserve"].compute_mean() == (19 * 60 + 5 * 144) / 24


def test_read_prices_merges_agreeing_tables_and_keeps_gaps():
    series = read_prices(HOURLY_TABLE.iloc[[0, 1, 2, 3, 7, 8]], HOURLY_TABLE[:2]).series["energy"]
    usd_per_mwh = series.get_prices(HOURLY_TIMES[0].timestamp() + 3600 * np.arange(-1, 10))
    expected = [np.nan, 1, 2, 3, 4, np.nan, np.nan, np.nan, 8, 9, np.nan]
    np.testing.assert_array_equal(usd_per_mwh, expected)


def test_read_prices_rejects_conflicting_tables():
    with pytest.raises(InputError, match="two energy prices for 2024-05-13 00:00"):
        read_prices(HOURLY_TABLE, HOURLY_TABLE.assign(price=5))


def test_read_prices_pjm_lmp_export(real_data_directory):
    series = read_prices(real_data_directory / "prices/pjm_rt_hrl_lmps_2024.csv").series["energy"]
    assert len(series.starts_s) == 366 * 24
    assert round(series.compute_mean(), 2) == 31.31


@pytest.mark.parametrize("file_pattern", ["pjm_*2022-07.xlsx", "nyiso*dam*"])
def test_read_prices_combines_energy_and_reserve_exports(real_data_directory, file_pattern):
    prices = read_prices(*(real_data_directory / "prices").glob(file_pattern), zone="West")
    assert {"energy", "reserve"} <= set(prices.series)


def test_read_prices_nyiso_real_time_export(real_data_directory):
    start_s, end_s = read_prices(real_data_directory / "prices/nyiso_20240413rtasp.csv").span_s
    assert start_s == parse_eastern_time_s("2024-04-13")
    assert end_s == parse_eastern_time_s("2024-04-14")


@pytest.mark.parametrize(
    "file_name",
    ["pjm_ancillary_services_syncres_2024-09.csv", "pjm_reg_market_results_2023-04.csv"],
)
def test_read_prices_rejects_export_of_other_quantities(real_data_directory, file_name):
    with pytest.raises(InputError, match="contains no price of energy or regulation"):
        read_prices(real_data_directory / "prices" / file_name)
