"""`Campaign.ingest` on each layout, encoding and defect of a log."""

import datetime as dt
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support.synthetic_plant import convert_to_table, generate_log, make_site

from flexhall import Campaign, InputError
from flexhall.tables import sheets

LOG = generate_log(40)
LOG["time"] = LOG["time"].dt.tz_localize(None)
READING_COUNT = 40 * 9
LONG_LOG = LOG.melt("time", var_name="Point Name", value_name="Value")
CSV = LOG.to_csv(index=False)
HEADER, *LINES = CSV.splitlines(keepends=True)
BODY = "".join(LINES)

CSV_VARIANTS = {
    "plain": CSV,
    "semicolons": LOG.to_csv(index=False, sep=";", decimal=","),
    "tabs_crlf_utf16": LOG.to_csv(index=False, sep="\t", lineterminator="\r\n"),
    "title_units_footer_cp1252": (
        f"Hall A,\nMade,2025-04-01\n\n{HEADER},°C,%,,kW,°C,kW,°C,°C,°C\n{BODY}"
        "\nMean,17,0.9,4,500,12,99,21,18,17\n"
    ),
    "uppercase_header": HEADER.upper().replace("_", " ") + BODY,
    "repeated_header": HEADER + "".join(LINES[:9]) + HEADER + "".join(LINES[9:]),
    "newest_first": HEADER + "".join(reversed(LINES)),
    "us_dates": LOG.to_csv(index=False, date_format="%m/%d/%Y %I:%M %p"),
    "date_and_time_columns": LOG.assign(
        time=LOG["time"].dt.strftime("%H:%M"), day=LOG["time"].dt.date
    ).to_csv(index=False),
    "unix_time": LOG.assign(time=convert_to_table(LOG).times_s).to_csv(index=False),
    "compact_minutes": LOG.to_csv(index=False, date_format="%Y%m%d%H%M"),
    "compact_hours": LOG.to_csv(index=False, date_format="%Y%m%d%H"),
    "extra_columns": pd.concat([LOG, LOG[["fan"]]], axis=1).assign(remark="a\nb").to_csv(),
    "long": LONG_LOG.to_csv(index=False),
    "long_extra_points": pd.concat([LONG_LOG, LONG_LOG[:5].assign(**{"Point Name": "door"})])
    .assign(quality=192, unit="x")
    .to_csv(index=False),
}
ENCODINGS = {"title_units_footer_cp1252": "cp1252", "tabs_crlf_utf16": "utf-16"}


@pytest.fixture
def campaign(tmp_path):
    with Campaign(make_site(tmp_path / "hall.db")) as campaign:
        yield campaign


def assert_stored_log_equals(campaign, expected):
    table = campaign.read_log()
    actual = pd.DataFrame(table.columns).rename(columns=lambda name: name.lower().replace(" ", "_"))
    actual["time"] = pd.to_datetime(table.times_s, unit="s")
    pd.testing.assert_frame_equal(
        actual[expected.columns], expected, check_dtype=False, check_exact=True
    )


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_ingest_reads_csv_variant(campaign, tmp_path, monkeypatch, variant):
    # Small blocks make every file span several of them.
    monkeypatch.setattr(sheets, "_BLOCK_CHARACTERS", 5000 if variant.startswith("long") else 1500)
    path = tmp_path / "log.csv"
    path.write_text(CSV_VARIANTS[variant], ENCODINGS.get(variant), newline="")

    campaign.ingest(path)

    assert_stored_log_equals(campaign, LOG)


@pytest.mark.parametrize(
    "frame", [LOG, LOG.set_index("time"), LONG_LOG], ids=["wide", "time_index", "long"]
)
def test_ingest_reads_dataframe(campaign, frame):
    campaign.ingest(frame)
    assert_stored_log_equals(campaign, LOG)


def test_ingest_reads_directory_with_one_file_per_point(campaign, tmp_path):
    directory = tmp_path / "points"
    directory.mkdir()
    for name in LOG.columns[1:]:
        point_log = LOG[["time", name]].set_axis(["Time", "Value"], axis=1)
        point_log.to_csv(directory / f"{name}.csv", index=False)
    (directory / "readme.txt").write_text("Exported by the BMS\n")

    intake = campaign.ingest(directory)

    assert intake.skipped_tables == [str(directory / "readme.txt")]
    assert_stored_log_equals(campaign, LOG)


def test_ingest_merges_overlapping_files_idempotently(campaign, tmp_path):
    # The first file has only 03/12, so its date order must be inferred from the other files.
    log = LOG.assign(time=LOG["time"] - pd.Timedelta(days=1))
    parts = [log[:1], log[:24].drop(columns="rack_2"), log[20:], log[["time", "rack_2"]]]
    for index, part in enumerate(parts):
        part.to_csv(tmp_path / f"{index}.csv", index=False, date_format="%m/%d/%Y %H:%M")

    first = campaign.ingest(tmp_path)
    second = campaign.ingest(tmp_path)

    assert (first.added_readings, first.differing_readings) == (READING_COUNT, 0)
    assert second.added_readings == 0
    assert second.repeated_readings == READING_COUNT + first.repeated_readings
    assert_stored_log_equals(campaign, log)


def test_ingest_rejects_ambiguous_date_order(campaign, tmp_path):
    (tmp_path / "log.csv").write_text("time,power_kw\n03/12/2025 00:00,100\n")
    with pytest.raises(InputError, match="date_order"):
        campaign.ingest(tmp_path / "log.csv")


def test_ingest_overwrites_differing_readings_only_with_replace(campaign):
    campaign.ingest(LOG)
    corrected_log = LOG.assign(power_kw=LOG["power_kw"] + 1)

    assert campaign.ingest(corrected_log).differing_readings == 40
    assert_stored_log_equals(campaign, LOG)

    campaign.ingest(corrected_log, replace=True)
    assert_stored_log_equals(campaign, corrected_log)


MALFORMED_FILES = {
    "no_time_column": ("fan,power_kw\n0.5,5\n", "no timestamp column"),
    "bad_number": (
        "time,power_kw\n2025-03-13 00:00,5 or so\n",
        "row 2, power_kw: '5 or so' is not a number",
    ),
    "bad_time": ("time,power_kw\n13th 0h,5\n", "row 2, time: '13th 0h' is not a date"),
    "duplicate_column": ("time,fan,fan\n2025-03-13 00:00,5,6\n", "two columns 'fan' that differ"),
    "changed_header": (
        CSV + "time,fan,supply_c\n2025-04-01 00:00,1,17\n",
        "row 42.* a second header",
    ),
    "two_time_columns": (
        "time,fan,time,pumps\n2025-03-13 00:00,1,2025-03-14 00:00,4\n",
        "whose times differ",
    ),
}


@pytest.mark.parametrize(("text", "message"), MALFORMED_FILES.values(), ids=MALFORMED_FILES)
def test_ingest_stores_nothing_if_any_source_is_malformed(campaign, tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        campaign.ingest(LOG, tmp_path / "bad.csv", replace=True)
    assert len(campaign.read_log()) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,powr_kw\n2025-03-13 00:00,5\n", "did you mean 'powr_kw' for power_kw"),
        ("", "found no readings"),
    ],
    ids=["misspelled_column", "empty_file"],
)
def test_ingest_rejects_input_without_known_points(campaign, tmp_path, text, message):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        campaign.ingest(tmp_path / "log.csv", replace=True)
    assert len(campaign.read_log()) == 0


def test_ingest_parses_binary_states_and_counts_other_text(campaign):
    log = LOG.astype({"pumps": str, "rack_1": str})
    log.loc[:1, "pumps"] = ["ON", "Off"]
    log.loc[5, "rack_1"] = "Comm Fail"

    assert campaign.ingest(log).unreadable_cells == {"rack_1": 1}

    columns = campaign.read_log().columns
    assert columns["pumps"][:2].tolist() == [1, 0]
    assert np.isnan(columns["rack_1"][5])


def test_read_log_holds_setpoints_and_expires_stale_sensors(campaign):
    log = generate_log(120, "min", supply_c=[17] * 50 + [18] * 70)
    long_log = log.melt("time")
    is_unchanged = (long_log["variable"] == "supply_c") & (long_log["value"].diff() == 0)
    is_after_failure = (long_log["variable"] == "rack_2") & (long_log["time"] > log["time"][19])
    long_log.loc[long_log["variable"] == "load_kw", "time"] += pd.Timedelta(seconds=7)

    campaign.ingest(long_log[~is_unchanged & ~is_after_failure])

    columns = campaign.read_log().columns
    assert columns["supply_c"].tolist() == log["supply_c"].tolist()
    assert columns["load_kw"].tolist() == log["load_kw"].tolist()
    assert np.isnan(columns["rack_2"]).tolist() == [False] * 50 + [True] * 70


@pytest.mark.parametrize("layout", ["wide", "long"])
@pytest.mark.parametrize("start", ["2024-11-03 04:00", "2024-03-10 05:00"], ids=["fall", "spring"])
def test_ingest_keeps_every_row_across_daylight_saving_change(tmp_path, start, layout):
    utc_times = pd.date_range(start, periods=40, freq="7min", tz="UTC")
    log = LOG.assign(time=utc_times.tz_convert("America/New_York").tz_localize(None))
    if layout == "long":
        log = log.melt("time", ignore_index=False).sort_index(kind="stable")

    with Campaign(make_site(tmp_path / "hall.db", "America/New_York")) as campaign:
        campaign.ingest(log)
        assert_stored_log_equals(campaign, LOG.assign(time=utc_times.tz_localize(None)))


def test_ingest_repairs_and_reports_dates_swapped_by_excel(campaign, tmp_path):
    log = LOG.assign(time=pd.date_range("2025-03-10", periods=40, freq="4h"))
    workbook = openpyxl.Workbook()
    workbook.active.append(["Chiller 1"])
    workbook.active.append(list(log.columns))
    for time, *values in log.itertuples(index=False):
        if time.day <= 12:
            time_cell = dt.datetime(2025, time.day, time.month, time.hour)
        else:
            time_cell = f"{time:%m/%d/%Y %I:%M:%S %p}"
        workbook.active.append([time_cell, *values])
    buffer = io.BytesIO()
    workbook.save(buffer)
    # SharePoint leaves each member's local header with a different time than the ZIP directory.
    data = bytearray(buffer.getvalue())
    for member in zipfile.ZipFile(buffer).infolist():
        data[member.header_offset + 10] ^= 1
    (tmp_path / "log.xlsx").write_bytes(data)

    intake = campaign.ingest(tmp_path / "log.xlsx")

    assert "such as 03 October for 10 March" in intake.notes[0]
    assert_stored_log_equals(campaign, log)


def test_ingest_parses_unit_suffixes_and_trailing_minus(campaign):
    log = generate_log(30, wet_bulb_c=-2.5)
    text_log = log.assign(
        rack_1=log["rack_1"].astype(str) + " °C",
        power_kw=log["power_kw"].astype(str) + "kW",
        wet_bulb_c="2.5-",
    )
    assert campaign.ingest(text_log).added_readings == 30 * 9
    assert campaign.ingest(log).differing_readings == 0


def test_ingest_rejects_mixed_units_in_column(campaign):
    log = LOG.assign(power_kw=LOG["power_kw"].astype(str) + "kW")
    log.loc[7, "power_kw"] = "0.1 MW"
    with pytest.raises(InputError, match=r"row 9, power_kw: '0.1 MW' .*unit"):
        campaign.ingest(log)
