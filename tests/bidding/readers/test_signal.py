"""`read_signal` and `resolve_signal`. Every format of a table gives the same signal."""

import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.factories import corrupt_text, make_site

from flexhall import InputError, Site, read_signal
from flexhall.bidding.readers.signal import resolve_signal

VALUES = [0.5, -0.25, 1, -1, 0, 0.125]
TIMES = pd.date_range("2024-07-18 13:00:00", periods=6, freq="4s")
SAMPLES = list(zip(TIMES, VALUES, strict=True))


def format_rows(time_format="%Y-%m-%d %H:%M:%S", delimiter=",", decimal="."):
    return "".join(
        f"{time:{time_format}}{delimiter}{str(value).replace('.', decimal)}\n"
        for time, value in SAMPLES
    )


REFERENCE_CSV = "timestamp,value\n" + format_rows()
CSV_VARIANTS = {
    "reference": REFERENCE_CSV,
    "no_header": format_rows(),
    "decimal_commas": "Zeit;Wert\n" + format_rows("%d.%m.%Y %H:%M:%S", ";", ","),
    "tabs": " Timestamp \t VALUE\n" + format_rows(delimiter="\t"),
    "crlf": REFERENCE_CSV.replace("\n", "\r\n"),
    "title_and_units": "Export, hall 2\n2024-07-19\n\ntime,signal\n,p.u.\n" + format_rows(),
    "blank_rows": REFERENCE_CSV.replace("\n", "\n\n,\n"),
    "footer": REFERENCE_CSV + "Mean,0.0625\nExported by the historian\n",
    "unused_columns": "row,timestamp,value,note,note\n"
    + "".join(f"{index},{line},ok,\n" for index, line in enumerate(format_rows().splitlines())),
    "us_dates": "timestamp,value\n" + format_rows("%m/%d/%Y %I:%M:%S %p"),
    "month_names": "timestamp,value\n" + format_rows("%d-%b-%y %H:%M:%S"),
    "utc_offset": "timestamp,value\n" + format_rows("%Y-%m-%dT09:%M:%S-04:00"),
    "separate_date_and_time": "date,time,value\n" + format_rows("%Y-%m-%d,%H:%M:%S"),
    "newest_first": "timestamp,value\n" + "\n".join(format_rows().splitlines()[::-1]),
    "concatenated_twice": REFERENCE_CSV * 2,
    "percent_signs": "time,value\n"
    + "".join(f"{time},{value * 100}%\n" for time, value in SAMPLES),
    "unix_time": "time,value\n"
    + "".join(f"{time.timestamp():.0f},{value}\n" for time, value in SAMPLES),
    "excel_day_numbers": "time,value\n"
    + "".join(
        f"{45491 + (46_800 + 4 * index) / 86_400 - 2e-10},{value}\n"
        for index, value in enumerate(VALUES)
    ),
}
PJM_CSV = ",8/4/2017,8/1/2017,8/2/2017\n23:59:56,.7,.1,.4\n23:59:58,.8,.2,\n0:00:00,.9,.3,.6\n"
MULTI_COLUMN_CSV = "t,RegD Test,RegD,price\n0,0.1,0.5,31\n2,0.2,1,30\n"


@pytest.fixture
def read_csv(write_file):
    def write_and_read(text, encoding="utf-8", **keys):
        return read_signal(write_file(text, "signal.csv", encoding), **keys)

    return write_and_read


@pytest.fixture
def workbook_with_cover_sheet(tmp_path):
    inexact_times = TIMES - pd.Timedelta(milliseconds=2)  # Excel stores fractions of a day
    rows = [["time", "value"], *zip(inexact_times, VALUES, strict=True)]
    return write_workbook(tmp_path, About=[["Made in 2024"]], Data=rows)


def write_workbook(directory, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    path = directory / "signal.xlsx"
    workbook.save(path)
    return path


def make_site_with_signal_keys(**keys):
    return Site(**make_site().model_dump() | {"signal": keys})


def assert_reference_signal(signal):
    assert list(signal.values) == VALUES
    assert signal.period_s == 4
    assert list(signal.times) == list(TIMES.to_numpy())


def assert_pjm_signal(signal):
    assert list(signal.values) == [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9]
    assert signal.period_s == 2
    assert signal.times[2] == np.datetime64("2017-08-02T00:00:00")


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_read_signal_csv_variant(read_csv, variant):
    assert_reference_signal(read_csv(CSV_VARIANTS[variant]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_read_signal_detects_encoding(read_csv, encoding):
    text = "timestamp,a °C,b °C\n" + format_rows().replace("\n", ",0.5\n")
    assert_reference_signal(read_csv(text, encoding, column="a °C"))


def test_read_signal_from_series():
    assert_reference_signal(read_signal(pd.Series(VALUES, TIMES, name="regd")))


def test_read_signal_from_dataframe():
    assert_reference_signal(read_signal(pd.Series(VALUES, TIMES, name="regd").reset_index()))


def test_read_signal_from_parquet(tmp_path):
    pd.DataFrame({"regd": VALUES}, TIMES).to_parquet(tmp_path / "signal.parquet")
    assert_reference_signal(read_signal(tmp_path / "signal.parquet"))


def test_read_signal_skips_cover_sheet(workbook_with_cover_sheet):
    signal = read_signal(workbook_with_cover_sheet)
    assert_reference_signal(signal)
    assert [(note.code, note.details) for note in signal.notes] == [
        ("inferred_signal_sheet", {"sheet": "Data"})
    ]


def test_read_signal_suggests_misspelled_sheet(workbook_with_cover_sheet):
    with pytest.raises(InputError, match="did you mean 'Data'"):
        read_signal(workbook_with_cover_sheet, sheet="Daat")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("0.5\n-0.25\n1\n", id="no_header"),
        pytest.param("signal\n0,5\n-0,25\n1\n", id="decimal_commas"),
        pytest.param(",value\n0,.5\n1,-.25\n2,1\n", id="row_numbers"),
        pytest.param("value\n0.5\n-0.25\n1\nMean\n0.4167\n", id="closing_mean"),
    ],
)
def test_read_signal_without_times_assumes_period(read_csv, text):
    signal = read_csv(text)
    assert list(signal.values) == [0.5, -0.25, 1]
    assert signal.period_s == 2
    assert [note.code for note in signal.notes] == ["assumed_signal_period"]


@pytest.mark.parametrize(
    ("header", "format_prefix"),
    [
        pytest.param("time_h,value", lambda time_s: f"{time_s / 3600:.6f},", id="hours"),
        pytest.param("Time (min),value", lambda time_s: f"{time_s / 60:.2f},", id="minutes"),
        pytest.param("unix,value", lambda time_s: f"{1_700_000_000 + time_s},", id="unix_time"),
        pytest.param("time value", lambda time_s: f"{time_s}  ", id="space_delimited"),
        pytest.param("reg_status,time,setpoint", lambda time_s: f"1,{time_s},", id="status_flag"),
        pytest.param(
            "time,value",
            lambda time_s: f"{TIMES[0].normalize() + pd.Timedelta(seconds=time_s - 100):%X},",
            id="clock_across_midnight",
        ),
    ],
)
@pytest.mark.parametrize("direction", [1, -1], ids=["oldest_first", "newest_first"])
def test_read_signal_time_column_format(read_csv, header, format_prefix, direction):
    values = np.sin(np.arange(100)).round(3)
    lines = [f"{format_prefix(4 * index)}{value}" for index, value in enumerate(values)]
    signal = read_csv("\n".join([header, *lines[::direction]]))
    assert list(signal.values) == list(values)
    assert signal.period_s == 4


def test_read_signal_prefers_exact_column_name(read_csv):
    assert list(read_csv(MULTI_COLUMN_CSV, column="RegD").values) == [0.5, 1]


def test_read_signal_notes_inferred_column(read_csv):
    (note,) = read_csv(MULTI_COLUMN_CSV.replace("RegD Test", "other")).notes
    assert note.code == "inferred_signal_column"
    assert note.details == {"column": "RegD"}


@pytest.mark.parametrize(
    "text",
    [PJM_CSV, PJM_CSV.replace("8/4/2017,8/1/2017,8/2/2017", "42951,42948,42949")],
    ids=["dates", "excel_day_numbers"],
)
def test_read_signal_pjm_layout_csv(read_csv, text):
    assert_pjm_signal(read_csv(text))


def test_read_signal_pjm_layout_workbook(tmp_path):
    rows = [
        [None, dt.date(2017, 8, 4), dt.date(2017, 8, 1), dt.date(2017, 8, 2)],
        [dt.time(23, 59, 56), 0.7, 0.1, 0.4],
        [dt.time(23, 59, 58), 0.8, 0.2],
        [dt.datetime(1900, 1, 1), 0.9, 0.3, 0.6],
    ]
    assert_pjm_signal(read_signal(write_workbook(tmp_path, Dynamic=rows)))


def test_read_signal_pjm_layout_drops_duplicate_midnight(read_csv):
    rows = [f"{minute // 60}:{minute % 60:02}:00,0.1,0.2" for minute in range(0, 1440, 10)]
    signal = read_csv("\n".join([",2020-07-18,2020-07-19", *rows, "0:00:00,0.2,0.3\n"]))
    assert list(signal.values) == [0.1] * 144 + [0.2] * 144 + [0.3]


@pytest.mark.parametrize(("date", "hours"), [("2024-11-03", 25), ("2024-03-10", 23)])
def test_read_signal_across_daylight_saving_change(read_csv, date, hours):
    times = pd.date_range(date, periods=hours * 6, freq="10min", tz="America/New_York")
    values = np.linspace(-1, 1, len(times)).round(4)
    lines = [f"{time:%Y-%m-%d %H:%M},{value}\n" for time, value in zip(times, values, strict=True)]
    signal = read_csv("".join(lines), timezone="America/New_York")
    assert list(signal.values) == list(values)
    assert list(signal.times) == list(times.tz_convert(None).to_numpy())


@pytest.mark.parametrize(
    ("text", "error_pattern", "keys", "expected_first_value"),
    [
        pytest.param(
            "t;v\n0;1.000\n2;-1.000\n", "row 2.*'1.000'.*decimal", {"decimal": "."}, 1, id="decimal"
        ),
        pytest.param(
            format_rows("03/04/2025 %H:%M:%S"),
            "row 1.*03/04/2025.*date_order",
            {"date_order": "dmy"},
            0.5,
            id="date_order",
        ),
        pytest.param(
            "t,v\n0,50\n2,-100\n", "row 3.*'-100'.*scale", {"scale": 100}, 0.5, id="scale"
        ),
        pytest.param(
            "t,Dispatch [MW]\n0,0.1\n2,0.2\n",
            "units of power.*scale",
            {"scale": 0.2},
            0.5,
            id="power_unit",
        ),
        pytest.param(
            "t,RegA,RegD\n0,0.1,0.5\n2,0.2,1\n",
            "'RegA', 'RegD'.*column",
            {"column": "regd"},
            0.5,
            id="column",
        ),
        pytest.param(
            "2024-11-03 01:50,0.5\n2024-11-03 01:55,0\n2024-11-03 01:50,1\n2024-11-03 01:55,0\n",
            "row 3.*timezone",
            {"timezone": "America/New_York"},
            0.5,
            id="timezone",
        ),
    ],
)
def test_read_signal_ambiguity_error_names_resolving_key(
    read_csv, text, error_pattern, keys, expected_first_value
):
    with pytest.raises(InputError, match=error_pattern):
        read_csv(text)
    assert read_csv(text, **keys).values[0] == expected_first_value


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        pytest.param("", "contains no signal", id="empty"),
        pytest.param(
            REFERENCE_CSV.replace(",0.5", ",#DIV/0!"),
            "row 2, value: '#DIV/0!' is not a number",
            id="excel_error",
        ),
        pytest.param(
            REFERENCE_CSV.replace("-0.25", "oops"),
            "row 3, value: 'oops' is not a number",
            id="text_value",
        ),
        pytest.param(
            REFERENCE_CSV.replace("2024-07-18 13:00:08", "soon"),
            "row 4, timestamp: 'soon'",
            id="text_time",
        ),
        pytest.param(
            REFERENCE_CSV.replace("07-18 13:00:08", "02-30 13:00:08"),
            "row 4, timestamp: '2024-02-30 13:00:08' .*date",
            id="impossible_date",
        ),
        pytest.param(
            "t,v\n" + "".join(f"{t},0.5\n" for t in [*range(0, 200, 2), *range(200, 400, 4)]),
            "one period",
            id="changing_period",
        ),
        pytest.param("t,v\n0,0.5\n3600,1\n", "a sample every 3600 s", id="period_too_long"),
        pytest.param("PK\x03\x04 and then nothing", "cannot be read", id="corrupt_workbook"),
    ],
)
def test_read_signal_rejects_invalid_table(read_csv, text, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        read_csv(text)


@settings(max_examples=80)
@given(variant=st.sampled_from(list(CSV_VARIANTS)), data=st.data())
def test_read_signal_corrupt_file_raises_only_input_error(tmp_path_factory, variant, data):
    path = tmp_path_factory.mktemp("fuzz") / "signal.csv"
    path.write_text(corrupt_text(CSV_VARIANTS[variant], data), encoding="utf-8")
    try:
        assert np.abs(read_signal(path).values).max() <= 1
    except InputError as error:
        assert "signal.csv" in str(error)


def test_read_signal_pjm_rega_export(real_data_directory):
    signal = read_signal(real_data_directory / "signals/pjm_rega_2017-08.csv")
    assert len(signal.values) == 2 * 14_401
    assert signal.times[0] == np.datetime64("2017-08-01T16:00:00")
    assert signal.times[-1] == np.datetime64("2017-08-03T00:00:00")


def test_read_signal_isone_workbook_requires_scale(real_data_directory):
    path = real_data_directory / "signals/isone_simulated_agc_4s.xlsx"
    with pytest.raises(InputError, match="scale"):
        read_signal(path)
    signal = read_signal(path, scale=10)
    assert signal.period_s == 4
    assert signal.values[0] == pytest.approx(0.768004739)


def test_resolve_signal_replaces_assumed_period(read_csv):
    site = make_site_with_signal_keys(period_s=6)
    signal = resolve_signal(site, read_csv("0.5\n-0.25\n1\n"), seed=0)
    assert signal.period_s == 6
    assert signal.notes == ()


def test_resolve_signal_keeps_period_from_times(read_csv):
    site = make_site_with_signal_keys(period_s=6)
    assert resolve_signal(site, read_csv(REFERENCE_CSV), seed=0).period_s == 4


@pytest.mark.parametrize("keys", [{}, {"sign": "load"}], ids=["site_only", "site_and_reader"])
def test_resolve_signal_applies_sign_once(read_csv, keys):
    site = make_site_with_signal_keys(sign="load")
    signal = resolve_signal(site, read_csv(REFERENCE_CSV, **keys), seed=0)
    assert list(-signal.values) == VALUES
