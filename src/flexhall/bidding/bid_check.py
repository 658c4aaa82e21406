"""Results of a bid's holdout validation, and their representation in a bid file."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ShareEstimate:
    """A share that a constraint limits, estimated on holdout data.

    Attributes:
        value: Measured share, from 0 to 1.
        bound: One-sided 99% upper bound of the share on a new day.
        limit: Highest share that the constraint allows.
    """

    value: float
    bound: float
    limit: float


@dataclass(frozen=True)
class Impact:
    """Effect of a bid on logged jobs, relative to the same jobs run uncapped.

    Attributes:
        added_wait_s: Increase in the mean queue wait.
        added_run_s: Increase in the mean run time.
        node_hours_lost: Additional work that is unfinished at the end of a run.
        lost_share: `node_hours_lost` as a share of the run's work.
    """

    added_wait_s: float
    added_run_s: float
    node_hours_lost: float
    lost_share: float


@dataclass(frozen=True)
class Check:
    """Performance of a bid on signal hours and job arrivals that its search did not use.

    A share is a number from 0 to 1.

    Attributes:
        seed: Random seed of the search and the validation.
        signal: Description of the regulation signal.
        signal_hours: Length of the part of the signal that was held out from the search.
        simulated_hours: Total length of the validation runs.
        from_state: Whether the runs started from a given cluster state.
        back_offs: Number of bids that failed validation before this one passed.
        binds: The binding constraint, which prevents a better bid.
        mean_power_kw: Mean metered power.
        baseline_usd_per_hour: Cost of the same work without demand response.
        cost_usd_per_hour: Energy, tracking error and demand charges, less program revenue.
        saving_share: `1 - cost_usd_per_hour / baseline_usd_per_hour`.
        saving_share_interval: 95% confidence interval for the mean of `saving_share`.
        capping_saving_share: Saving of the best bid without reserve.
        reserve_saving_share: `saving_share - capping_saving_share`.
        tracking_miss_share: Share of the time in which power is more than 0.3 R from its target.
            `None` for a bid without reserve.
        late_share: Share of the jobs that miss their deadline, by job type.
        jobs_counted: Number of jobs on which each late share is based, by job type.
        work_done_share: Work completed divided by work arrived.
        notes: Assumptions and warnings.
        impact: Effect on the logged jobs. `None` for a site without a job log.
        usd_per_mwh: Prices taken from price files, by kind of price. `None` without such files.
        score: Performance score. `None` unless the program scores performance.
        idle_score: Performance score of a site that offers reserve and does not respond.
        event_hours: Length of one event. `None` unless the program has events, as `emergency` does.
        cut_kw: Reduction of the mean power below the baseline during an event.
        state_time: For a block's bid from a cluster state, the time of that state in ISO 8601.
            `simulate` runs uncapped from then until the bid's `start`.
    """

    seed: int
    signal: str
    signal_hours: float
    simulated_hours: float
    from_state: bool
    back_offs: int
    binds: str
    mean_power_kw: float
    baseline_usd_per_hour: float
    cost_usd_per_hour: float
    saving_share: float
    saving_share_interval: tuple[float, float]
    capping_saving_share: float
    reserve_saving_share: float
    tracking_miss_share: ShareEstimate | None
    late_share: dict[str, ShareEstimate]
    jobs_counted: dict[str, int]
    work_done_share: float
    notes: list[str]
    impact: Impact | None = None
    usd_per_mwh: dict[str, float] | None = None
    score: float | None = None
    idle_score: float | None = None
    event_hours: float | None = None
    cut_kw: float | None = None
    state_time: str | None = field(default=None, metadata={"exclude_if": lambda time: time is None})


def serialize_check(check: Check) -> dict[str, Any]:
    """Return the `check` object of a bid file. Its keys are part of the file format."""
    tracking = check.tracking_miss_share
    return {
        "seed": check.seed,
        "signal": check.signal,
        "signal_hours": check.signal_hours,
        "simulated_hours": check.simulated_hours,
        "from_state": check.from_state,
        "back_offs": check.back_offs,
        "binds": check.binds,
        "mean_power_kw": check.mean_power_kw,
        "baseline_usd_per_hour": check.baseline_usd_per_hour,
        "cost_usd_per_hour": check.cost_usd_per_hour,
        "saving_share": check.saving_share,
        "saving_share_interval": list(check.saving_share_interval),
        "capping_saving_share": check.capping_saving_share,
        "reserve_saving_share": check.reserve_saving_share,
        "tracking_miss_share": None if tracking is None else _serialize_share_estimate(tracking),
        "late_share": {
            type_name: _serialize_share_estimate(estimate)
            for type_name, estimate in check.late_share.items()
        },
        "jobs_counted": dict(check.jobs_counted),
        "work_done_share": check.work_done_share,
        "notes": list(check.notes),
        "impact": None if check.impact is None else serialize_impact(check.impact),
        "usd_per_mwh": None if check.usd_per_mwh is None else dict(check.usd_per_mwh),
        "score": check.score,
        "idle_score": check.idle_score,
        "event_hours": check.event_hours,
        "cut_kw": check.cut_kw,
        **({} if check.state_time is None else {"state_time": check.state_time}),
    }


def serialize_impact(impact: Impact) -> dict[str, float]:
    return {
        "added_wait_s": impact.added_wait_s,
        "added_run_s": impact.added_run_s,
        "node_hours_lost": impact.node_hours_lost,
        "lost_share": impact.lost_share,
    }


def _serialize_share_estimate(estimate: ShareEstimate) -> dict[str, float]:
    return {"value": estimate.value, "bound": estimate.bound, "limit": estimate.limit}
