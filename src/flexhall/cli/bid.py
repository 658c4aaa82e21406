"""The `flexhall bid` command."""

from pathlib import Path
from typing import Annotated

import flexhall
from flexhall.cli import options
from flexhall.cli.arguments import load_metered_site
from flexhall.cli.console import print_written_paths, show_progress
from flexhall.cli.options import define_option
from flexhall.utils.output_kinds import BID_FILE, BID_REPORT
from flexhall.utils.outputs import validate_outputs


def create_bid(
    site_source: options.SiteArgument,
    signal_path: options.SignalOption = None,
    state_path: options.StateOption = None,
    now: Annotated[
        str | None,
        define_option(
            "--now",
            "TIME",
            "Time of the state in ISO 8601, which selects the block and its prices. "
            "Default: the current time.",
        ),
    ] = None,
    price_paths: options.PricesOption = None,
    context_arguments: options.ContextOption = None,
    method: Annotated[
        str, define_option("--method", "M", "Search method: verified, condor, aqa or anneal.")
    ] = "verified",
    policy: Annotated[
        str | None,
        define_option(
            "--policy",
            "P",
            "Scheduling policy: deadline, aqa or priority. "
            "Default: deadline for the verified method, and aqa for the others.",
        ),
    ] = None,
    model_source: options.ModelOption = None,
    seed: options.SeedOption = 0,
    threads: options.ThreadsOption = None,
    output_path: Annotated[Path | None, define_option("--out", "bid.json", "Save the bid.")] = None,
    report_path: options.ReportOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Find the power and reserve to offer, and validate the bid."""
    validate_outputs(
        [(output_path, BID_FILE), (report_path, BID_REPORT)],
        inputs=[site_source, signal_path, state_path, model_source, *(price_paths or [])],
    )
    site = load_metered_site(site_source, context_arguments)
    with show_progress() as report_progress:
        from flexhall.bidding.readers.signal import resolve_signal
        from flexhall.reports.bidding.summary import format_bid_summary

        signal = resolve_signal(site, signal_path, seed)
        state = flexhall.read_state(state_path, site) if state_path else None
        bid = flexhall.bid(
            site,
            signal,
            prices=price_paths or None,
            method=method,
            policy=policy,
            model=model_source,
            seed=seed,
            state=state,
            now=now,
            threads=threads,
            progress=report_progress,
        )
        if output_path:
            bid.save(output_path)
        if report_path:
            report_progress("Rendering the report", 0.9)
            flexhall.bid_report(report_path, site, bid, signal, state, threads=threads)
    print(bid.to_json() if print_json else format_bid_summary(site, bid))
    print_written_paths(output_path, report_path)
