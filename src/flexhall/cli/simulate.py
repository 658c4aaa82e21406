"""The `flexhall simulate` command."""

from pathlib import Path
from typing import Annotated

import flexhall
from flexhall.cli import options
from flexhall.cli.arguments import load_metered_site
from flexhall.cli.console import format_json, print_written_paths, show_progress
from flexhall.cli.options import define_option
from flexhall.utils.output_kinds import SIMULATION_REPORT
from flexhall.utils.outputs import validate_outputs


def simulate_bid(
    site_source: options.SiteArgument,
    bid_path: Annotated[Path, define_option("--bid", "bid.json", "Bid file to simulate.")],
    signal_path: options.SignalOption = None,
    state_path: options.StateOption = None,
    job_log_path: options.JobsOption = None,
    context_arguments: options.ContextOption = None,
    hours: Annotated[
        float | None,
        define_option(
            "--hours",
            "N",
            "Duration, including the warm-up. Default: the whole log or signal, or for a bid from "
            "a state, its interval and its jobs' deadlines.",
        ),
    ] = None,
    warmup_hours: Annotated[
        float | None,
        define_option(
            "--warmup-hours",
            "N",
            "Initial hours that are not scored. Default: 1, or for a bid from a state, the time "
            "until its interval.",
        ),
    ] = None,
    seed: options.SeedOption = 0,
    threads: options.ThreadsOption = None,
    trace_directory: options.TraceOption = None,
    report_path: options.ReportOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Simulate a bid, and report its feasibility and cost."""
    site = load_metered_site(site_source, context_arguments)
    bid = flexhall.load_bid(bid_path)
    with show_progress() as report_progress:
        from flexhall.bidding.simulation.trace.directory import list_trace_outputs
        from flexhall.reports.bidding.figure_data import FigureDataRecorder
        from flexhall.reports.bidding.summary import format_outcome_summary

        validate_outputs(
            [(report_path, SIMULATION_REPORT), *list_trace_outputs(trace_directory)],
            inputs=[site_source, bid_path, signal_path, state_path, job_log_path],
        )
        recorder = FigureDataRecorder(site)
        outcome = flexhall.simulate(
            site,
            bid,
            signal_path,
            hours=hours,
            warmup_hours=warmup_hours,
            seed=seed,
            state=state_path,
            jobs=job_log_path,
            trace=trace_directory,
            on_step=recorder.record_chunk if report_path else None,
            threads=threads,
            progress=report_progress,
        )
        if report_path:
            from flexhall.reports.bidding.pages import write_run_report

            write_run_report(report_path, site, bid, outcome, recorder)
    print(format_json(outcome) if print_json else format_outcome_summary(site, bid, outcome))
    print_written_paths(trace_directory, report_path)
