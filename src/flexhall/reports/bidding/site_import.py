"""Terminal summary and HTML report of a site import."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

from flexhall.bidding.readers.skip_reasons import SkipReason
from flexhall.reports.terminal import format_duration, format_percent, format_summary, format_table
from flexhall.utils.files import PathLike
from flexhall.utils.output_kinds import IMPORT_REPORT
from flexhall.utils.outputs import validate_output
from flexhall.utils.text import format_count, format_list

# The terminal summary needs neither the simulator nor Matplotlib, so both are imported lazily.
if TYPE_CHECKING:
    from flexhall.bidding.site_import.importer import ImportResult
    from flexhall.bidding.site_import.workload_comparison import WorkloadProfile
    from flexhall.config import Site

_JOB_TYPE_HEADER = ("nodes", "load", "run time", "watts", "max delay", "time limit")
# Each reason's own value is the plural.
_SINGULAR_SKIP_REASONS: dict[str, str] = {
    SkipReason.JOB_STEP: "job step",
    SkipReason.NEVER_RAN: "job that never ran",
    SkipReason.DUPLICATE: "repeated job",
    SkipReason.MALFORMED_LINE: "line broken by a pipe or a line break in a name",
}


def format_import_summary(imported: ImportResult) -> str:
    table = format_table(_JOB_TYPE_HEADER, _build_job_type_rows(imported.site))
    title = f"Imported {imported.site.name}"
    return format_summary(title, _build_summary_fields(imported), table, imported.notes)


def import_report(path: PathLike, imported: ImportResult) -> None:
    """Write the HTML report of a site import.

    If the site has a job log, the report compares the fitted Poisson workload with a replay of it.

    Args:
        path: Output file.
        imported: Result of `flexhall.import_site`.

    Raises:
        InputError: If `path` is not an earlier report, or cannot be written.
    """
    from flexhall.bidding.site_import.workload_comparison import compare_workloads
    from flexhall.reports.html import inline_svg, write_html_report

    validate_output(path, IMPORT_REPORT)
    profiles = compare_workloads(imported.site)
    write_html_report(
        path,
        IMPORT_REPORT,
        "import.html",
        {"duration": format_duration},
        site=imported.site,
        fields=_build_summary_fields(imported),
        notes=imported.notes,
        job_type_header=_JOB_TYPE_HEADER,
        job_type_rows=_build_job_type_rows(imported.site),
        profiles=profiles,
        duration_curves_svg=inline_svg(_plot_duration_curves(profiles)) if profiles else None,
    )


def _build_summary_fields(imported: ImportResult) -> dict[str, str]:
    fields = {}
    if imported.jobs:
        jobs = format_count(imported.jobs, "job")
        fields["Read"] = f"{jobs} over {format_count(imported.days, 'day')}"
    if imported.skipped:
        fields["Skipped"] = format_list(
            [_format_skipped_rows(reason, count) for reason, count in imported.skipped.items()]
        )
    cluster = imported.site.require_cluster()
    fields["Cluster"] = (
        f"{format_count(cluster.servers, 'server')} at {format_percent(cluster.utilization)} "
        f"utilization, each drawing {cluster.idle_power_w:g} W when idle"
    )
    return fields


def _format_skipped_rows(reason: str, row_count: int) -> str:
    return format_count(row_count, _SINGULAR_SKIP_REASONS[reason], plural=reason)


def _build_job_type_rows(site: Site) -> dict[str, list[str]]:
    equal_share = 1 / len(site.job_types)
    rows = {}
    for job_type in site.job_types:
        max_delay_s = max(job_type.grace_s or 0, job_type.qos_threshold * job_type.min_runtime_s)
        rows[job_type.name] = [
            str(job_type.nodes),
            format_percent(equal_share if job_type.load_share is None else job_type.load_share),
            format_duration(job_type.min_runtime_s),
            f"{job_type.min_power_w:.0f}-{job_type.max_power_w:.0f}",
            format_duration(max_delay_s),
            format_duration(job_type.time_limit_s) if job_type.time_limit_s else "",
        ]
    return rows


def _plot_duration_curves(profiles: dict[str, WorkloadProfile]) -> str:
    """Plot the utilization and the arrival rate that are exceeded for each share of the time."""
    from flexhall.reports.plotting import BLUE, GREY, open_figure

    time_shares = np.linspace(0, 1, 201)
    with open_figure(svg := io.StringIO(), height_in=3.2, ncols=2) as (
        load_axes,
        arrival_axes,
    ):
        for (name, profile), color in zip(profiles.items(), (GREY, BLUE), strict=True):
            busy_shares = np.quantile(profile.busy_share, 1 - time_shares)
            hourly_jobs = np.quantile(profile.hourly_jobs, 1 - time_shares)
            load_axes.plot(100 * time_shares, 100 * busy_shares, color=color, label=name)
            arrival_axes.plot(100 * time_shares, hourly_jobs, color=color)
        load_axes.set(xlabel="% of time at or above", ylabel="utilization, %", ylim=(0, 102))
        arrival_axes.set(xlabel="% of hours at or above", ylabel="job arrivals per hour", ylim=0)
    return svg.getvalue()
