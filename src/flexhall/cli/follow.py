"""The `flexhall follow` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import flexhall
from flexhall.cli import options
from flexhall.cli.console import configure_logging, explain_missing_live_extra
from flexhall.cli.options import define_flag, define_option
from flexhall.errors import InputError


def follow_bid(
    site_source: options.SiteArgument,
    bid_path: Annotated[
        Path | None,
        define_option("--bid", "bid.json", "Bid file, which is reloaded whenever it changes."),
    ] = None,
    signal_path: Annotated[
        Path | None,
        define_option("--signal", "FILE", "Replay this signal instead of the live signal."),
    ] = None,
    apply: Annotated[
        bool,
        define_flag("--apply", "Release jobs and set power caps. Default: only print decisions."),
    ] = False,
    release: Annotated[
        bool, define_flag("--release", "Remove all power caps, release all held jobs, and exit.")
    ] = False,
    hours: Annotated[
        float | None, define_option("--hours", "N", "Exit after this many hours.")
    ] = None,
    trace_directory: options.TraceOption = None,
) -> None:
    """Control a Slurm cluster so that its power follows a bid."""
    site = flexhall.load_site(site_source)
    configure_logging()
    with explain_missing_live_extra():
        if release:
            flexhall.release(site)
            print("Removed flexhall's power caps, and released the jobs that were held for it")
            return
        if bid_path is None:
            raise InputError("specify either --bid or --release")
        from flexhall.control.dry_run import print_decision

        flexhall.follow(
            site,
            bid_path,
            signal_path,
            apply=apply,
            hours=hours,
            trace=trace_directory,
            on_step=None if apply else partial(print_decision, site),
        )
