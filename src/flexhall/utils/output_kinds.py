"""The kinds of output file, and the signatures by which flexhall recognizes them as its own.

Each signature must also match the files of earlier releases.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from flexhall.utils.outputs import OutputKind

_MAX_SIGNATURE_BYTES = 1_000_000

# A bid file that a user wrote by hand has only some of these.
_BID_KEYS = {"power_kw", "reserve_kw", "policy", "theta", "method", "check", "format_version"}

JOBS_FORMAT_VERSION_KEY = b"flexhall_jobs_format_version"


def _define_kind(description: str, matches: Callable[[Path], bool]) -> OutputKind:
    return OutputKind(
        matches,
        refusal=f"already exists and is not {description} written by flexhall; "
        "choose another output path, or move the file",
    )


def _define_report_kind(description: str, title_prefix_pattern: bytes) -> OutputKind:
    return _define_kind(description, partial(_match_head, _REPORT_PATTERN % title_prefix_pattern))


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_SIGNATURE_BYTES)


def _match_head(pattern: bytes, path: Path) -> bool:
    return re.match(pattern, _read_head(path)) is not None


def _is_bid_file(path: Path) -> bool:
    try:
        content = json.loads(_read_head(path))
    except (ValueError, RecursionError):
        return False
    return isinstance(content, dict) and content.keys() >= _BID_KEYS


def _is_jobs_file(path: Path) -> bool:
    import pyarrow.parquet

    try:
        return JOBS_FORMAT_VERSION_KEY in (pyarrow.parquet.read_schema(path).metadata or {})
    except pyarrow.ArrowException:
        return False


def _match_safetensors_metadata(first_key: bytes, path: Path) -> bool:
    """Match an 8-byte length, then a JSON header whose entry "flexhall" starts with `first_key`."""
    return _match_head(rb'(?s).{8}\{"__metadata__":\{"flexhall":"\{\\"%b\\"' % first_key, path)


def _is_exported_table(path: Path) -> bool:
    """Match the table `log`, `trials` or `advice` of a cooling export."""
    if path.stem != "log":
        return _read_exported_columns(path)[:2] in (["time"], ["time", "advice_id"])
    # A log has no columns of flexhall's own, and another program could write the same layout.
    trials_path = path.with_stem("trials")
    return (
        _read_exported_columns(path)[:1] == ["time"]
        and trials_path.is_file()
        and _is_exported_table(trials_path)
    )


def _read_exported_columns(path: Path) -> list[str]:
    """Return the column names, or an empty list if the times are not formatted as in an export."""
    import pyarrow.parquet

    if path.suffix == ".csv":
        header = re.match(_EXPORTED_CSV_PATTERN, _read_head(path))
        return header[1].decode(errors="replace").split('","') if header else []
    try:
        schema = pyarrow.parquet.read_schema(path)
    except pyarrow.ArrowException:
        return []
    has_export_times = schema.types[:1] == [pyarrow.timestamp("ms", "UTC")]
    return schema.names if has_export_times and not schema.metadata else []


_EXPORTED_CSV_PATTERN = rb'"(.*)"\n(\Z|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}Z[,\n])'
_REPORT_PATTERN = (
    rb'\s*<!doctype html>\s+<html lang="en">\s+<head>\s+(<meta .*\n)*\s*'
    rb"<title>(%b) [^<]*</title>\s+<style>\s+"
    rb"body \{ font: 16px/1.5 system-ui, sans-serif; color: #1f2933; background: #fff;"
)
_SETTLEMENTS_PATTERN = rb"start,time_s,hours,power_kw,reserve_kw,theta,[a-z_,]+,late_jobs\r?\n"
_STUDY_RESULTS_PATTERN = rb"model,acquisition,outside_share,seconds_per_step,best\.expected,"

BID_REPORT = _define_report_kind("a bid report", b"Bid for")
SIMULATION_REPORT = _define_report_kind("a simulation report", b"Simulation of")
LIVE_RUN_REPORT = _define_report_kind("a live run's report", b"Live run of|Real hours of")
BACKTEST_REPORT = _define_report_kind("a backtest report", b"Backtest of")
IMPORT_REPORT = _define_report_kind("an import report", b"Import of")
STATUS_REPORT = _define_report_kind("a cooling status report", b"Cooling (status )?of")
SAVINGS_REPORT = _define_report_kind("a savings report", b"Cooling savings of")
STUDY_REPORT = _define_report_kind("a study report", b"Study of")
BID_FILE = _define_kind("a bid file", _is_bid_file)
SETTLEMENTS = _define_kind("a table of settlements", partial(_match_head, _SETTLEMENTS_PATTERN))
SITE_FILE = _define_kind("a site file", partial(_match_head, rb"# A flexhall site file\."))
JOBS_FILE = _define_kind("a jobs file", _is_jobs_file)
MODEL = _define_kind("a surrogate model", partial(_match_safetensors_metadata, b"policies"))
CHECKPOINT = _define_kind("a training checkpoint", partial(_match_safetensors_metadata, b"plan"))
STUDY_RESULTS = _define_kind("a study's results", partial(_match_head, _STUDY_RESULTS_PATTERN))
EXPORTED_TABLE = _define_kind("an exported table", _is_exported_table)


def define_new_file_kind(remedy: str) -> OutputKind:
    """Return the kind of a file that its user edits, and that therefore replaces no other file."""
    return OutputKind(lambda _path: False, refusal=f"already exists; {remedy}")
