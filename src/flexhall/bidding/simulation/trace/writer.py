"""Write a trace: the files from which a run's figures can be recomputed."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from flexhall.bidding.bids import Bid
from flexhall.bidding.evaluation.outcome import CompletedRun
from flexhall.bidding.simulation.cohort_engine.results import ChunkResult
from flexhall.bidding.simulation.cohort_engine.simulation import Simulation
from flexhall.bidding.simulation.run_layout import RunLayout
from flexhall.bidding.simulation.trace.directory import list_trace_outputs, remove_temporary_files
from flexhall.bidding.simulation.trace.metadata import (
    BacktestCharges,
    EvaluationRecord,
    format_run_metadata,
    serialize_evaluation,
)
from flexhall.bidding.workload.job_types import COHORT, STARTED_COHORT, LoggedWorkload, Workload
from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.utils.arrays import BoolArray, FloatArray, StructuredArray
from flexhall.utils.files import PathLike
from flexhall.utils.outputs import open_output
from flexhall.utils.text import escape_spreadsheet_formula

MAX_TRACED_JOBS = 200_000_000
_MAX_JOBS_PER_WRITE = 1_000_000


class TraceTableWriter:
    """Append rows to the three open CSV files of a trace."""

    def __init__(
        self,
        power_file: BinaryIO,
        types_file: BinaryIO,
        jobs_file: BinaryIO,
        type_names: list[str],
        workload: Workload,
    ) -> None:
        self._power_file = power_file
        self._types_file = types_file
        self._jobs_file = jobs_file
        self._type_names = pa.array(map(escape_spreadsheet_formula, type_names))
        self._workload = workload
        self.write_jobs(np.zeros(0, STARTED_COHORT))  # the header, in case no job follows

    def write_ticks(
        self,
        time_s: FloatArray,
        bid: Bid,
        signal: FloatArray,
        power_kw: FloatArray,
        standby_kw: FloatArray,
        running_jobs: FloatArray,
        cap_w: FloatArray,
        prices: Mapping[str, FloatArray] | None = None,
        is_valid: BoolArray | None = None,
    ) -> None:
        """Append ticks that ran under one bid.

        `running_jobs` and `cap_w` have shape (tick_count, type_count), and the other arrays
        (tick_count,). `prices` holds $/MWh by price type, with the same keys in every call,
        and NaN for an unknown price. Only a live recording has `is_valid`.
        """
        tick_count = len(time_s)
        type_count = len(self._type_names)
        optional_columns = {
            f"{price_type}_usd_per_mwh": pa.array(values, mask=np.isnan(values))
            for price_type, values in (prices or {}).items()
        }
        if is_valid is not None:  # last, so that a row which a crash truncated is not valid
            optional_columns["valid"] = is_valid.astype(np.int8)
        _append_rows(
            self._power_file,
            time_s=time_s,
            bid_power_kw=np.full(tick_count, bid.power_kw),
            bid_reserve_kw=np.full(tick_count, bid.reserve_kw),
            signal=signal,
            target_kw=bid.power_kw - bid.reserve_kw * signal,
            power_kw=power_kw,
            standby_kw=standby_kw,
            **optional_columns,
        )
        _append_rows(
            self._types_file,
            time_s=np.repeat(time_s, type_count),
            job_type=self._type_names.take(np.tile(np.arange(type_count), tick_count)),
            running_jobs=running_jobs.ravel(),
            cap_w=cap_w.ravel(),
        )

    def write_jobs(self, cohorts: StructuredArray) -> None:
        """Append one row for each job of the started cohorts. Infinite times stay blank."""
        job_count = int(self._workload.count_jobs(cohorts).sum())
        for part in np.array_split(cohorts, 1 + job_count // _MAX_JOBS_PER_WRITE):
            jobs = np.repeat(part, self._workload.count_jobs(part).astype(np.int64))
            _append_rows(
                self._jobs_file,
                job_type=self._type_names.take(jobs["type"]),
                arrival_s=jobs["arrival_s"],
                start_s=pa.array(jobs["start_s"], mask=np.isinf(jobs["start_s"])),
                end_s=pa.array(jobs["end_s"], mask=np.isinf(jobs["end_s"])),
                work=jobs["work"],
                **_build_logged_job_columns(self._workload, jobs),
            )


def _build_logged_job_columns(workload: Workload, jobs: StructuredArray) -> dict[str, FloatArray]:
    """Return the columns of jobs.csv that only a logged workload has."""
    if not isinstance(workload, LoggedWorkload):
        return {}
    return {
        "nodes": jobs["count"] * workload.nodes[jobs["type"]],
        "remaining_work": np.where(np.isinf(jobs["end_s"]), jobs["remaining_work"], 0),
    }


def _append_rows(file: BinaryIO, **columns: Any) -> None:
    if not file.tell():
        file.write(f"{','.join(columns)}\n".encode())
    pyarrow.csv.write_csv(pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=False))


@dataclass(frozen=True)
class SimulationTraceWriter:
    """Write the trace of a simulation as it runs. Call `finish_run` at the end."""

    site: Site
    simulation: Simulation
    layout: RunLayout
    tables: TraceTableWriter
    metadata_path: Path

    def write_chunk(
        self, result: ChunkResult, prices: Mapping[str, FloatArray] | None = None
    ) -> None:
        delivery = result.delivery
        detail = result.detail
        assert detail is not None
        first_tick = round(delivery.start_s / delivery.period_s)
        ticks = first_tick + np.arange(len(delivery.signal), dtype=np.float64)
        self.tables.write_ticks(
            time_s=ticks * delivery.period_s,
            bid=detail.bid,
            signal=delivery.signal,
            power_kw=delivery.power_kw,
            standby_kw=detail.standby_kw,
            running_jobs=detail.running_jobs,
            cap_w=detail.cap_w,
            prices=prices,
        )
        self.tables.write_jobs(detail.ended_cohorts)

    def finish_run(
        self,
        run: CompletedRun,
        seed: int,
        bid: Bid | None = None,
        backtest_charges: BacktestCharges | None = None,
        bid_start_s: float | None = None,
    ) -> None:
        """Write the unfinished jobs and run.json.

        `bid` is None if it changed during the run. `bid_start_s` is the Unix time at which the
        warm-up ended, or None if the run has no dates.
        """
        unfinished = self.simulation.get_unfinished_jobs()
        self.tables.write_jobs(unfinished.running)
        self.tables.write_jobs(_convert_waiting_cohorts(unfinished.waiting))
        killed_job_count = int(run.scored_metrics.killed_jobs.sum())
        evaluation = EvaluationRecord(
            self.layout,
            run.reference,
            run.window,
            killed_job_count,
            float(run.metrics.arrived_node_s[0]),
            backtest_charges,
        )
        text = format_run_metadata(
            self.site,
            bid,
            start_s=None if bid_start_s is None else bid_start_s - self.layout.warmup_s,
            hours=self.layout.duration_s / 3600,
            seed=seed,
            warmup_hours=self.layout.warmup_s / 3600,
            evaluation=serialize_evaluation(evaluation),
        )
        self.metadata_path.write_text(text, encoding="utf-8")


def _convert_waiting_cohorts(waiting: StructuredArray) -> StructuredArray:
    """Return the cohorts as started ones with infinite start and end times."""
    cohorts = np.zeros(len(waiting), STARTED_COHORT)
    for name in COHORT.names or ():
        cohorts[name] = waiting[name]
    cohorts["start_s"] = np.inf
    cohorts["end_s"] = np.inf
    cohorts["remaining_work"] = waiting["work"]
    return cohorts


@contextmanager
def open_trace_writer(
    output_directory: PathLike, site: Site, simulation: Simulation, layout: RunLayout
) -> Iterator[SimulationTraceWriter]:
    """Yield a writer whose files replace an earlier simulated trace if no exception is raised."""
    job_count = simulation.workload.jobs_per_s.sum() * layout.duration_s
    if job_count > MAX_TRACED_JOBS:
        raise InputError(
            f"a trace may list at most {MAX_TRACED_JOBS:,} jobs, and this run has about "
            f"{job_count:,.0f}; trace fewer hours"
        )
    remove_temporary_files(Path(output_directory))
    with ExitStack() as stack:
        metadata_path, *table_paths = (
            stack.enter_context(open_output(path, kind))
            for path, kind in list_trace_outputs(output_directory)
        )
        power_file, types_file, jobs_file = (
            stack.enter_context(path.open("wb")) for path in table_paths
        )
        tables = TraceTableWriter(
            power_file, types_file, jobs_file, site.type_names, simulation.workload
        )
        yield SimulationTraceWriter(site, simulation, layout, tables, metadata_path)
