"""A campaign's status: setpoint effects, model accuracy, violations and data limitations."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from flexhall.config import CoolingConfig, Site
from flexhall.cooling.advisor.log_summary import LogSummary
from flexhall.cooling.advisor.plant_models import fit_evaluator
from flexhall.cooling.advisor.plant_state import PlantState, build_plant_state, clean_trials
from flexhall.cooling.analysis.accuracy import Accuracy, evaluate_accuracy
from flexhall.cooling.analysis.baseline import Baseline, compute_hourly_means, evaluate_baseline
from flexhall.cooling.analysis.effects import Effect, Setting, compare_settings, estimate_effects
from flexhall.cooling.analysis.log_quality import LogStatistics, assess_log_quality
from flexhall.cooling.analysis.status_notes import describe_constraint_cost, list_data_limitations
from flexhall.cooling.data.cleaning import CleanedReadings
from flexhall.cooling.data.limit_bounds import list_limit_bounds
from flexhall.cooling.data.observations import MAX_LOADED_TRIALS, select_settled_observations
from flexhall.cooling.data.readings import ReadingTable
from flexhall.diagnostics import Diagnostic
from flexhall.optimize.runtime import configure_model_runtime
from flexhall.utils.arrays import BoolArray, label_values
from flexhall.utils.datetimes import DAY_S, format_local_time

_HOLDOUT_INTERVAL_DAYS = 5
_MAX_WORST_SENSOR_COUNT = 5
_MIN_WORST_SENSOR_SHARE = 0.01


@dataclass(frozen=True)
class LimitStatistics:
    """How often one side of a limit was violated, over the log and the trials.

    Attributes:
        label: The sensors and the bound, such as "rack_* (max 27)".
        limit: The bound, in the unit of the sensors.
        past_share: The share of rows and trials with a violation, of those with the plant on.
        binding: For up to five sensors, the share of the violations in which it was the worst, or
            the share of all rows if there was no violation.
    """

    label: str
    limit: float
    past_share: float
    binding: dict[str, float]


@dataclass(frozen=True)
class TrialSummary:
    """One recorded trial.

    Attributes:
        time: ISO 8601, in the site's time zone.
        advice: The `kind` of the advice that preceded the trial, or None if there was none.
        power: Measured power, or None if it is missing or invalid.
        sensors: The worst valid reading for each limit, by `LimitStatistics.label`.
        past_limit: Whether any constraint was violated.
    """

    time: str
    advice: str | None
    power: float | None
    sensors: dict[str, float]
    past_limit: bool


@dataclass(frozen=True)
class Status:
    """The result of `Campaign.status`. Values are in the units of the log's columns.

    Attributes:
        log: Statistics of the stored log.
        baseline: The baseline over the log before the first trial, or None with under seven days.
        accuracy: The models' accuracy on holdout days, or None with too little data.
        limits: The violations of each side of each limit that has readings.
        context: The median context, at which `effects`, `settings` and `compliance` hold.
        effects: The estimated effect of one move up, for each setpoint or gang.
        settings: The fallback, the cheapest tried and the cheapest safe setpoints.
        compliance: What satisfying the limits costs, in one sentence, or None if the site
            has no limits or no setpoints could be evaluated.
        cannot_tell: The limitations of the data.
        trials: Every trial, oldest first.
        notes: Warnings: a latest reading that is near or past a limit, or an unsafe fallback.
    """

    log: LogStatistics
    baseline: Baseline | None
    accuracy: Accuracy | None
    limits: list[LimitStatistics]
    context: dict[str, float]
    effects: list[Effect]
    settings: list[Setting]
    compliance: str | None
    cannot_tell: list[str]
    trials: list[TrialSummary]
    notes: list[str]


@dataclass(frozen=True)
class _ModelAnalysis:
    """The fields of `Status` that need fitted models."""

    context: dict[str, float] = field(default_factory=dict)
    effects: list[Effect] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def compute_status(
    site: Site,
    *,
    summary: LogSummary,
    log: ReadingTable,
    cleaned_log: CleanedReadings,
    trials: ReadingTable,
    advice_kinds: list[str | None],
    live_values: dict[str, float],
    now_s: float,
) -> Status:
    """Analyze a campaign.

    Args:
        advice_kinds: The kind of the advice before each of `trials`.
        live_values: The setpoints and sensor readings that are newer than `summary` and `trials`.
        now_s: The time for which setpoints are certified.
    """
    cooling = site.require_cooling()
    sample_and_trials, is_trial = clean_trials(cooling, summary, trials, sensor_values={}, now_s=0)
    cleaned_trials = sample_and_trials.select_rows(is_trial)
    log_quality = assess_log_quality(site, log, cleaned_log)
    settled = select_settled_observations(cooling, cleaned_log)

    hourly = compute_hourly_means(cleaned_log, len(cooling.setpoints), site.timezone)
    first_trial_s = trials.times_s.min(initial=np.inf)
    baseline = evaluate_baseline(hourly.select_rows(hourly.times_s < first_trial_s))

    accuracy = None
    days = np.unique(settled.times_s // DAY_S)
    if len(days) >= _HOLDOUT_INTERVAL_DAYS:
        accuracy = evaluate_accuracy(cooling, log, cleaned_log, days[::-_HOLDOUT_INTERVAL_DAYS])

    analysis = _ModelAnalysis()
    has_all_inputs = np.isfinite(cleaned_trials.inputs).all(axis=1)
    observed_inputs = np.vstack([settled.inputs, cleaned_trials.inputs[has_all_inputs]])
    has_power = log_quality.scored_rows > 0 or np.isfinite(cleaned_trials.power).any()
    if cooling.setpoints and has_power and len(observed_inputs):
        median_context = np.median(observed_inputs[:, len(cooling.setpoints) :], axis=0)
        values = live_values | label_values(cooling.context, median_context)
        recent_trials = trials.select_rows(slice(-MAX_LOADED_TRIALS, None))
        state = build_plant_state(site, summary, recent_trials, values, now_s)
        analysis = _analyze_models(cooling, summary, state)

    return Status(
        log=log_quality,
        baseline=baseline,
        accuracy=accuracy,
        limits=_compute_limit_statistics(cooling, [cleaned_log, cleaned_trials]),
        context=analysis.context,
        effects=analysis.effects,
        settings=analysis.settings,
        compliance=describe_constraint_cost(cooling, analysis.settings) if cooling.limits else None,
        cannot_tell=list_data_limitations(
            cooling, summary, log_quality, baseline, analysis.effects
        ),
        trials=_summarize_trials(site, cleaned_trials, advice_kinds),
        notes=analysis.notes,
    )


def _analyze_models(
    cooling: CoolingConfig, summary: LogSummary, state: PlantState
) -> _ModelAnalysis:
    """Fit and query the models exactly as `Campaign.best` does in `state`."""
    with configure_model_runtime():
        evaluator = fit_evaluator(cooling, summary, state)
        if evaluator is None:
            return _ModelAnalysis()
        warnings = summary.identifiability_warnings
        effects = estimate_effects(cooling, evaluator.model_set, state, warnings)
        settings = compare_settings(cooling, evaluator, state)
    violation_notes = [
        Diagnostic("latest_violation", f"At the latest reading, {violation}.", violation=violation)
        for violation in state.violations or state.near_limits.values()
    ]
    notes = [*violation_notes, *state.fallback_violations]
    return _ModelAnalysis(label_values(cooling.context, state.context), effects, settings, notes)


def _compute_limit_statistics(
    cooling: CoolingConfig, tables: list[CleanedReadings]
) -> list[LimitStatistics]:
    results = []
    for bound_index, bound in enumerate(list_limit_bounds(cooling)):
        row_counts = Counter[str]()
        violation_counts = Counter[str]()
        for readings in tables:
            levels = np.where(readings.is_off, np.nan, readings.worst_levels[:, bound_index])
            is_violation = levels > bound.ceiling
            row_counts.update(_count_worst_sensors(readings, bound_index, np.isfinite(levels)))
            violation_counts.update(_count_worst_sensors(readings, bound_index, is_violation))
        if not row_counts.total():
            continue
        counts = violation_counts if violation_counts.total() else row_counts
        worst_sensor_shares = {
            name: share
            for name, count in counts.most_common(_MAX_WORST_SENSOR_COUNT)
            if (share := count / counts.total()) >= _MIN_WORST_SENSOR_SHARE
        }
        violation_share = violation_counts.total() / row_counts.total()
        results.append(
            LimitStatistics(bound.label, bound.value, violation_share, worst_sensor_shares)
        )
    return results


def _count_worst_sensors(
    readings: CleanedReadings, bound_index: int, mask: BoolArray
) -> dict[str, int]:
    """Count, for each point, the rows of `mask` in which it is the bound's worst sensor."""
    sensor_indices = readings.worst_sensor_indices[mask, bound_index]
    counts = np.bincount(sensor_indices, minlength=len(readings.point_names))
    return dict(zip(readings.point_names, counts.tolist(), strict=True))


def _summarize_trials(
    site: Site, trials: CleanedReadings, advice_kinds: list[str | None]
) -> list[TrialSummary]:
    bounds = list_limit_bounds(site.require_cooling())
    ceilings = [bound.ceiling for bound in bounds]
    return [
        TrialSummary(
            time=format_local_time(time_s, site.timezone),
            advice=advice_kind,
            power=float(power) if np.isfinite(power) else None,
            sensors={
                bound.label: float(bound.sign * level)
                for bound, level in zip(bounds, levels, strict=True)
                if np.isfinite(level)
            },
            past_limit=bool((levels > ceilings).any()),
        )
        for time_s, advice_kind, power, levels in zip(
            trials.times_s, advice_kinds, trials.power, trials.worst_levels, strict=True
        )
    ]
