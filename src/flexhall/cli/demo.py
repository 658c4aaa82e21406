"""The `flexhall demo` command."""

from pathlib import Path
from typing import Annotated

import flexhall
from flexhall.cli import options
from flexhall.cli.bid import create_bid
from flexhall.cli.console import (
    configure_logging,
    explain_missing_live_extra,
    print_written_paths,
    show_progress,
)
from flexhall.cli.options import define_flag, define_option
from flexhall.utils.output_kinds import BID_FILE, BID_REPORT, SAVINGS_REPORT, STATUS_REPORT
from flexhall.utils.outputs import validate_outputs
from flexhall.utils.temporary_directories import open_temporary_directory

DEFAULT_OUTPUT_DIRECTORY = Path("flexhall-demo")
TRIAL_COUNT = 60
TRIAL_INTERVAL_S = 4 * 3600.0
FIRST_TRIAL_UNIX_S = 1_780_012_800  # fixed, so that the simulated weather is reproducible
LOG_END_UNIX_S = FIRST_TRIAL_UNIX_S - 3600.0


def run_demo(
    output_directory: Annotated[
        Path, define_option("--out", "DIR", "Output directory.")
    ] = DEFAULT_OUTPUT_DIRECTORY,
    live: Annotated[
        bool, define_flag("--live", "Run the service on the examples instead, until Ctrl-C.")
    ] = False,
    port: options.PortOption = options.DEFAULT_PORT,
    print_json: options.JsonFlag = False,
) -> None:
    """Run the bidding and cooling examples, and write their reports."""
    if live:
        _run_service_demo(port)
        return
    bid_path = output_directory / "bid.json"
    bid_report_path = output_directory / "bid.html"
    status_report_path = output_directory / "cooling.html"
    savings_report_path = output_directory / "savings.html"
    validate_outputs(
        [
            (bid_path, BID_FILE),
            (bid_report_path, BID_REPORT),
            (status_report_path, STATUS_REPORT),
            (savings_report_path, SAVINGS_REPORT),
        ]
    )
    create_bid("W4", output_path=bid_path, report_path=bid_report_path, print_json=print_json)
    _run_cooling_demo(status_report_path, savings_report_path, print_summary=not print_json)


def _run_service_demo(port: int) -> None:
    configure_logging()
    with explain_missing_live_extra(), open_temporary_directory() as temporary_directory:
        from flexhall.service.demo import serve_demo

        serve_demo(temporary_directory, port)


def _run_cooling_demo(
    status_report_path: Path, savings_report_path: Path, print_summary: bool
) -> None:
    """Ingest a synthetic log, apply advice to the simulated plant, and report the savings."""
    import numpy as np

    from flexhall.cooling.example import generate_example_site_log, iterate_advised_trials
    from flexhall.cooling.plant import Plant
    from flexhall.reports.cooling.summary import format_advice_summary, format_savings_summary

    trial_times_s = FIRST_TRIAL_UNIX_S + TRIAL_INTERVAL_S * np.arange(TRIAL_COUNT)
    with open_temporary_directory() as temporary_directory, show_progress() as report_progress:
        site = flexhall.load_site("plant").replace_database(temporary_directory / "plant.db")
        with flexhall.Campaign(site) as campaign:
            report_progress("Training on the example plant's log", 0)
            campaign.ingest(generate_example_site_log(Plant(), end_s=LOG_END_UNIX_S))
            advice_history = []
            for advice, _ in iterate_advised_trials(campaign, Plant(), trial_times_s):
                advice_history.append(advice)
                report_progress("Applying the advice", len(advice_history) / TRIAL_COUNT)
            savings = campaign.savings()
            flexhall.status_report(status_report_path, site, campaign.status())
            flexhall.savings_report(savings_report_path, site, savings)
    if print_summary:
        print(f"\n{format_advice_summary(site, advice_history[0])}")
        print(f"\nAfter {TRIAL_COUNT} such trials on the simulated plant:\n")
        print(format_savings_summary(site, savings))
    print_written_paths(status_report_path, savings_report_path)
