"""The `flexhall backtest` command."""

from pathlib import Path
from typing import Annotated

import flexhall
from flexhall.cli import options
from flexhall.cli.arguments import load_metered_site
from flexhall.cli.console import format_json, print_written_paths, show_progress
from flexhall.cli.options import define_flag, define_option
from flexhall.utils.output_kinds import BACKTEST_REPORT, SETTLEMENTS
from flexhall.utils.outputs import validate_outputs


def run_backtest(
    site_source: options.SiteArgument,
    signal_path: options.SignalOption = None,
    price_paths: options.PricesOption = None,
    pair_dates: Annotated[
        bool, define_flag("--pair-dates", "Pair the signal's days with prices of other dates.")
    ] = False,
    job_log_path: options.JobsOption = None,
    context_arguments: options.ContextOption = None,
    policy: Annotated[
        str, define_option("--policy", "P", "Scheduling policy: deadline, aqa or priority.")
    ] = "deadline",
    compare: Annotated[
        bool, define_flag("--compare/--no-compare", "Also run capping alone and the aqa policy.")
    ] = True,
    seed: options.SeedOption = 0,
    threads: options.ThreadsOption = None,
    trace_directory: options.TraceOption = None,
    output_path: Annotated[
        Path | None, define_option("--out", "FILE.csv", "Save the settlement of each block.")
    ] = None,
    report_path: options.ReportOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Bid and settle each block of a historical signal. A bid uses only earlier data."""
    site = load_metered_site(site_source, context_arguments)
    with show_progress() as report_progress:
        from flexhall.bidding.simulation.trace.directory import list_trace_outputs
        from flexhall.reports.bidding.backtest import format_backtest_summary

        validate_outputs(
            [
                (output_path, SETTLEMENTS),
                (report_path, BACKTEST_REPORT),
                *list_trace_outputs(trace_directory),
            ],
            inputs=[site_source, signal_path, job_log_path, *(price_paths or [])],
        )
        result = flexhall.backtest(
            site,
            signal_path,
            prices=price_paths or None,
            jobs=job_log_path,
            pair_dates=pair_dates,
            policy=policy,
            compare=compare,
            seed=seed,
            trace=trace_directory,
            threads=threads,
            progress=report_progress,
        )
        if output_path:
            result.save(output_path)
        if report_path:
            flexhall.backtest_report(report_path, site, result)
    print(format_json(result) if print_json else format_backtest_summary(site, result))
    print_written_paths(trace_directory, output_path, report_path)
