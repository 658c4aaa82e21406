"""The arrivals of a backtest, and the job log that each bid may use without look-ahead bias."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from flexhall.bidding.readers.job_logs import resolve_job_log
from flexhall.bidding.simulation.arrivals import ArrivalSource, ReplayedArrivals
from flexhall.bidding.simulation.job_sources import JobSource, ReplayedJobs
from flexhall.bidding.workload.cohorts import build_log_cohorts
from flexhall.bidding.workload.job_log import JobLog
from flexhall.bidding.workload.state import State
from flexhall.diagnostics import Diagnostic
from flexhall.utils.datetimes import DAY_S

_MAX_WARMUP_HOURS = 48
_UNALIGNED_WARMUP_S = 3600  # for a log that is replayed from its own start

# Maps a time on the simulation clock to the log that a bid made at that time may use.
AvailableLogFunction = Callable[[float], JobLog | None]


@dataclass(frozen=True)
class BacktestPeriod:
    """The settled time, which starts at Unix time `start_s`."""

    start_s: float
    duration_s: float
    decision_lead_s: float  # the minimum warm-up, since the first bid is made during the warm-up


@dataclass(frozen=True)
class JobHistory:
    arrivals: ArrivalSource
    warmup_s: float
    get_available_log: AvailableLogFunction
    notes: list[str]


def build_job_history(source: JobSource, period: BacktestPeriod, seed: int) -> JobHistory:
    """Replay or sample the arrivals. With sampled arrivals, bids may use the site's whole log."""
    if isinstance(source, ReplayedJobs):
        return _build_replayed_history(source, period)
    warmup_s = _compute_warmup_s(source, period)
    arrivals, _ = source.prepare_run(warmup_s + period.duration_s, State(), seed)
    site_log = source.get_job_log()
    return JobHistory(arrivals, warmup_s, lambda _: site_log, source.collect_notes())


def _build_replayed_history(source: ReplayedJobs, period: BacktestPeriod) -> JobHistory:
    """Replay the log from the signal's date if it covers that date, and else from its start."""
    job_log = source.job_log
    last_submit_s = job_log["submit_s"][-1]
    warmup_s = _compute_warmup_s(source, period)
    if job_log.start_s < period.start_s - warmup_s < last_submit_s:
        replayed_log = job_log.select_since(period.start_s - warmup_s)
        origin = "the signal's date"
    else:
        replayed_log = job_log
        origin = "its start"
        warmup_s = max(_UNALIGNED_WARMUP_S, period.decision_lead_s)
    message = f"Jobs were replayed from {source.log_name}, from {origin}."
    notes = [Diagnostic("jobs_replayed", message, start_s=replayed_log.start_s)]
    end_s = replayed_log.start_s + warmup_s + period.duration_s
    if end_s - last_submit_s > DAY_S:
        message = f"The log ends {(end_s - last_submit_s) / 3600:,.0f} h before the run does."
        notes.append(Diagnostic("log_ends_early", message))

    site_log = resolve_job_log(source.site, None)
    if site_log is None:
        get_available_log, log_notes = _create_ended_job_selector(job_log, replayed_log.start_s)
    else:
        available_log, log_notes = _exclude_replayed_days(site_log, replayed_log.start_s, end_s)
        get_available_log = lambda _: available_log  # noqa: E731
    arrivals = ReplayedArrivals(source.workload, build_log_cohorts(source.site, replayed_log))
    return JobHistory(arrivals, warmup_s, get_available_log, [*notes, *log_notes, *job_log.notes])


def _compute_warmup_s(source: JobSource, period: BacktestPeriod) -> float:
    return max(3600 * min(source.workload.warmup_hours, _MAX_WARMUP_HOURS), period.decision_lead_s)


def _create_ended_job_selector(
    job_log: JobLog, start_s: float
) -> tuple[AvailableLogFunction, list[Diagnostic]]:
    """Return a function that selects the jobs that ended before the current simulated day."""

    @cache
    def select_log_before(day_index: float) -> JobLog:
        return job_log.select_ended_by(start_s + day_index * DAY_S)

    notes = []
    if select_log_before(0).too_short_reason:
        message = "The site has no job_log, so it offers nothing until a week of jobs has ended."
        notes.append(Diagnostic("no_job_history", message))
    return lambda time_s: select_log_before(time_s // DAY_S), notes


def _exclude_replayed_days(
    site_log: JobLog, start_s: float, end_s: float
) -> tuple[JobLog, list[Diagnostic]]:
    """Return the part of `site_log` before the replay, or all other days if that is too short."""
    is_replayed = site_log.table["submit_s"].between(start_s, end_s + DAY_S)
    if not is_replayed.any():
        return site_log, []
    earlier_log = site_log.select_ended_by(start_s)
    if not earlier_log.too_short_reason:
        return earlier_log, []
    remaining_log = replace(site_log, table=site_log.table[~is_replayed])
    if remaining_log.too_short_reason:
        message = (
            "The site's own log has too few days outside those replayed, so it offers nothing."
        )
        return remaining_log, [Diagnostic("no_job_history", message)]
    message = "Under a week of the site's log precedes the replay, so bids used its later days too."
    return remaining_log, [Diagnostic("later_log_days_used", message)]
