"""The control loop: once per tick, read the inputs, decide, and pass the decision on."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeAlias

from flexhall.adapters.protocols import ClusterSnapshot
from flexhall.bidding.bids import Bid
from flexhall.bidding.search_space import build_search_space
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.job_types import build_workload
from flexhall.config import Site
from flexhall.control.action_executor import Executor
from flexhall.control.bid_file import BidFile
from flexhall.control.controller import Controller, Decision
from flexhall.control.live_inputs import LatestMeasurement, LiveInputs
from flexhall.control.trace_recorder import RecordedTick, TraceRecorder
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError

logger = logging.getLogger(__name__)

# Receives the bid that is being followed (None during a fault), the signal and the decision.
DecisionCallback: TypeAlias = Callable[[Bid | None, float, Decision], None]

_MAX_MISSED_POLLS = 6
_MIN_SCHEDULER_TIMEOUT_S = 10


def get_tick_period_s(site: Site, replayed_signal: Signal | None) -> float:
    return site.signal.period_s if replayed_signal is None else replayed_signal.period_s


class ControlLoop:
    """Follows the bid in force. During a fault, it lifts all caps and releases all jobs.

    `site` must be the result of `at_meter`. A `replayed_signal` replaces the live signal.

    Attributes:
        fault_reason: Why the bid could not be followed at the latest tick, or None.
    """

    def __init__(
        self,
        site: Site,
        *,
        bid_file: BidFile,
        live_inputs: LiveInputs,
        replayed_signal: Signal | None,
        controller: Controller,
        executor: Executor,
        on_step: DecisionCallback | None = None,
    ) -> None:
        self.fault_reason: Diagnostic | None = None
        self._site = site
        self._bid_file = bid_file
        self._live_inputs = live_inputs
        self._replayed_signal = replayed_signal
        self._controller = controller
        self._executor = executor
        self._on_step = on_step
        self._period_s = get_tick_period_s(site, replayed_signal)
        self._has_signal = replayed_signal is not None or live_inputs.signal is not None
        self._scheduler_timeout_s = max(
            site.follow.stale_s, _MAX_MISSED_POLLS * site.follow.poll_s, _MIN_SCHEDULER_TIMEOUT_S
        )
        self._snapshot: ClusterSnapshot | None = None  # the latest passed to the controller
        # The trace records the uncapped bid for ticks at which no bid is in force.
        search_space = build_search_space(
            site, build_workload(site), mean_signal=0, policy="deadline"
        )
        self._uncapped_bid = search_space.uncapped_bid
        self._require_live_inputs()

    def run(
        self,
        stop_requested: threading.Event,
        hours: float | None = None,
        trace_directory: Path | None = None,
    ) -> None:
        """Run until `stop_requested` is set, `hours` have passed or the replayed signal ends.

        The executor is started first. It is stopped at the end, even after an exception.
        """
        tick_count = (hours or math.inf) * 3600 / self._period_s
        if self._replayed_signal is not None:
            tick_count = min(tick_count, len(self._replayed_signal.values))
        with ExitStack() as stack:
            self._executor.start()
            stack.callback(self._executor.stop)
            self._live_inputs.start()
            stack.callback(self._live_inputs.stop)
            monotonic_start_s = time.monotonic()
            recorder = None
            if trace_directory is not None:
                recorder = TraceRecorder(
                    trace_directory,
                    self._site,
                    period_s=self._period_s,
                    start_s=time.time(),
                    is_metered=self._live_inputs.meter is not None,
                    is_applied=self._controller.is_applied,
                )
                stack.callback(self._finish_trace, recorder)
            tick = 0
            while True:
                elapsed_s = time.monotonic() - monotonic_start_s
                # Catch up with a short delay. After a longer one, the overdue ticks are a gap.
                if elapsed_s - tick * self._period_s > self._site.follow.stale_s:
                    tick = math.floor(elapsed_s / self._period_s)
                if tick >= tick_count or stop_requested.wait(tick * self._period_s - elapsed_s):
                    return
                self._run_tick(tick, recorder)
                tick += 1

    def _require_live_inputs(self) -> None:
        bid = self._bid_file.poll_active_bid(time.time())
        if bid and bid.reserve_kw and not self._has_signal:
            raise InputError(
                f"a bid with reserve_kw = {bid.reserve_kw:g} needs a regulation signal; "
                "pass --signal, or set signal_topic under [mqtt]"
            )
        if self._site.meter.pue > 1 and self._live_inputs.meter is None:
            raise InputError(
                f"a meter that includes cooling (pue = {self._site.meter.pue:g}) needs live "
                "readings; set power_topic under [mqtt]"
            )

    def _run_tick(self, tick: int, recorder: TraceRecorder | None) -> None:
        time_s = time.time()
        self._process_new_snapshot()
        bid = self._bid_file.poll_active_bid(time_s)
        signal = self._read_signal(tick)
        meter = self._live_inputs.meter
        meter_kw = meter.value if meter else None
        if meter:
            has_current_power = meter_kw is not None and not meter.is_stale()
        else:  # power is modeled from the scheduler's snapshot
            has_current_power = not self._is_snapshot_stale(time_s)
        has_current_signal = self._is_signal_current(signal) or not (bid and bid.reserve_kw)
        self._set_and_log_fault_reason(self._find_fault_reason(bid, time_s))
        followed_bid = None if self.fault_reason else bid

        decision = self._decide_tick(time_s, followed_bid, signal, meter_kw)
        self._executor.submit_decision(decision)

        ended_jobs = self._controller.progress.pop_ended_jobs()
        if self._on_step:
            self._on_step(followed_bid, signal or 0, decision)
        if recorder:
            power_kw = meter_kw
            is_valid = has_current_signal and has_current_power
            if power_kw is None or not has_current_power:
                power_kw = self._site.meter.compute_steady_kw(decision.model_kw)
            recorded_tick = RecordedTick(time_s, signal or 0, power_kw, is_valid, decision)
            recorder.record_tick(bid or self._uncapped_bid, recorded_tick)
            for jobs in ended_jobs:
                recorder.record_jobs(jobs, time_s)

    def _process_new_snapshot(self) -> None:
        snapshot = self._executor.queue_monitor.snapshot
        if snapshot is not None and snapshot is not self._snapshot:
            self._snapshot = snapshot
            self._controller.update_snapshot(snapshot)
            self._executor.submit_capping_delays(
                self._controller.progress.build_running_job_table()
            )

    def _read_signal(self, tick: int) -> float | None:
        if self._replayed_signal is not None:
            return self._replayed_signal.values[tick]
        return self._live_inputs.signal.value if self._live_inputs.signal else None

    def _is_signal_current(self, signal: float | None) -> bool:
        live_signal = self._live_inputs.signal
        return signal is not None and not (live_signal and live_signal.is_stale())

    def _is_snapshot_stale(self, time_s: float) -> bool:
        return self._snapshot is None or time_s > self._snapshot.time_s + self._scheduler_timeout_s

    def _decide_tick(
        self, time_s: float, bid: Bid | None, signal: float | None, meter_kw: float | None
    ) -> Decision:
        if bid is None:
            return self._controller.decide_release_all(time_s)
        awaits_first_signal = bid.reserve_kw > 0 and signal is None
        awaits_first_meter_reading = self._live_inputs.meter is not None and meter_kw is None
        if awaits_first_signal or awaits_first_meter_reading:
            return self._controller.decide_keep_held(time_s)
        return self._controller.decide_actions(time_s, bid, signal or 0, meter_kw)

    def _find_fault_reason(self, bid: Bid | None, time_s: float) -> Diagnostic | None:
        if bid is None:
            return Diagnostic("no_active_bid", "No bid is in force")
        if bid.reserve_kw and not self._has_signal:
            return Diagnostic("missing_signal", "The bid has reserve, but there is no signal")
        required_signal = self._live_inputs.signal if bid.reserve_kw else None
        for live_input in (required_signal, self._live_inputs.meter):
            if live_input and live_input.is_stale():
                return _describe_stale_input(live_input)
        timeout_s = self._scheduler_timeout_s
        if self._is_snapshot_stale(time_s):
            return Diagnostic(
                "scheduler_timeout",
                f"The scheduler has not responded for {timeout_s:g} s",
                timeout_s=timeout_s,
            )
        return None

    def _set_and_log_fault_reason(self, reason: Diagnostic | None) -> None:
        if reason != self.fault_reason:  # a fault that persists is logged once
            if reason:
                logger.warning("%s. Lifting caps and releasing jobs", reason)
            else:
                logger.warning("The fault has cleared. Following the bid again")
        self.fault_reason = reason

    def _finish_trace(self, recorder: TraceRecorder) -> None:
        """Record the jobs that ended since the last tick or have not ended, and close the trace."""
        with closing(recorder):
            snapshot = self._executor.queue_monitor.snapshot
            if snapshot is None or self._snapshot is None:
                return
            self._controller.update_snapshot(snapshot)
            progress = self._controller.progress
            # For a waiting job, the scheduler's start time is only an estimate.
            for jobs in (
                *progress.pop_ended_jobs(),
                progress.build_running_job_table(),
                snapshot.pending_jobs.drop(columns="start_s"),
                snapshot.held_jobs.drop(columns="start_s"),
            ):
                recorder.record_jobs(jobs, time.time())


def _describe_stale_input(live_input: LatestMeasurement) -> Diagnostic:
    message = f"The {live_input.name} is stale"
    if live_input.last_error:
        # The error may quote a payload, so it is truncated and escaped for the log.
        message += f" (its last message was rejected: {live_input.last_error[:80]!r})"
    return Diagnostic(
        "stale_input", message, input_name=live_input.name, last_error=live_input.last_error
    )
