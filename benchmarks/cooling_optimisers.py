"""flexhall, Optuna and BoTorch behind one ask-and-tell interface. The peers need `flexhall[bench]`.

Each optimiser is a generator: it yields setpoints by name, and is sent the power that was measured
at them. All of them start at the fallback setpoints, and minimise the logarithm of power.
"""

from itertools import count

import numpy as np
from cooling_problems import (
    LOG_END_S,
    get_bounds,
    get_fallback_setpoints,
    open_temporary_campaign,
    round_to_steps,
)

MAX_LOG_ROWS = 200  # an exact Gaussian process cannot be refitted to a whole log for each trial


def optimise_with_flexhall(problem, seed):
    """Run a campaign with one trial an hour. A campaign takes no seed, so `seed` is unused."""
    with open_temporary_campaign(problem.cooling, problem.log) as campaign:
        setpoints = get_fallback_setpoints(problem.cooling)
        for time_s in count(LOG_END_S + 3600, step=3600):
            power = yield setpoints
            campaign.record(setpoints | problem.context | {problem.cooling.power: power}, time_s)
            setpoints = campaign.suggest(problem.context, time=time_s + 1).setpoints


def optimise_with_optuna(problem, seed, initial_trial_count=10):
    """Run Optuna's Gaussian process sampler. Initial trials after the first are random."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=initial_trial_count)
    study = optuna.create_study(sampler=sampler)
    study.enqueue_trial(get_fallback_setpoints(problem.cooling))
    while True:
        trial = study.ask()
        power = yield {
            setpoint.name: trial.suggest_float(
                setpoint.name, setpoint.low, setpoint.high, step=setpoint.step
            )
            for setpoint in problem.cooling.setpoints
        }
        study.tell(trial, float(np.log(power)))


def optimise_with_botorch(problem, seed, initial_trial_count=5, create_kernel=None):
    """Run BoTorch's introductory loop: a single-task Gaussian process and log expected improvement.

    Args:
        problem: Its log is not used.
        seed: Seed of the initial trials and of PyTorch.
        initial_trial_count: Trials before the first fit. Those after the first are random.
        create_kernel: Returns a new kernel for each fit. None selects BoTorch's default kernel.
    """
    import torch

    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    cooling = problem.cooling
    dimension = len(cooling.setpoints)
    unit_cube = np.array([np.zeros(dimension), np.ones(dimension)])
    unit_points = []
    objectives = []
    setpoints = get_fallback_setpoints(cooling)
    while True:
        power = yield setpoints
        unit_points.append(_encode_unit_points(cooling, list(setpoints.values())))
        objectives.append(-np.log(power))
        if len(objectives) < initial_trial_count:
            candidate = rng.random(dimension)
        else:
            kernel = create_kernel() if create_kernel else None
            model = _fit_gaussian_process(unit_points, objectives, kernel)
            incumbent = torch.tensor(max(objectives))
            candidate = _maximise_expected_improvement(model, incumbent, unit_cube)
        setpoints = _decode_unit_point(cooling, candidate)


def optimise_with_botorch_and_log(problem, seed):
    """Run BoTorch under flexhall's conditions: it uses the log, and it respects `max_move`."""
    import torch

    torch.manual_seed(seed)
    cooling = problem.cooling
    lower, upper = get_bounds(cooling)
    max_moves = np.array([setpoint.move_limit for setpoint in cooling.setpoints]) / (upper - lower)
    log = _select_nearest_log_rows(problem, seed)
    unit_points = list(_encode_unit_points(cooling, log[cooling.setpoint_names].to_numpy()))
    objectives = list(-np.log(log[cooling.power]))
    setpoints = get_fallback_setpoints(cooling)
    while True:
        power = yield setpoints
        current_point = _encode_unit_points(cooling, list(setpoints.values()))
        unit_points.append(current_point)
        objectives.append(-np.log(power))
        model = _fit_gaussian_process(unit_points, objectives, kernel=None)
        trial_points = torch.tensor(np.array(unit_points[len(log) :]))
        incumbent = model.posterior(trial_points).mean.max().detach()
        bounds = np.clip([current_point - max_moves, current_point + max_moves], 0, 1)
        candidate = _maximise_expected_improvement(model, incumbent, bounds)
        setpoints = _decode_unit_point(cooling, candidate)


def create_infinite_width_kernel():
    """Return the kernel of an infinitely wide Bayesian neural network."""
    from botorch.models.kernels import InfiniteWidthBNNKernel
    from gpytorch.kernels import ScaleKernel

    return ScaleKernel(InfiniteWidthBNNKernel(depth=3))


def _select_nearest_log_rows(problem, seed):
    """Return the complete rows whose context is nearest to the problem's, with random ties."""
    cooling = problem.cooling
    log = problem.log.dropna(subset=[*cooling.input_names, cooling.power])
    contexts = log[cooling.context]
    squared_distances = (((contexts - problem.context) / contexts.std()) ** 2).sum(axis=1)
    shuffled_distances = squared_distances.sample(frac=1, random_state=seed)
    return log.loc[shuffled_distances.nsmallest(MAX_LOG_ROWS).index]


def _encode_unit_points(cooling, values):
    """Scale `values`, of shape (..., setpoint_count), to the unit cube."""
    lower, upper = get_bounds(cooling)
    return (np.array(values) - lower) / (upper - lower)


def _decode_unit_point(cooling, unit_point):
    lower, upper = get_bounds(cooling)
    return round_to_steps(cooling, (lower + unit_point * (upper - lower)).clip(lower, upper))


def _fit_gaussian_process(unit_points, objectives, kernel):
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    inputs = torch.tensor(np.array(unit_points))
    targets = torch.tensor(np.array(objectives))[:, None]
    model = SingleTaskGP(inputs, targets, covar_module=kernel)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def _maximise_expected_improvement(model, incumbent, bounds):
    """Return the best point within `bounds`, which has shape (2, setpoint_count)."""
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.optim import optimize_acqf

    candidates, _ = optimize_acqf(
        LogExpectedImprovement(model, best_f=incumbent),
        bounds=torch.tensor(bounds),
        q=1,
        num_restarts=10,
        raw_samples=512,
    )
    return candidates[0].numpy()
