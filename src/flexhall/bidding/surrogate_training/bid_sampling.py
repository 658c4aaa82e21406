"""Sample the bids to simulate for one site, concentrated near the feasibility boundary."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from flexhall.bidding.evaluation.constraints import BACKLOG, TIME_LIMITS, TRACKING
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search_space import LEVEL, LOG_WEIGHT_RATIOS, RESERVE, THETA, SearchSpace
from flexhall.bidding.surrogate.fluid_model import compute_fluid_state
from flexhall.bidding.surrogate.site_features import pad_points
from flexhall.utils.arrays import FloatArray

_MIN_LEVEL = 0.15
_MAX_LEVEL = 2.5
_LEVEL_GRID_SIZE = 100
_STEP_SIZE_DECAY = 0.85


def sample_point_at_capacity(
    problem: SearchProblem, with_reserve: bool, capacity: float, rng: Generator
) -> FloatArray:
    """Return a random point, at the lowest level for which the fluid model reaches `capacity`.

    `capacity` is the work rate over the arrival rate. If no level reaches it, the level with the
    highest capacity is used.
    """
    lower, upper = problem.space.get_bounds(with_reserve)
    point = rng.normal(0, rng.uniform(0, 0.6), len(lower))
    point[RESERVE] = rng.uniform(0, 0.85)
    point[THETA] = rng.uniform(0, 1) ** 3
    grid = np.tile(np.clip(point, lower, upper), (_LEVEL_GRID_SIZE, 1))
    grid[:, LEVEL] = np.geomspace(_MIN_LEVEL, min(upper[LEVEL], _MAX_LEVEL), _LEVEL_GRID_SIZE)
    fluid_state = compute_fluid_state(problem.features, pad_points(grid, problem.features))
    capacities = fluid_state.capacity[:, 0]
    return grid[np.argmax(capacities >= min(capacity, capacities.max()))]


def generate_boundary_walk(
    problem: SearchProblem, initial_point: FloatArray, step_size: float, rng: Generator
) -> Iterator[CandidateEvaluation]:
    """Yield the evaluations of an endless random walk, with a decaying `step_size`.

    The walk moves toward cheaper bids while it is feasible, and away from any violated constraint.
    """
    space = problem.space
    bounds = space.get_bounds(with_reserve=initial_point[RESERVE] > 0)
    point = initial_point
    while True:
        evaluation = problem.evaluate_candidate(space.decode_point(point))
        yield evaluation
        point = np.clip(point + _sample_step(space, point, evaluation, step_size, rng), *bounds)
        step_size *= _STEP_SIZE_DECAY


def _sample_step(
    space: SearchSpace,
    point: FloatArray,
    evaluation: CandidateEvaluation,
    step_size: float,
    rng: Generator,
) -> FloatArray:
    job_ratios = [
        evaluation.get_constraint_ratio(BACKLOG),
        evaluation.get_constraint_ratio(TIME_LIMITS),
        *evaluation.lateness_ratios,
    ]
    meets_job_constraints = max(job_ratios) <= 1

    step = step_size * space.step_scale * rng.normal(0, 0.4, len(point))
    step[LEVEL] = step_size * rng.uniform(0, 0.7) * (-1 if meets_job_constraints else 1)
    step[RESERVE] = step_size * rng.uniform(0, 1.5) * (1 if evaluation.is_feasible else -1)
    if meets_job_constraints and evaluation.get_constraint_ratio(TRACKING) > 1:
        # The target is unreachable, above or below, so move the level toward the simulated power.
        level_error = space.compute_level(evaluation.metrics.mean_power_kw) - point[LEVEL]
        correction = np.clip(level_error, -2 * step_size, 2 * step_size)
        step[LEVEL] = rng.uniform(0, 1) * correction + step[LEVEL] / 3
    step[RESERVE] = max(step[RESERVE], -point[RESERVE] / 2)
    # Raise the weights of the job types that are late.
    step[LOG_WEIGHT_RATIOS] += 3 * step_size * np.log1p(np.minimum(evaluation.lateness_ratios, 4))
    return step
