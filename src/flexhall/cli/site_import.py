"""The `flexhall import` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import flexhall
from flexhall.cli import options
from flexhall.cli.console import print_written_paths, show_progress
from flexhall.cli.options import define_argument, define_flag, define_option
from flexhall.utils.output_kinds import IMPORT_REPORT
from flexhall.utils.outputs import validate_outputs

if TYPE_CHECKING:
    from flexhall.bidding.site_import.importer import ImportResult

_DEFAULT_OUTPUT_PATH = Path("site.toml")


def import_site(
    input_paths: Annotated[
        list[Path],
        define_argument("FILE...", "Job logs and any GPU power-cap sweep, or FlexDC's INI files."),
    ],
    output_path: Annotated[
        Path, define_option("--out", "site.toml", "Site file to write.")
    ] = _DEFAULT_OUTPUT_PATH,
    servers: Annotated[
        int | None, define_option("--servers", "N", "Number of nodes in the cluster.")
    ] = None,
    cores_per_node: Annotated[
        float | None, define_option("--cores-per-node", "N", "Cores per node, if jobs share nodes.")
    ] = None,
    idle_power_w: Annotated[
        float | None, define_option("--idle-power-w", "W", "Power of an idle node.")
    ] = None,
    busy_power_w: Annotated[
        float | None, define_option("--busy-power-w", "W", "Power of a busy node when uncapped.")
    ] = None,
    capped_power_w: Annotated[
        float | None,
        define_option("--capped-power-w", "W", "Power of a busy node at the lowest cap."),
    ] = None,
    capped_speed_share: Annotated[
        float | None,
        define_option(
            "--capped-speed-share", "S", "Share of uncapped speed at the lowest cap, such as 0.8."
        ),
    ] = None,
    curve: Annotated[
        str | None, define_option("--curve", "NAME", "Workload of the power-cap sweep to use.")
    ] = None,
    gpus_per_node: Annotated[
        int | None, define_option("--gpus-per-node", "N", "GPUs per node, for a power-cap sweep.")
    ] = None,
    max_throughput_loss_share: Annotated[
        float | None,
        define_option(
            "--max-throughput-loss-share",
            "S",
            "Share of throughput that may be lost if the queue is never empty, such as 0.02.",
        ),
    ] = None,
    extend_time_limits: Annotated[
        bool, define_flag("--extend-time-limits", "The site extends capped jobs' time limits.")
    ] = False,
    utilization: Annotated[
        float | None,
        define_option("--utilization", "S", "Utilization of a FlexDC workload with no experiment."),
    ] = None,
    columns: Annotated[
        str | None, define_option("--columns", "A,B,...", "Column names of a log with no header.")
    ] = None,
    timezone: Annotated[
        str | None,
        define_option("--timezone", "ZONE", "Time zone of the log's timestamps. Default: UTC."),
    ] = None,
    date_order: Annotated[
        str | None,
        define_option("--date-order", "ORDER", "mdy or dmy, for dates such as 03/04/2025."),
    ] = None,
    decimal: Annotated[
        str | None,
        define_option("--decimal", "MARK", "Decimal separator, . or , for numbers such as 1.200."),
    ] = None,
    replace: Annotated[
        bool, define_flag("--replace", "Overwrite a site file that flexhall wrote.")
    ] = False,
    report_path: options.ReportOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Write a site file from a job log. Unspecified values are assumed, and marked as such."""
    from flexhall.bidding.site_import.importer import list_import_outputs
    from flexhall.reports.bidding.site_import import format_import_summary

    all_options: dict[str, Any] = {
        "servers": servers,
        "cores_per_node": cores_per_node,
        "idle_power_w": idle_power_w,
        "busy_power_w": busy_power_w,
        "capped_power_w": capped_power_w,
        "capped_speed_share": capped_speed_share,
        "curve": curve,
        "gpus_per_node": gpus_per_node,
        "max_throughput_loss_share": max_throughput_loss_share,
        "extend_time_limits": extend_time_limits,
        "utilization": utilization,
        "columns": columns.split(",") if columns else columns,
        "timezone": timezone,
        "date_order": date_order,
        "decimal": decimal,
    }
    specified_options = {name: value for name, value in all_options.items() if value is not None}
    outputs = [*list_import_outputs(output_path, replace), (report_path, IMPORT_REPORT)]
    validate_outputs(outputs, inputs=input_paths)
    with show_progress() as report_progress:
        report_progress("Reading", 0)
        result = flexhall.import_site(
            *input_paths, out=output_path, replace=replace, **specified_options
        )
        if report_path:
            report_progress("Replaying the log for the report", 0.5)
            flexhall.import_report(report_path, result)
    print(_format_result_json(result) if print_json else format_import_summary(result))
    print_written_paths(*result.files, report_path)


def _format_result_json(result: "ImportResult") -> str:
    fields = {
        "site": result.site.model_dump(mode="json"),
        "files": result.files,
        "jobs": result.jobs,
        "days": result.days,
        "skipped": result.skipped,
        "notes": result.notes,
    }
    return json.dumps(fields, indent=2)
