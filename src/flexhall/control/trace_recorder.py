"""Record a live run in the simulator's trace format, appending so that a crash loses little."""

import datetime as dt
import math
import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from flexhall.adapters.protocols import NO_JOB_TYPE
from flexhall.bidding.bids import Bid
from flexhall.bidding.simulation.trace.directory import (
    METADATA_FILE_NAME,
    RECORDING_METADATA,
    TABLE_FILE_NAMES,
    TRACE_FILE_NAMES,
    remove_temporary_files,
)
from flexhall.bidding.simulation.trace.metadata import format_run_metadata
from flexhall.bidding.simulation.trace.writer import TraceTableWriter
from flexhall.bidding.timeseries.site_prices import select_bid_prices
from flexhall.bidding.workload.job_types import STARTED_COHORT, build_logged_workload
from flexhall.config import Site
from flexhall.control.controller import Decision
from flexhall.errors import InputError
from flexhall.utils.outputs import validate_output, write_output

_FLUSH_INTERVAL_S = 10
_PRICE_TYPES = ("energy", "reserve", "performance")
_MIN_ENDED_JOB_WORK = 1e-6
_MIN_UNFINISHED_JOB_WORK = 1  # its size is unknown, so assume at least that of its type


class RecordedTick(NamedTuple):
    time_s: float  # Unix time
    signal: float
    power_kw: float
    is_valid: bool  # whether the signal and the power are current, as far as the bid needs them
    decision: Decision


def select_recording_directory(directory: Path, start_s: float) -> Path:
    """Return `directory`, or a new subdirectory if it has any file that a trace would replace.

    Raises:
        InputError: If a recording cannot be written there.
    """
    if any(os.path.lexists(directory / name) for name in TRACE_FILE_NAMES):
        directory /= f"{dt.datetime.fromtimestamp(start_s, dt.UTC):%Y%m%dT%H%M%S.%fZ}"
    validate_output(directory / METADATA_FILE_NAME, RECORDING_METADATA)
    return directory


class TraceRecorder:
    """Buffers ticks, and appends them and the jobs to the files of a trace.

    Args:
        directory: Where to write. If it already holds a trace, the new one goes into a
            subdirectory that is named for `start_s`.
        start_s: Unix time of the first tick, which is time 0 in the trace.
        is_metered: Whether the recorded power is measured, and not modeled.
        is_applied: False for a dry run, whose caps and standby jobs are only decisions.
    """

    def __init__(
        self,
        directory: Path,
        site: Site,
        period_s: float,
        start_s: float,
        is_metered: bool,
        is_applied: bool,
    ) -> None:
        remove_temporary_files(directory)
        self._directory = select_recording_directory(directory, start_s)
        self._site = site
        self._period_s = period_s
        self._start_s = start_s
        self._is_metered = is_metered
        self._is_applied = is_applied
        self._workload = build_logged_workload(site)
        self._next_tick_index = 0  # of the first buffered tick
        self._buffered_ticks: list[RecordedTick] = []
        self._bid: Bid | None = None  # shared by all buffered ticks
        self._open_files = ExitStack()
        self._write_metadata()
        self._table_writer = self._open_table_writer()

    def record_tick(self, bid: Bid, tick: RecordedTick) -> None:
        """Buffer a tick. If it is more than `stale_s` late, leave a gap in `time_s` before it."""
        buffered_count = len(self._buffered_ticks)
        elapsed_s = tick.time_s - self._start_s
        delay_s = elapsed_s - (self._next_tick_index + buffered_count) * self._period_s
        is_buffer_full = buffered_count * self._period_s >= _FLUSH_INTERVAL_S
        follows_gap = delay_s > self._site.follow.stale_s
        if bid is not self._bid or is_buffer_full or follows_gap:
            self._flush_ticks()
        if follows_gap:
            self._next_tick_index = math.floor(elapsed_s / self._period_s)
        self._bid = bid
        self._buffered_ticks.append(tick)

    def record_jobs(self, jobs: pd.DataFrame, time_s: float) -> None:
        """Write the jobs that have a type. A job's work is its run time minus its capping delay.

        `jobs` holds rows of a snapshot's table. Running jobs lack the column `end_s`, and waiting
        jobs also lack `start_s` and `capping_delay_s`.
        """
        jobs = jobs[jobs["type"] != NO_JOB_TYPE]
        type_indices = jobs["type"].to_numpy()
        start_s = jobs.get("start_s", np.inf)
        end_s = jobs.get("end_s", np.inf)
        runtime_s = np.minimum(end_s, time_s) - start_s
        uncapped_runtime_s = runtime_s - jobs.get("capping_delay_s", 0)
        work = uncapped_runtime_s / self._workload.min_runtime_s[type_indices]
        min_work = np.where(np.isinf(end_s), _MIN_UNFINISHED_JOB_WORK, _MIN_ENDED_JOB_WORK)

        cohorts = np.zeros(len(jobs), STARTED_COHORT)
        cohorts["type"] = type_indices
        cohorts["count"] = self._workload.compute_cohort_counts(
            jobs["nodes"].to_numpy(), type_indices
        )
        cohorts["work"] = np.maximum(work, min_work)
        cohorts["arrival_s"] = np.round(jobs["submit_s"] - self._start_s, 3)
        cohorts["start_s"] = np.round(start_s - self._start_s, 3)
        cohorts["end_s"] = np.round(end_s - self._start_s, 3)
        self._table_writer.write_jobs(cohorts)

    def close(self) -> None:
        with self._open_files:
            self._flush_ticks()
            self._write_metadata()

    def _open_table_writer(self) -> TraceTableWriter:
        try:
            power_file, types_file, jobs_file = [
                self._open_files.enter_context((self._directory / name).open("xb", buffering=0))
                for name in TABLE_FILE_NAMES
            ]
        except OSError as error:
            raise InputError(
                f"cannot write the trace in {self._directory}: {error.strerror}"
            ) from error
        return TraceTableWriter(
            power_file, types_file, jobs_file, self._site.type_names, self._workload
        )

    def _flush_ticks(self) -> None:
        ticks = self._buffered_ticks
        if not (ticks and self._bid):
            return
        bid_prices = select_bid_prices(self._site, self._bid)
        tick_indices = self._next_tick_index + np.arange(len(ticks), dtype=np.float64)
        self._table_writer.write_ticks(
            self._period_s * tick_indices,
            self._bid,
            np.array([tick.signal for tick in ticks]),
            np.array([tick.power_kw for tick in ticks]),
            np.array([self._compute_standby_kw(tick.decision) for tick in ticks]),
            np.array([tick.decision.running_job_counts for tick in ticks]),
            np.array([tick.decision.type_cap_w for tick in ticks]),
            {name: np.full(len(ticks), bid_prices.get(name, np.nan)) for name in _PRICE_TYPES},
            np.array([tick.is_valid for tick in ticks]),
        )
        self._next_tick_index += len(ticks)
        self._buffered_ticks = []

    def _compute_standby_kw(self, decision: Decision) -> float:
        """Return the power that the standby jobs add to that of idle nodes."""
        cluster = self._site.require_cluster()
        if not (decision.standby_node_count and cluster.standby_power_w):
            return 0.0
        node_kw = (cluster.standby_power_w - cluster.idle_power_w) / 1e3
        return decision.standby_node_count * node_kw

    def _write_metadata(self) -> None:
        metadata = format_run_metadata(
            self._site,
            self._bid,
            self._start_s,
            hours=self._next_tick_index * self._period_s / 3600,
            warmup_hours=0,
            seed=None,
            period_s=self._period_s,
            stale_s=self._site.follow.stale_s,
            metered=self._is_metered,
            applied=self._is_applied,
            price_files=self._site.serve.prices,
        )
        write_output(self._directory / METADATA_FILE_NAME, RECORDING_METADATA, metadata)
