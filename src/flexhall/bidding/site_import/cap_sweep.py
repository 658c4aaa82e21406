"""Read a sweep of GPU power caps: a table of throughput against power, for each workload."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from flexhall import tables
from flexhall.bidding.site_import.options import ImportOptions
from flexhall.bidding.workload.job_log import MAX_LOG_FILE_MB
from flexhall.config.cluster import MAX_SPEED_POINTS
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray
from flexhall.utils.files import PathLike
from flexhall.utils.spelling import format_spelling_hint
from flexhall.utils.text import compact_name, normalize_name

# Headers after `compact_name`, in order of preference.
THROUGHPUT_HEADERS = ("throughput", "normalizedthroughput", "speed", "speedshare")
POWER_HEADERS = (
    "powerpergpu",
    "powerw",
    "gpupowercap",
    "gpupowercapw",
    "powerpergpuw",
    "powercap",
    "powercapw",
    "capw",
    "cap",
)
WORKLOAD_HEADERS = ("workload", "jobtype", "name")

HEADER_SEARCH_ROWS = 20
MIN_POWER_W = 2  # a smaller value is in kW, or is a share of the maximum


@dataclass(frozen=True)
class SweepHeaders:
    throughput: str
    power: str
    workload: str | None


@dataclass(frozen=True)
class GpuSpeedCurve:
    """The speed of one workload as a function of one GPU's power.

    Attributes:
        workload_name: None if the sweep has no workload column.
        power_w: Power of one GPU, increasing.
        relative_speed: Speed at each power divided by the speed at the highest. Non-decreasing.
    """

    workload_name: str | None
    power_w: FloatArray
    relative_speed: FloatArray

    @property
    def mean_relative_speed(self) -> float:
        """The mean speed over the power range, by the trapezoidal rule."""
        return float(np.trapezoid(self.relative_speed, self.power_w) / np.ptp(self.power_w))


def detect_sweep_headers(path: PathLike, options: ImportOptions) -> SweepHeaders | None:
    """Return the headers of a sweep's columns, or None if the file is not a sweep."""
    # Rule out a text file by its first lines, which avoids parsing a large job log twice.
    lines = tables.read_first_lines(path)
    leading_text = normalize_name(" ".join(lines[:HEADER_SEARCH_ROWS]))
    if lines and "throughput" not in leading_text and "speed" not in leading_text:
        return None
    first_block = next(tables.read_blocks(path, options, MAX_LOG_FILE_MB))
    cells = first_block.cells.head(HEADER_SEARCH_ROWS).stack()
    header_by_key = {compact_name(cell): normalize_name(cell) for cell in cells}

    def find_header(keys: tuple[str, ...]) -> str | None:
        return next((header_by_key[key] for key in keys if key in header_by_key), None)

    throughput_header = find_header(THROUGHPUT_HEADERS)
    power_header = find_header(POWER_HEADERS)
    if throughput_header is None or power_header is None:
        return None
    return SweepHeaders(throughput_header, power_header, find_header(WORKLOAD_HEADERS))


def read_speed_curve(
    path: PathLike, headers: SweepHeaders, options: ImportOptions
) -> GpuSpeedCurve:
    """Return the curve that `options.curve` names, or else the one with the lowest mean speed."""
    points = _read_sweep_points(path, headers, options)
    groups = [(None, points)] if headers.workload is None else points.groupby("workload")
    curves = {
        name: _build_speed_curve(name, workload_points)
        for name, workload_points in groups
        if workload_points["power_w"].nunique() > 1
    }
    if not curves:
        raise InputError(f"{path} needs the throughput of a workload at two or more caps")
    if options.curve is None:
        return min(curves.values(), key=lambda curve: curve.mean_relative_speed)
    if options.curve not in curves:
        names = [name for name in curves if name is not None]
        hint = format_spelling_hint(options.curve, names) if names else "omit --curve"
        raise InputError(f"{path} has no workload {options.curve!r}; {hint}")
    return curves[options.curve]


def _read_sweep_points(
    path: PathLike, headers: SweepHeaders, options: ImportOptions
) -> pd.DataFrame:
    required_headers = [headers.throughput, headers.power]
    if headers.workload is not None:
        required_headers.append(headers.workload)
    columns = tables.read_named_columns(path, options, required_headers)
    power_w = tables.parse_numbers(columns[headers.power])
    throughput = tables.parse_numbers(columns[headers.throughput])
    columns[headers.power].validate_rows(
        power_w > MIN_POWER_W, f"must be a power in watts, above {MIN_POWER_W}"
    )
    columns[headers.throughput].validate_rows(throughput > 0, "must be a number above 0")
    points = pd.DataFrame({"power_w": power_w, "throughput": throughput})
    if headers.workload is not None:
        points["workload"] = columns[headers.workload].text.to_numpy()
    return points


def _build_speed_curve(workload_name: str | None, points: pd.DataFrame) -> GpuSpeedCurve:
    throughput = points.groupby("power_w")["throughput"].mean()
    # Noise may make a lower cap look faster, so take the running minimum from the highest cap down.
    relative_speed = throughput[::-1].cummin()[::-1] / throughput.iloc[-1]
    max_point_count = MAX_SPEED_POINTS + 2  # the interior points and the two endpoints
    indices = np.unique(np.linspace(0, len(throughput) - 1, max_point_count).round().astype(int))
    return GpuSpeedCurve(
        workload_name, throughput.index.to_numpy()[indices], relative_speed.to_numpy()[indices]
    )
