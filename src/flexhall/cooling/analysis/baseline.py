"""The baseline: a regression of hourly power on the context, fitted to a period without advice."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from flexhall.cooling.data.cleaning import CleanedReadings
from flexhall.utils.arrays import BoolArray, FloatArray, IndexArray

MIN_BASELINE_DAYS = 7

# ASHRAE Guideline 14's calibration limits for hourly data, which assume a full operating cycle.
_MAX_CV_RMSE = 0.3
_MAX_NMBE = 0.1
_YEAR_DAYS = 365
_MIN_FULL_CYCLE_DAYS = 330  # distinct days of the year, which leaves a tenth for gaps in the log

_FOLD_COUNT = 5
_KNOT_QUANTILES = [0.25, 0.5, 0.75]
_MIN_HOURS_PER_TERM = 50
_RIDGE_PENALTY = 1e-6  # keeps a fit solvable if a resample leaves a term constant


@dataclass(frozen=True)
class HourlyMeans:
    """Means over each clock hour in which the plant ran, sorted by time."""

    times_s: FloatArray  # Unix time
    local_days: IndexArray  # days since 1970 in the site's time zone
    setpoints: FloatArray  # shape (hour_count, setpoint_count), with NaN where unknown
    context: FloatArray  # shape (hour_count, context_count)
    power: FloatArray

    @property
    def day_starts(self) -> IndexArray:
        """The index of each day's first hour."""
        return np.unique(self.local_days, return_index=True)[1]

    @property
    def day_count(self) -> int:
        return len(self.day_starts)

    @property
    def has_setpoints(self) -> BoolArray:
        """Whether each hour has a reading of any setpoint."""
        return np.any(~np.isnan(self.setpoints), axis=1)

    def select_rows(self, mask: BoolArray) -> "HourlyMeans":
        return HourlyMeans(
            times_s=self.times_s[mask],
            local_days=self.local_days[mask],
            setpoints=self.setpoints[mask],
            context=self.context[mask],
            power=self.power[mask],
        )

    def sum_by_day(self, hourly_values: FloatArray) -> FloatArray:
        return np.add.reduceat(hourly_values, self.day_starts)

    def average_by_day(self, hourly_values: FloatArray) -> FloatArray:
        return self.sum_by_day(hourly_values) / self.sum_by_day(np.ones(len(hourly_values)))


@dataclass(frozen=True)
class Baseline:
    """The baseline period, and the accuracy of its regression in five-fold cross-validation.

    Attributes:
        days: Number of days in the baseline period.
        hours: Number of hours with readings on those days.
        mean_power: Mean power over those hours.
        cv_rmse_share: CV(RMSE): the root mean square error of hourly power, over `mean_power`.
        nmbe_share: NMBE: the mean error of hourly power, over `mean_power`.
        accurate: Whether they are within 30% and 10%, which a claimed saving requires.
        meets_guideline_14: Whether the baseline is `accurate` over a full year, as ASHRAE
            Guideline 14 requires: it has readings on at least 330 different days of the year.
    """

    days: int
    hours: int
    mean_power: float
    cv_rmse_share: float
    nmbe_share: float
    accurate: bool
    meets_guideline_14: bool


def compute_local_days(times_s: FloatArray, timezone: str) -> IndexArray:
    """Convert Unix times to days since 1970 in `timezone`."""
    local_times = pd.to_datetime(times_s, unit="s", utc=True).tz_convert(timezone).tz_localize(None)
    return local_times.to_numpy("datetime64[D]").astype(np.intp)


def compute_hourly_means(
    readings: CleanedReadings, setpoint_count: int, timezone: str
) -> HourlyMeans:
    """Average the rows that have power and context. Unsettled rows count: all energy is billed."""
    rows = np.column_stack([readings.times_s, readings.power, readings.inputs])
    has_context = ~np.isnan(readings.inputs[:, setpoint_count:]).any(axis=1)
    is_complete = has_context & ~np.isnan(readings.power)
    hour_numbers = readings.times_s[is_complete] // 3600
    means = pd.DataFrame(rows[is_complete]).groupby(hour_numbers).mean().to_numpy()
    times_s, power = means[:, :2].T
    inputs = means[:, 2:]
    return HourlyMeans(
        times_s=times_s,
        local_days=compute_local_days(times_s, timezone),
        setpoints=inputs[:, :setpoint_count],
        context=inputs[:, setpoint_count:],
        power=power,
    )


def build_design_matrix(baseline_hours: HourlyMeans, context: FloatArray) -> FloatArray:
    """Build the regression terms for `context`, standardized by the baseline period.

    The terms are an intercept and each context variable. If the baseline has enough hours, they
    also include a hinge function at each quartile of each variable, and pairwise products.
    `context` has shape (row_count, context_count), and the result (row_count, term_count).
    """
    mean = baseline_hours.context.mean(axis=0)
    std = baseline_hours.context.std(axis=0)
    scale = np.where(std > 0, std, np.inf)
    standardized = (context - mean) / scale
    knots = np.quantile((baseline_hours.context - mean) / scale, _KNOT_QUANTILES, axis=0)

    context_count = standardized.shape[1]
    hinges = [(standardized - knot).clip(min=0) for knot in knots]
    left_indices, right_indices = np.triu_indices(context_count, 1)
    products = standardized[:, left_indices] * standardized[:, right_indices]
    terms = np.column_stack([np.ones(len(context)), standardized, *hinges, products])
    if len(baseline_hours.context) >= _MIN_HOURS_PER_TERM * terms.shape[1]:
        return terms
    return terms[:, : 1 + context_count]


def fit_coefficients(baseline_hours: HourlyMeans, day_weights: FloatArray) -> FloatArray:
    """Solve a batch of weighted least-squares fits by the normal equations.

    `day_weights` has shape (fit_count, day_count), and the result (fit_count, term_count).
    """
    design = build_design_matrix(baseline_hours, baseline_hours.context)
    augmented = np.column_stack([design, baseline_hours.power])
    daily_grams = [day.T @ day for day in np.split(augmented, baseline_hours.day_starts[1:])]
    grams = np.tensordot(day_weights, daily_grams, 1)
    ridge = _RIDGE_PENALTY * np.eye(design.shape[1])
    design_grams = grams[:, :-1, :-1]
    design_power_products = grams[:, :-1, -1:]
    return np.linalg.solve(design_grams + ridge, design_power_products).squeeze(axis=-1)


def compute_holdout_residuals(baseline_hours: HourlyMeans) -> FloatArray:
    """Return each hour's power minus its prediction, cross-validated on consecutive days."""
    day_indices = np.unique(baseline_hours.local_days, return_inverse=True)[1]
    day_count = baseline_hours.day_count
    fold_by_day = np.arange(day_count) * _FOLD_COUNT // day_count
    is_training_day = fold_by_day != np.arange(_FOLD_COUNT)[:, None]
    fold_coefficients = fit_coefficients(baseline_hours, is_training_day.astype(float))
    design = build_design_matrix(baseline_hours, baseline_hours.context)
    predictions = (design * fold_coefficients[fold_by_day[day_indices]]).sum(axis=1)
    return baseline_hours.power - predictions


def evaluate_baseline(baseline_hours: HourlyMeans) -> Baseline | None:
    """Cross-validate the regression, or return None with fewer than `MIN_BASELINE_DAYS` days."""
    if baseline_hours.day_count < MIN_BASELINE_DAYS:
        return None
    residuals = compute_holdout_residuals(baseline_hours)
    mean_power = float(baseline_hours.power.mean())
    cv_rmse = float(np.sqrt(np.mean(residuals**2))) / mean_power
    nmbe = float(residuals.mean()) / mean_power
    is_accurate = cv_rmse <= _MAX_CV_RMSE and abs(nmbe) <= _MAX_NMBE
    covers_full_year = (
        len(np.unique(baseline_hours.local_days % _YEAR_DAYS)) >= _MIN_FULL_CYCLE_DAYS
    )
    return Baseline(
        days=baseline_hours.day_count,
        hours=len(residuals),
        mean_power=mean_power,
        cv_rmse_share=cv_rmse,
        nmbe_share=nmbe,
        accurate=is_accurate,
        meets_guideline_14=is_accurate and covers_full_year,
    )
