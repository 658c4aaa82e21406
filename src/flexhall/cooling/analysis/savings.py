"""The saving since the advice began, against a baseline that is adjusted for load and weather."""

from dataclasses import dataclass, field

import numpy as np

from flexhall.config import CoolingConfig, Site
from flexhall.cooling.advisor.advice import Estimate
from flexhall.cooling.analysis.baseline import (
    MIN_BASELINE_DAYS,
    Baseline,
    HourlyMeans,
    build_design_matrix,
    compute_hourly_means,
    compute_local_days,
    evaluate_baseline,
    fit_coefficients,
)
from flexhall.cooling.analysis.savings_interval import estimate_drift_share, estimate_saving_share
from flexhall.cooling.analysis.savings_setpoints import (
    SetpointChanges,
    compare_setpoints,
    find_applied_advice_hours,
    find_fallback_hours,
)
from flexhall.cooling.analysis.savings_verdict import (
    SavingEvidence,
    assess_limit_compliance,
    describe_violations,
    determine_verdict,
)
from flexhall.cooling.data.cleaning import CleanedReadings, clean_readings
from flexhall.cooling.data.readings import ReadingTable
from flexhall.diagnostics import Diagnostic
from flexhall.utils.arrays import BoolArray, FloatArray
from flexhall.utils.datetimes import DAY_S, format_local_time
from flexhall.utils.text import format_count, format_list

_MIN_ADVISED_DAYS = 3
_MAX_BASELINE_DURATION_S = 365 * DAY_S
_MAX_EXTRAPOLATION_SHARE = 0.1  # a share of each context variable's range in the baseline period
_MIN_INTERLEAVED_HOUR_SHARE = 0.2  # of the hours since the advice began
_MIN_UNCHANGED_HOUR_SHARE = 0.1  # fewer hours are too noisy to contradict a saving


@dataclass(frozen=True)
class DailyPower:
    """One day's mean power and its baseline.

    Attributes:
        date: The day in the site's time zone, as YYYY-MM-DD.
        advised: Whether the hours are under advice. A day with both kinds of hours is listed twice.
        power: Mean measured power.
        baseline_power: Mean power that the baseline predicts for the day's context.
    """

    date: str
    advised: bool
    power: float
    baseline_power: float


@dataclass(frozen=True)
class Savings:
    """The result of `Campaign.savings`. Power is in the unit of the log's column.

    Attributes:
        verdict: The conclusion, in one sentence.
        since: Start of the period under advice, as ISO 8601, or None if there has been no advice.
        baseline: The baseline's period and accuracy, or None with under seven days of log.
        established: Whether a saving may be claimed: its interval is above zero, the baseline is
            accurate, power fell because setpoints moved, and the limits were monitored and kept.
        saving_share: The share by which power is under the baseline, with its 95% interval, or
            None with no baseline or under three days of advice. It is a saving only if
            `established` is true.
        advised_days: Number of days under advice that have readings.
        advised_hours: Number of hours that the saving covers.
        mean_power: Mean measured power over those hours, or None if `saving_share` is.
        mean_baseline_power: Mean power that the baseline predicts for those hours, or None.
        days: Each day of both periods, in order.
        notes: Excluded hours, constraint violations, and setpoints that did not move.
    """

    verdict: str
    since: str | None
    baseline: Baseline | None
    established: bool = False
    saving_share: Estimate | None = None
    advised_days: int = 0
    advised_hours: int = 0
    mean_power: float | None = None
    mean_baseline_power: float | None = None
    days: list[DailyPower] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Periods:
    """The hours that are compared.

    Attributes:
        baseline: The hours that the regression is fitted to.
        later: All hours since the advice began.
        changes: How the setpoints of `later` differ from the operator's.
        is_advised: Whether each hour of `later` is under advice.
        is_interleaved: Whether the baseline hours lie between the advised hours.
    """

    baseline: HourlyMeans
    later: HourlyMeans
    changes: SetpointChanges
    is_advised: BoolArray
    is_interleaved: bool


def compute_savings(
    site: Site,
    log: ReadingTable,
    trials: ReadingTable,
    advised_changes: ReadingTable,
    since_s: float,
    *,
    alternating: bool,
) -> Savings:
    """Compare the power under advice with the baseline's prediction for the same hours.

    Args:
        trials: The recorded trials, which fill the hours that `log` lacks.
        advised_changes: The setpoints of each advice that changed any, sorted by time.
        since_s: Unix time at which the advice began, or infinity if it has not.
        alternating: Count later hours at the operator's own setpoints as baseline hours.
    """
    cooling = site.require_cooling()
    readings = clean_readings(cooling, _merge_log_and_trials(cooling, log, trials))
    periods = _split_periods(
        site, readings, trials, advised_changes, since_s, alternating=alternating
    )
    since = format_local_time(since_s, site.timezone) if np.isfinite(since_s) else None

    baseline = evaluate_baseline(periods.baseline)
    if baseline is None:
        message = (
            f"There is no baseline: it requires {MIN_BASELINE_DAYS} days of log from before the "
            "advice began."
        )
        return Savings(Diagnostic("no_baseline", message), since, baseline=None)

    notes: list[str] = []
    is_in_range = _is_within_baseline_range(periods.baseline, periods.later.context)
    if excluded_count := int((periods.is_advised & ~is_in_range).sum()):
        message = (
            f"Excluded {format_count(excluded_count, 'hour')} with a context outside the "
            "baseline's range."
        )
        notes.append(Diagnostic("context_outside_baseline", message, hour_count=excluded_count))
    advised = periods.later.select_rows(periods.is_advised & is_in_range)
    if advised.day_count < _MIN_ADVISED_DAYS:
        message = (
            f"No saving can be estimated yet: it requires readings from {_MIN_ADVISED_DAYS} days "
            f"under advice, but has {advised.day_count}."
        )
        verdict = Diagnostic("too_few_advised_days", message, day_count=advised.day_count)
        return Savings(verdict, since, baseline, advised_days=advised.day_count, notes=notes)

    predicted_power = _predict_power(periods.baseline, advised)
    drift_share = (
        0 if periods.is_interleaved else estimate_drift_share(periods.baseline, advised.day_count)
    )
    evidence = SavingEvidence(
        saving_share=estimate_saving_share(periods.baseline, advised, predicted_power, drift_share),
        baseline=baseline,
        compliance=assess_limit_compliance(
            cooling,
            readings,
            baseline_hours=periods.baseline,
            estimated_hours=advised,
            advised_times_s=_select_advised_times(readings, periods, since_s),
        ),
        has_moved_setpoint=bool(periods.changes.moved_names),
        unchanged_share=_detect_saving_without_change(periods, is_in_range),
    )
    verdict = determine_verdict(evidence)
    fitted_power = _predict_power(periods.baseline, periods.baseline)
    days = [
        *_list_daily_power(periods.baseline, fitted_power, advised=False),
        *_list_daily_power(advised, predicted_power, advised=True),
    ]
    return Savings(
        verdict=verdict,
        since=since,
        baseline=baseline,
        established=verdict.code == "significant_saving",
        saving_share=evidence.saving_share,
        advised_days=advised.day_count,
        advised_hours=len(advised.power),
        mean_power=float(advised.power.mean()),
        mean_baseline_power=float(predicted_power.mean()),
        days=sorted(days, key=lambda day: day.date),
        notes=[
            *notes,
            *describe_violations(evidence.compliance),
            *_describe_constant_setpoints(cooling, periods.changes),
        ],
    )


def _merge_log_and_trials(
    cooling: CoolingConfig, log: ReadingTable, trials: ReadingTable
) -> ReadingTable:
    """Add the trials and sort by time. In an hour with logged power, a trial adds no power."""
    meter_name = cooling.power_column_names[0]
    metered_hours = log.times_s[~np.isnan(log.get_column(meter_name))] // 3600
    is_metered_hour = np.isin(trials.times_s // 3600, metered_hours)
    trial_power = np.where(is_metered_hour, np.nan, trials.get_column(meter_name))
    table = log.append_rows(
        ReadingTable(trials.times_s, trials.columns | {meter_name: trial_power})
    )
    return table.select_rows(np.argsort(table.times_s, kind="stable"))


def _split_periods(
    site: Site,
    readings: CleanedReadings,
    trials: ReadingTable,
    advised_changes: ReadingTable,
    since_s: float,
    *,
    alternating: bool,
) -> _Periods:
    cooling = site.require_cooling()
    hourly = compute_hourly_means(readings, len(cooling.setpoints), site.timezone)
    is_later = hourly.times_s >= since_s
    later = hourly.select_rows(is_later)
    has_trial = np.isin(later.local_days, compute_local_days(trials.times_s, site.timezone))

    operator_hours = _select_last_year(hourly.select_rows(~is_later))
    if alternating and not operator_hours.has_setpoints.any():
        operator_hours = later.select_rows(~has_trial | find_fallback_hours(cooling, later))
    adopted_hours = find_applied_advice_hours(cooling, readings, advised_changes)
    is_adopted = np.isin(later.times_s // 3600, adopted_hours)
    changes = compare_setpoints(cooling, operator_hours, later, is_adopted)

    is_advised = np.ones(len(later.power), bool)
    if alternating:
        # Where the log has no setpoints, a trial is the only sign that a day was under advice.
        is_advised = changes.is_changed | (~later.has_setpoints & has_trial)
    # These hours share the advised hours' season and wear, so they are the best baseline.
    interleaved = later.select_rows(~is_advised)
    if (
        interleaved.day_count >= MIN_BASELINE_DAYS
        and (~is_advised).mean() >= _MIN_INTERLEAVED_HOUR_SHARE
    ):
        return _Periods(interleaved, later, changes, is_advised, is_interleaved=True)
    is_baseline = ~is_later
    is_baseline[is_later] = ~is_advised
    baseline_hours = _select_last_year(hourly.select_rows(is_baseline))
    return _Periods(baseline_hours, later, changes, is_advised, is_interleaved=False)


def _select_last_year(hourly: HourlyMeans) -> HourlyMeans:
    start_s = hourly.times_s.max(initial=0) - _MAX_BASELINE_DURATION_S
    return hourly.select_rows(hourly.times_s > start_s)


def _select_advised_times(
    readings: CleanedReadings, periods: _Periods, since_s: float
) -> FloatArray:
    """Return the times under advice, including those of rows without power or context."""
    later_times_s = periods.later.times_s
    times_s = np.append(readings.times_s[readings.times_s >= since_s], later_times_s)
    return times_s[~np.isin(times_s // 3600, later_times_s[~periods.is_advised] // 3600)]


def _is_within_baseline_range(baseline_hours: HourlyMeans, context: FloatArray) -> BoolArray:
    low = baseline_hours.context.min(axis=0)
    high = baseline_hours.context.max(axis=0)
    distances = np.abs(context - context.clip(low, high))
    return np.all(distances <= _MAX_EXTRAPOLATION_SHARE * (high - low), axis=1)


def _predict_power(baseline_hours: HourlyMeans, hours: HourlyMeans) -> FloatArray:
    (coefficients,) = fit_coefficients(baseline_hours, np.ones((1, baseline_hours.day_count)))
    return build_design_matrix(baseline_hours, hours.context) @ coefficients


def _detect_saving_without_change(periods: _Periods, is_in_range: BoolArray) -> float | None:
    """Return the saving at the operator's setpoints, if it is at least half of that at the others.

    This is a placebo test: such a fall in power has another cause, such as a repair.
    """
    hours = periods.later.select_rows(is_in_range)
    is_changed = periods.changes.is_changed[is_in_range]
    is_unchanged = ~is_changed & hours.has_setpoints
    if is_unchanged.mean() < _MIN_UNCHANGED_HOUR_SHARE or not is_changed.any():
        return None
    predicted_power = _predict_power(periods.baseline, hours)
    unchanged_share, changed_share = (
        float(1 - hours.power[mask].sum() / predicted_power[mask].sum())
        for mask in (is_unchanged, is_changed)
    )
    return unchanged_share if unchanged_share >= changed_share / 2 else None


def _describe_constant_setpoints(
    cooling: CoolingConfig, changes: SetpointChanges
) -> list[Diagnostic]:
    names = [name for name in cooling.setpoint_names if name not in changes.moved_names]
    if not names:
        return []
    message = f"The mean of {format_list(names)} did not move from the operator's usual values."
    return [Diagnostic("constant_setpoints", message, setpoints=names)]


def _list_daily_power(
    hourly: HourlyMeans, predicted_power: FloatArray, *, advised: bool
) -> list[DailyPower]:
    dates = np.unique(hourly.local_days).astype("datetime64[D]").astype(str)
    mean_power = hourly.average_by_day(hourly.power)
    mean_predicted_power = hourly.average_by_day(predicted_power)
    return [
        DailyPower(str(date), advised, float(power), float(baseline_power))
        for date, power, baseline_power in zip(dates, mean_power, mean_predicted_power, strict=True)
    ]
