"""The `flexhall cooling` commands."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

import flexhall
from flexhall.cli import options
from flexhall.cli.arguments import parse_name_value_pairs
from flexhall.cli.console import (
    format_json,
    format_written_paths,
    print_written_paths,
    show_progress,
)
from flexhall.cli.options import define_argument, define_flag, define_option
from flexhall.utils.output_kinds import SAVINGS_REPORT, STATUS_REPORT, STUDY_REPORT, STUDY_RESULTS
from flexhall.utils.outputs import Output, validate_outputs

app = typer.Typer(no_args_is_help=True, help="Advise safe cooling setpoints from a plant's log.")

_DEFAULT_EXPORT_DIRECTORY = Path("cooling-export")

CoolingSiteArgument = Annotated[str, define_argument("SITE", "Site file with a [cooling] table.")]
TimeOption = Annotated[
    str | None,
    define_option("--time", "WHEN", "Timestamp, such as 2025-03-04T13:30. Default: now."),
]


@app.command("ingest")
def ingest_logs(
    site_source: CoolingSiteArgument,
    log_paths: Annotated[
        list[Path], define_argument("FILE...", "Log files, or directories of log files.")
    ],
    replace: Annotated[
        bool,
        define_flag("--replace", "Delete the readings of earlier files. Live readings are kept."),
    ] = False,
    print_json: options.JsonFlag = False,
) -> None:
    """Add readings to the database, and train the models on them."""
    from flexhall.reports.cooling.summary import format_ingest_summary

    with flexhall.Campaign(site_source) as campaign, show_progress() as report_progress:
        report_progress("Reading and training", 0)
        result = campaign.ingest(*log_paths, replace=replace)
    print(format_json(result) if print_json else format_ingest_summary(campaign.site, result))


@app.command("suggest")
def suggest_setpoints(
    site_source: CoolingSiteArgument,
    value_arguments: Annotated[
        list[str] | None,
        define_argument(
            "NAME=VALUE...",
            "Current context values, and optionally the current setpoints and sensor readings.",
        ),
    ] = None,
    best: Annotated[
        bool, define_flag("--best", "Return the best certified setpoints, without exploration.")
    ] = False,
    timestamp: TimeOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Recommend the next setpoints. Nothing is written to the plant."""
    from flexhall.reports.cooling.summary import format_advice_summary

    with flexhall.Campaign(site_source) as campaign:
        get_advice = campaign.best if best else campaign.suggest
        advice = get_advice(parse_name_value_pairs(value_arguments), time=timestamp)
    print(format_json(advice) if print_json else format_advice_summary(campaign.site, advice))


@app.command("record")
def record_trial(
    site_source: CoolingSiteArgument,
    value_arguments: Annotated[
        list[str],
        define_argument(
            "NAME=VALUE...",
            "The context, the applied setpoints, the settled power, and each sensor's peak.",
        ),
    ],
    timestamp: TimeOption = None,
    replace: Annotated[
        bool, define_flag("--replace", "Overwrite the trial recorded for --time.")
    ] = False,
    print_json: options.JsonFlag = False,
) -> None:
    """Record the result of one trial. With --time, it is idempotent."""
    with flexhall.Campaign(site_source) as campaign:
        readings = parse_name_value_pairs(value_arguments)
        trial_time = campaign.record(readings, timestamp, replace=replace).isoformat()
    print(json.dumps({"time": trial_time}) if print_json else f"Recorded the trial of {trial_time}")


@app.command("forget")
def delete_trial(
    site_source: CoolingSiteArgument,
    timestamp: Annotated[str, define_argument("WHEN", "Timestamp of the trial, as recorded.")],
) -> None:
    """Delete a trial that was recorded by mistake."""
    with flexhall.Campaign(site_source) as campaign:
        campaign.forget(timestamp)
    print(f"Deleted the trial of {timestamp}")


@app.command("status")
def show_status(
    site_source: CoolingSiteArgument,
    report_path: options.ReportOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Show setpoint effects, model accuracy, data gaps and trials."""
    from flexhall.reports.cooling.summary import format_status_summary

    with flexhall.Campaign(site_source) as campaign:
        _validate_site_outputs([(report_path, STATUS_REPORT)], site_source, campaign.site)
        status = campaign.status()
    if report_path:
        flexhall.status_report(report_path, campaign.site, status)
    print(format_json(status) if print_json else format_status_summary(campaign.site, status))
    print_written_paths(report_path)


@app.command("savings")
def estimate_savings(
    site_source: CoolingSiteArgument,
    start_timestamp: Annotated[
        str | None,
        define_option("--since", "WHEN", "Start of the advised period. Default: the first trial."),
    ] = None,
    alternating: Annotated[
        bool,
        define_flag("--alternating", "Count later hours at your own setpoints as the baseline."),
    ] = False,
    report_path: options.ReportOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Estimate savings against a load- and weather-adjusted baseline."""
    from flexhall.reports.cooling.summary import format_savings_summary

    with flexhall.Campaign(site_source) as campaign:
        _validate_site_outputs([(report_path, SAVINGS_REPORT)], site_source, campaign.site)
        savings = campaign.savings(start_timestamp, alternating=alternating)
    if report_path:
        flexhall.savings_report(report_path, campaign.site, savings)
    print(format_json(savings) if print_json else format_savings_summary(campaign.site, savings))
    print_written_paths(report_path)


@app.command("export")
def export_tables(
    site_source: CoolingSiteArgument,
    output_directory: Annotated[
        Path, define_option("--out", "DIR", "Output directory.")
    ] = _DEFAULT_EXPORT_DIRECTORY,
    file_format: Annotated[
        str, define_option("--format", "F", "File format: csv or parquet.")
    ] = "csv",
    print_json: options.JsonFlag = False,
) -> None:
    """Export the log, the trials and the advice as tables."""
    with flexhall.Campaign(site_source) as campaign:
        paths = [str(path) for path in campaign.export(output_directory, file_format)]
    print(json.dumps({"files": paths}) if print_json else format_written_paths(paths))


@app.command("repair")
def repair_database(site_source: CoolingSiteArgument, print_json: options.JsonFlag = False) -> None:
    """Check the database, and discard only the rows that are damaged."""
    with flexhall.Campaign(site_source) as campaign:
        notes = campaign.repair()
    text = "\n".join(notes) or "The database is intact."
    print(json.dumps({"notes": notes}) if print_json else text)


@app.command("study")
def run_study(
    site_source: CoolingSiteArgument,
    output_directory: Annotated[
        Path | None, define_option("--out", "DIR", "Output directory. Default: study-PRESET.")
    ] = None,
    preset: Annotated[
        str, define_option("--preset", "NAME", "paper, or quick for a run of two minutes.")
    ] = "paper",
    model_names: Annotated[
        list[str] | None,
        define_option("--model", "NAME", "Model to include. May be repeated. Default: all."),
    ] = None,
    initial_point_count: Annotated[
        int | None, define_option("--initial", "N", "Number of random initial points.")
    ] = None,
    iteration_count: Annotated[
        int | None, define_option("--iterations", "N", "Number of optimization steps in each run.")
    ] = None,
    trial_count: Annotated[
        int | None, define_option("--trials", "N", "Number of runs of each method.")
    ] = None,
    seed: options.SeedOption = 0,
    threads: options.ThreadsOption = None,
    scheduler: options.SchedulerOption = None,
    report_path: options.ReportOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Compare the DMKL paper's models on a digital twin of the plant. Run it again to resume."""
    from flexhall.config import MODELS
    from flexhall.cooling.study.serialization import RESULTS_FILE_NAME
    from flexhall.reports.cooling.study import format_study_summary

    output_directory = output_directory or Path(f"study-{preset}")
    results_path = output_directory / RESULTS_FILE_NAME
    outputs = [(results_path, STUDY_RESULTS), (report_path, STUDY_REPORT)]
    validate_outputs(outputs)  # before the database is created
    with flexhall.Campaign(site_source) as campaign, show_progress() as report_progress:
        _validate_site_outputs(outputs, site_source, campaign.site)
        study = flexhall.study(
            campaign.site,
            output_directory,
            preset=preset,
            models=model_names or MODELS,
            initial=initial_point_count,
            iterations=iteration_count,
            trials=trial_count,
            seed=seed,
            threads=threads,
            scheduler=scheduler,
            progress=report_progress,
        )
    if report_path:
        flexhall.study_report(report_path, study, campaign.site.name)
    print(format_json(study) if print_json else format_study_summary(campaign.site.name, study))
    print_written_paths(results_path, report_path)


def _validate_site_outputs(
    outputs: Iterable[Output], site_source: str, site: "flexhall.Site"
) -> None:
    database_path = site.require_cooling().database
    validate_outputs(outputs, inputs=[site_source, database_path])
