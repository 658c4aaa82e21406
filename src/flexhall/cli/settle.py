"""The `flexhall settle` command."""

from pathlib import Path
from typing import Annotated

import flexhall
from flexhall.cli import options
from flexhall.cli.console import format_json, print_written_paths
from flexhall.cli.options import define_argument
from flexhall.utils.output_kinds import LIVE_RUN_REPORT, SIMULATION_REPORT
from flexhall.utils.outputs import validate_outputs


def settle_trace(
    trace_directory: Annotated[Path, define_argument("DIR", "Trace of a live or simulated run.")],
    price_paths: options.PricesOption = None,
    report_path: options.ReportOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Compute the cost, performance score and feasibility of a trace."""
    from flexhall.bidding.simulation.trace.directory import TRACE_FILE_NAMES
    from flexhall.bidding.simulation.trace.reader import read_trace
    from flexhall.reports.bidding.figure_data import FigureDataRecorder
    from flexhall.reports.bidding.formatting import round_mean_bid
    from flexhall.reports.bidding.summary import format_outcome_summary

    trace = read_trace(trace_directory)
    is_live_run = trace.recording is not None
    validate_outputs(
        [(report_path, LIVE_RUN_REPORT if is_live_run else SIMULATION_REPORT)],
        inputs=[*(trace_directory / name for name in TRACE_FILE_NAMES), *(price_paths or [])],
    )
    recorder = FigureDataRecorder(trace.site)
    outcome = flexhall.settle(trace, prices=price_paths or None, on_step=recorder.record_chunk)
    bid = trace.mean_bid if trace.has_single_bid else round_mean_bid(trace.mean_bid)
    if report_path:
        from flexhall.reports.bidding.pages import write_run_report

        write_run_report(report_path, trace.site, bid, outcome, recorder, is_live_run=is_live_run)
    if print_json:
        print(format_json(outcome))
    else:
        print(format_outcome_summary(trace.site, bid, outcome))
    print_written_paths(report_path)
