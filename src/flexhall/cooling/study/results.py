"""The results of a study, aggregated over its trials."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from flexhall.cooling.advisor.advice import Estimate
from flexhall.utils.arrays import FloatArray, label_values

if TYPE_CHECKING:  # rendering a study must not import JAX
    from flexhall.cooling.study.problem import StudyProblem
    from flexhall.cooling.study.runs import RunResult


@dataclass(frozen=True)
class MethodResult:
    """The result of one model with one acquisition function.

    Each estimate is a mean over the trials, with its 95% Student's t interval.

    Attributes:
        model: Name of the model.
        acquisition: "ei" or "ucb".
        best: The lowest objective value found.
        mean_value: The mean objective value of the points that the model selected, which is what a
            plant would have paid during the search.
        best_setpoints: The best point of the best trial.
        outside_share: Share of the selected points that have a setpoint outside its logged range,
            or None if there is no log.
        seconds_per_step: Mean wall time of an iteration.
        curve: The lowest value so far: after the random points, and then after each iteration.
    """

    model: str
    acquisition: str
    best: Estimate
    mean_value: Estimate
    best_setpoints: dict[str, float]
    outside_share: float | None
    seconds_per_step: float
    curve: list[Estimate]


@dataclass(frozen=True)
class Study:
    """A comparison of models and acquisition functions on one objective.

    Attributes:
        initial: Number of random points at the start of each run.
        iterations: Number of points that the model selected in each run.
        trials: Number of runs of each method.
        seed: The random seed.
        context: The value at which each context variable was held.
        twin_error_share: The twin's mean absolute relative error on the days that it was not
            trained on, or None if the caller supplied the objective.
        logged_ranges: The 1st and 99th percentile of each setpoint in the log.
        methods: The result of each method, the best first.
        slice: The data of Fig. 2 of the DMKL paper: the name of one `setpoint`, its positions
            (`places`), the objective's `values` there, and five `steps` of a standard GP. Each step
            has the indices `seen` so far, a `band` of the mean and its 95% interval, and the
            expected improvement `ei`.
        notes: Warnings on how to interpret the results.
    """

    initial: int
    iterations: int
    trials: int
    seed: int
    context: dict[str, float]
    twin_error_share: float | None
    logged_ranges: dict[str, tuple[float, float]]
    methods: list[MethodResult]
    slice: dict[str, Any]
    notes: list[str]


def summarize_runs(
    problem: "StudyProblem",
    model: str,
    acquisition: str,
    runs: list["RunResult"],
    logged_ranges: dict[str, tuple[float, float]],
) -> MethodResult:
    """Aggregate the runs of one method, which has one run for each trial."""
    initial_count = problem.protocol.initial_count
    points = np.array([run.points for run in runs])  # (trial, point, setpoint)
    values = np.array([run.values for run in runs])  # (trial, point)
    running_minima = np.minimum.accumulate(values, axis=1)[:, initial_count - 1 :]
    curve = [_estimate_mean(minima) for minima in running_minima.T]
    best_point = points.reshape(values.size, -1)[values.argmin()]
    outside_share = None
    if logged_ranges:
        low, high = np.transpose(list(logged_ranges.values()))
        is_outside = ((points < low) | (points > high)).any(axis=2)
        outside_share = float(is_outside[:, initial_count:].mean())
    mean_duration_s = float(np.mean([run.duration_s for run in runs]))
    return MethodResult(
        model=model,
        acquisition=acquisition,
        best=curve[-1],
        mean_value=_estimate_mean(values[:, initial_count:].mean(axis=1)),
        best_setpoints=label_values(problem.cooling.setpoint_names, best_point),
        outside_share=outside_share,
        seconds_per_step=mean_duration_s / problem.protocol.iteration_count,
        curve=curve,
    )


def _estimate_mean(samples: FloatArray) -> Estimate:
    t_quantile = stdtrit(len(samples) - 1, 0.975)
    half_width = float(t_quantile * samples.std(ddof=1) / np.sqrt(len(samples)))
    mean = float(samples.mean())
    return Estimate(expected=mean, low=mean - half_width, high=mean + half_width)
