"""The accuracy of the models on a holdout set of days from the log."""

from dataclasses import dataclass

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.log_summary import build_log_summary
from flexhall.cooling.advisor.plant_models import BASE_MARGIN_SIGMAS, fit_plant_models
from flexhall.cooling.data.cleaning import CleanedReadings, clean_readings
from flexhall.cooling.data.limit_bounds import list_limit_bounds
from flexhall.cooling.data.observations import (
    Observations,
    aggregate_hourly,
    select_settled_observations,
)
from flexhall.cooling.data.readings import ReadingTable
from flexhall.optimize.model_set import CONSTRAINT_COLUMNS, OBJECTIVE_COLUMN, ModelSet
from flexhall.optimize.models.interface import INTERVAL_SIGMAS
from flexhall.optimize.runtime import configure_model_runtime
from flexhall.utils.arrays import BoolArray, FloatArray
from flexhall.utils.datetimes import DAY_S

_MAX_HOLDOUT_ROWS = 5000


@dataclass(frozen=True)
class Accuracy:
    """How well the models predict days of the log that they were not trained on.

    Attributes:
        days: Number of held-out days.
        power_error_share: Mean absolute relative error of hourly power, or None if those days have
            no power reading.
        power_covered_share: Share of hours whose power lies in the 95% interval, or None likewise.
        sensor_errors: Root-mean-square error of the worst sensor, by the label of each limit.
        settled_rows: Number of held-out rows, at most 5,000, in which the plant had settled.
        certified_rows: How many of those the models would have certified as safe.
        certified_past_limit_rows: How many of the certified rows violated a limit.
    """

    days: int
    power_error_share: float | None
    power_covered_share: float | None
    sensor_errors: dict[str, float]
    settled_rows: int
    certified_rows: int
    certified_past_limit_rows: int


def evaluate_accuracy(
    cooling: CoolingConfig,
    log: ReadingTable,
    cleaned_log: CleanedReadings,
    holdout_days: FloatArray,
) -> Accuracy | None:
    """Train on all but `holdout_days` (days since 1970, in UTC), and score the predictions of them.

    Return None if the training set or the holdout set has no usable row.
    """
    training_log = log.select_rows(~np.isin(log.times_s // DAY_S, holdout_days))
    log_summary = build_log_summary(cooling, training_log, clean_readings(cooling, training_log))
    hourly = _select_holdout_rows(aggregate_hourly(cooling, cleaned_log), holdout_days)
    settled = _select_holdout_rows(select_settled_observations(cooling, cleaned_log), holdout_days)
    if not (len(hourly) and len(settled) and len(log_summary.reference_observations)):
        return None

    no_trials = hourly.select_rows(np.arange(0))
    contexts = settled.inputs[:, len(cooling.setpoints) :]
    with configure_model_runtime():
        model_set = fit_plant_models(cooling, log_summary, no_trials, contexts, hourly.times_s[0])
        posterior = model_set.predict(hourly.inputs)
        is_certified = _certify_rows(model_set, settled)

    reading_sds = np.hypot(posterior.sd, posterior.noise_sd)
    power_error_share, power_covered_share = _score_power_predictions(
        hourly.log_power - posterior.mean[:, OBJECTIVE_COLUMN], reading_sds[:, OBJECTIVE_COLUMN]
    )
    level_errors = hourly.levels - posterior.mean[:, CONSTRAINT_COLUMNS]
    is_violated = (settled.levels > model_set.upper_limits).any(axis=1)
    return Accuracy(
        days=len(holdout_days),
        power_error_share=power_error_share,
        power_covered_share=power_covered_share,
        sensor_errors={
            bound.label: float(np.sqrt(np.nanmean(errors**2)))
            for bound, errors in zip(list_limit_bounds(cooling), level_errors.T, strict=True)
            if np.isfinite(errors).any()
        },
        settled_rows=len(settled),
        certified_rows=int(is_certified.sum()),
        certified_past_limit_rows=int((is_certified & is_violated).sum()),
    )


def _score_power_predictions(
    log_errors: FloatArray, reading_sds: FloatArray
) -> tuple[float | None, float | None]:
    """Return the mean absolute relative error, and the coverage of the 95% interval."""
    has_power = np.isfinite(log_errors)
    if not has_power.any():
        return None, None
    relative_errors = np.abs(np.expm1(-log_errors[has_power]))
    is_covered = np.abs(log_errors) <= INTERVAL_SIGMAS * reading_sds
    return float(relative_errors.mean()), float(is_covered[has_power].mean())


def _select_holdout_rows(observations: Observations, holdout_days: FloatArray) -> Observations:
    indices = np.flatnonzero(np.isin(observations.times_s // DAY_S, holdout_days))
    stride = len(indices) // _MAX_HOLDOUT_ROWS + 1
    return observations.select_rows(indices[::stride])


def _certify_rows(model_set: ModelSet, observations: Observations) -> BoolArray:
    """Mask the rows that the models certify and that have a reading of every limit."""
    if not len(model_set.upper_limits):
        return np.zeros(len(observations), bool)
    posterior = model_set.predict(observations.inputs)
    is_certified = model_set.compute_violations(posterior, BASE_MARGIN_SIGMAS) <= 0
    return is_certified & np.isfinite(observations.levels).all(axis=1)
