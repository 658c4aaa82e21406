"""One run of the DMKL paper's protocol: random points, then Bayesian optimization."""

import time
from dataclasses import dataclass

import numpy as np

from flexhall.cooling.study.problem import StudyProblem
from flexhall.cooling.study.protocol import ACQUISITIONS
from flexhall.optimize.optimizer import maximize_acquisition, select_incumbent
from flexhall.optimize.runtime import configure_model_runtime
from flexhall.utils.arrays import FloatArray


@dataclass(frozen=True)
class RunResult:
    """The points of one run in order of evaluation, with their objective values."""

    points: FloatArray  # shape (point_count, setpoint_count)
    values: FloatArray  # shape (point_count,)
    duration_s: float


def run_optimization(
    problem: StudyProblem, model: str, acquisition: str, trial_index: int
) -> RunResult:
    """Run one method. Every method starts a given trial from the same random points."""
    start_s = time.monotonic()
    rng = np.random.default_rng([problem.protocol.seed, trial_index])
    points = problem.build_region().sample_points(rng, problem.protocol.initial_count)
    values = problem.evaluate_objective(points)
    for _ in range(problem.protocol.iteration_count):
        next_point = _propose_point(problem, model, acquisition, points, values, rng)
        points = np.vstack([points, next_point])
        values = np.append(values, problem.evaluate_objective(next_point[None]))
    return RunResult(points, values, duration_s=time.monotonic() - start_s)


def _propose_point(
    problem: StudyProblem,
    model: str,
    acquisition: str,
    points: FloatArray,
    values: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    region = problem.build_region(center=points[values.argmin()])
    with configure_model_runtime():
        evaluator = problem.fit_evaluator(model, points, values)
        incumbent = select_incumbent(evaluator, region.center, region)
        proposals = maximize_acquisition(
            evaluator, region, incumbent, ACQUISITIONS[acquisition], rng
        )
    is_evaluated = (proposals.points[:, None] == points).all(axis=2).any(axis=1)
    return proposals.points[np.where(is_evaluated, -np.inf, proposals.acquisition_values).argmax()]
