"""Conversion of a decision into an `Advice`, with the predicted power and sensor readings."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.advice import (
    Advice,
    AdviceKind,
    Estimate,
    SupervisedTest,
    WorstSensor,
)
from flexhall.cooling.advisor.plant_state import PlantState
from flexhall.cooling.data.limit_bounds import list_limit_bounds
from flexhall.diagnostics import Diagnostic
from flexhall.optimize.candidates import CandidateEvaluator, EvaluatedCandidates
from flexhall.optimize.model_set import CONSTRAINT_COLUMNS, OBJECTIVE_COLUMN
from flexhall.optimize.models.interface import INTERVAL_SIGMAS, Posterior
from flexhall.utils.arrays import FloatArray, label_values

_SIGNIFICANT_DIGITS = 5


@dataclass(frozen=True)
class Decision:
    kind: AdviceKind
    setpoints: FloatArray
    reason: Diagnostic
    test: SupervisedTest | None = None


def build_advice(
    cooling: CoolingConfig,
    state: PlantState,
    evaluator: CandidateEvaluator | None,
    decision: Decision,
) -> Advice:
    """Build the advice. Without an `evaluator`, or without data, it has no predictions."""
    power = None
    limits = []
    if evaluator is not None:
        candidates = evaluator.evaluate_points(decision.setpoints)
        power = _estimate_power(candidates.posterior)
        limits = _estimate_worst_sensors(cooling, state, candidates)
    changes = np.round(decision.setpoints - state.setpoints, 10) + 0.0  # turns -0.0 into 0.0
    return Advice(
        kind=decision.kind,
        why=decision.reason,
        setpoints=label_values(cooling.setpoint_names, decision.setpoints),
        changes=label_values(cooling.setpoint_names, changes),
        context=label_values(cooling.context, state.context),
        power=power,
        limits=limits,
        test=decision.test,
        notes=state.notes,
        context_range={
            name: (round_significant_digits(low), round_significant_digits(high))
            for name, low, high in zip(cooling.context, *state.context_range, strict=True)
        },
        expires=state.expires,
    )


def build_estimate(mean: float, sd: float, transform: Callable[[float], float] = float) -> Estimate:
    """Build a normal variable's mean and 95% interval, mapped by an increasing `transform`."""
    half_width = INTERVAL_SIGMAS * sd
    return Estimate(
        expected=float(transform(mean)),
        low=float(transform(mean - half_width)),
        high=float(transform(mean + half_width)),
    )


def round_significant_digits(value: float) -> float:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")


def _get_reading_moments(posterior: Posterior) -> tuple[FloatArray, FloatArray]:
    """Return the mean and standard deviation of each model's next reading at the only point."""
    (means,) = posterior.mean
    (sds,) = np.hypot(posterior.sd, posterior.noise_sd)
    return means, sds


def _estimate_power(posterior: Posterior) -> Estimate | None:
    log_mean, log_sd = (moment[OBJECTIVE_COLUMN] for moment in _get_reading_moments(posterior))
    if not np.isfinite([log_mean, log_sd]).all():
        return None
    return build_estimate(log_mean, log_sd, lambda value: round_significant_digits(np.exp(value)))


def _estimate_worst_sensors(
    cooling: CoolingConfig, state: PlantState, candidates: EvaluatedCandidates
) -> list[WorstSensor]:
    return [
        WorstSensor(
            sensors=bound.name,
            side=bound.side,
            limit=bound.value,
            reading=reading,
            latest_worst=latest_worst,
            worst_case=worst_case,
        )
        for bound, reading, worst_case, latest_worst in zip(
            list_limit_bounds(cooling),
            _estimate_readings(cooling, candidates.posterior),
            _estimate_readings(cooling, candidates.worst_posterior),
            state.latest_worst_sensors,
            strict=True,
        )
        if np.isfinite(reading.high)
    ]


def _estimate_readings(cooling: CoolingConfig, posterior: Posterior) -> list[Estimate]:
    means, sds = (moment[CONSTRAINT_COLUMNS] for moment in _get_reading_moments(posterior))
    return [
        build_estimate(bound.sign * mean, sd, round_significant_digits)
        for bound, mean, sd in zip(list_limit_bounds(cooling), means, sds, strict=True)
    ]
