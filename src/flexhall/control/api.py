"""The follower's entry points, `follow` and `release`."""

import signal as process_signals
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from flexhall.adapters.factory import create_cluster_adapters, create_measurement_source
from flexhall.bidding.readers.signal import resolve_signal
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.config import Site
from flexhall.control.action_executor import ActionExecutor
from flexhall.control.bid_file import BidFile
from flexhall.control.control_loop import ControlLoop, DecisionCallback, get_tick_period_s
from flexhall.control.controller import Controller, DryRunController
from flexhall.control.dry_run import DryRunExecutor
from flexhall.control.journal import Journal
from flexhall.control.live_inputs import LiveInputs
from flexhall.control.startup_validation import validate_device_caps
from flexhall.control.trace_recorder import select_recording_directory
from flexhall.errors import InputError
from flexhall.facility_meter import at_meter
from flexhall.tables import TableSource
from flexhall.utils.files import PathLike
from flexhall.utils.process_lock import acquire_process_lock

_STOP_SIGNALS = (process_signals.SIGINT, process_signals.SIGTERM, process_signals.SIGHUP)


def follow(
    site: Site,
    bid_path: PathLike,
    signal: Signal | TableSource | None = None,
    *,
    apply: bool = False,
    hours: float | None = None,
    trace: PathLike | None = None,
    on_step: DecisionCallback | None = None,
) -> None:
    """Follow a bid on a Slurm cluster, by releasing held jobs and capping their nodes.

    Runs until SIGINT, SIGTERM or SIGHUP, the end of `hours`, or the end of a replayed `signal`.
    Progress and faults go to the logger `flexhall`. Needs the extra `live`.

    Args:
        site: A site with a `[cluster]`. Its `[follow]` and `[mqtt]` tables say how to reach the
            nodes, the signal and the meter.
        bid_path: The bid file, which is reloaded whenever it changes.
        signal: A regulation signal, or its file or table, to replay in real time. By default, the
            live signal on `signal_topic`.
        apply: Whether to change the cluster. If so, all caps are lifted and all held jobs released
            at the end, even after an error. By default, this is a dry run.
        hours: How long to run. By default there is no limit.
        trace: A directory in which to record a trace for `settle`. No file in it is replaced.
        on_step: Called after each tick with the bid being followed (None during a fault), the
            signal and the tick's decision.

    Raises:
        InputError: The site lacks an input or an actuator that the bid needs, capping a node would
            be unsafe, or another follower is running for this site.
        FlexhallError: Slurm cannot be queried at the start, or the cluster cannot be restored.
    """
    if hours is not None and not hours > 0:
        raise InputError(f"hours must be greater than 0, got {hours:g}")
    if trace is not None:
        select_recording_directory(Path(trace), time.time())  # raises before the cluster is changed
    executor_type = ActionExecutor if apply else DryRunExecutor
    controller_type = Controller if apply else DryRunController
    with (
        _open_locked_journal(site) as journal,
        closing(executor_type(site, create_cluster_adapters(site), journal)) as executor,
        _intercept_stop_signals() as stop_requested,
    ):
        executor.recover_from_crash()
        validate_device_caps(site)
        site = at_meter(site)
        replayed_signal = None if signal is None else resolve_signal(site, signal, seed=0)
        period_s = get_tick_period_s(site, replayed_signal)
        loop = ControlLoop(
            site,
            bid_file=BidFile(Path(bid_path), site),
            live_inputs=LiveInputs(
                site,
                create_source=partial(create_measurement_source, site),
                is_signal_replayed=replayed_signal is not None,
            ),
            replayed_signal=replayed_signal,
            controller=controller_type(site, period_s, journal.get_capping_delays()),
            executor=executor,
            on_step=on_step,
        )
        if not stop_requested.is_set():
            loop.run(stop_requested, hours, None if trace is None else Path(trace))


def release(site: Site) -> None:
    """Undo what a follower left behind, for example after `kill -9`.

    Lifts every cap in the journal, stops the standby jobs, and releases every job that is held
    for a follower. Messages go to the logger `flexhall`.

    Args:
        site: The site that was followed.

    Raises:
        InputError: A follower is running for this site.
        FlexhallError: A node may still be capped, or a job could not be released.
    """
    with (
        _open_locked_journal(site) as journal,
        closing(ActionExecutor(site, create_cluster_adapters(site), journal)) as executor,
        _intercept_stop_signals(),
    ):
        executor.restore_cluster()


@contextmanager
def _open_locked_journal(site: Site) -> Iterator[Journal]:
    site.require_cluster()
    if site.follow.journal is None:
        raise InputError("the site has no journal path; set journal under [follow]")
    path = Path(site.follow.journal)
    with acquire_process_lock(path, "follower"), closing(Journal(path)) as journal:
        yield journal


@contextmanager
def _intercept_stop_signals() -> Iterator[threading.Event]:
    """Make stop signals only set an event, so that they cannot interrupt restoring the cluster."""
    stop_requested = threading.Event()
    # Only the main thread can install signal handlers.
    if threading.current_thread() is not threading.main_thread():
        yield stop_requested
        return

    def request_stop(*_: object) -> None:
        # `Event.set` takes a lock that the interrupted code may hold, so another thread calls it.
        threading.Thread(target=stop_requested.set).start()

    previous_handlers = {
        signal_number: process_signals.signal(signal_number, request_stop)
        for signal_number in _STOP_SIGNALS
    }
    try:
        yield stop_requested
    finally:
        for signal_number, handler in previous_handlers.items():
            process_signals.signal(signal_number, handler)
