"""The plants and test functions on which cooling optimisers are compared, each at one context."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.optimize import differential_evolution

import flexhall
from flexhall.config import CoolingConfig
from flexhall.cooling.example import generate_example_site_log
from flexhall.cooling.plant import Plant
from flexhall.cooling.study.twin import train_twin

LOG_END_S = 1_780_012_800  # Unix time at which the logs end and the trials start
RELATIVE_NOISE_STD = 0.015  # of a power reading
TEST_FUNCTION_DIMENSION = 10
TEST_FUNCTION_INITIAL_EXCESS = 0.3


@dataclass(frozen=True)
class CoolingProblem:
    """The minimisation of cooling power over the setpoints, at a fixed context.

    Attributes:
        cooling: The setpoints and the name of the power reading. It has no limits.
        log: Past readings, for the optimisers that can use them.
        compute_power: Maps setpoints, by name, to the power without noise.
        min_power: The optimum, or None if only the best value found so far is known.
    """

    cooling: CoolingConfig
    log: pd.DataFrame
    context: dict[str, float]
    compute_power: Callable[[dict[str, float]], float]
    min_power: float | None


@contextmanager
def open_temporary_campaign(cooling, log=None):
    """Yield a campaign on a temporary database, after ingesting `log` if there is one."""
    with TemporaryDirectory() as directory:
        site = flexhall.Site(cooling=cooling).replace_database(Path(directory, "site.db"))
        with flexhall.Campaign(site) as campaign:
            if log is not None:
                campaign.ingest(log)
            yield campaign


def get_fallback_setpoints(cooling):
    return {setpoint.name: setpoint.fallback for setpoint in cooling.setpoints}


def get_bounds(cooling):
    """Return the setpoints' lower and upper bounds, with shape (2, setpoint_count)."""
    return np.array([[setpoint.low, setpoint.high] for setpoint in cooling.setpoints]).T


def round_to_steps(cooling, values):
    """Round `values`, of shape (setpoint_count, ...), to valid setpoints, and name them."""
    setpoints = {}
    for setpoint, value in zip(cooling.setpoints, values, strict=True):
        if setpoint.step:
            value = setpoint.low + setpoint.step * np.round((value - setpoint.low) / setpoint.step)
        setpoints[setpoint.name] = value
    return setpoints


def add_power_noise(power, rng):
    return power * rng.normal(1, RELATIVE_NOISE_STD)


def find_min_cost(cooling, compute_costs, population_factor=15):
    """Return the minimum cost over the setpoints, found by differential evolution.

    Args:
        cooling: The setpoints' bounds and steps.
        compute_costs: Maps an array of values for each setpoint name to an array of costs.
        population_factor: Population size divided by the number of setpoints.
    """
    result = differential_evolution(
        lambda population: compute_costs(round_to_steps(cooling, population)),
        bounds=get_bounds(cooling).T,
        popsize=population_factor,
        vectorized=True,
        updating="deferred",
        polish=False,
        tol=1e-4,
        rng=0,
    )
    return result.fun


def sample_setpoint_log(cooling, row_count, rng):
    """Return hourly setpoints around the fallback, with a tenth of each range as their std."""
    times_s = LOG_END_S - 3600 * np.arange(row_count)[::-1]
    log = pd.DataFrame({"time": pd.to_datetime(times_s, unit="s")})
    for setpoint in cooling.setpoints:
        values = rng.normal(setpoint.fallback, (setpoint.high - setpoint.low) / 10, row_count)
        log[setpoint.name] = values.clip(setpoint.low, setpoint.high)
    return log


def build_plant_problem(seed):
    """Return a random variant of the example plant, which is fouled after its log ends."""
    cooling = flexhall.load_site("plant").cooling.model_copy(update={"limits": []})
    plant = Plant.variant(seed)
    fouled_plant = plant.fouled()
    rng = np.random.default_rng(seed)
    context = {"it_load_kw": rng.uniform(1350, 1650), "wet_bulb_c": rng.uniform(5, 22)}

    def compute_power(setpoints):
        return fouled_plant.run(setpoints | context)["cooling_kw"]

    return CoolingProblem(
        cooling=cooling,
        log=generate_example_site_log(plant, LOG_END_S, seed=seed),
        context=context,
        compute_power=compute_power,
        min_power=find_min_cost(cooling, compute_power, population_factor=150),
    )


def build_room_problem(data_directory):
    """Return a neural twin of AI-Lite's server room, with the days that it was not trained on."""
    site = flexhall.load_site(Path(__file__).parent / "sites/ailite_room.toml")
    context = {"ItElectricPower": 59_000.0}
    with open_temporary_campaign(site.cooling, data_directory / "cooling/ailite_room") as campaign:
        readings = campaign.read_log()
    twin, holdout = train_twin(site.cooling, readings, np.array(list(context.values())))
    log = pd.DataFrame({"time": pd.to_datetime(holdout.times_s, unit="s"), **holdout.columns})
    log["power"] = log["TotalElectricPower"] - log["ItElectricPower"]
    # The peers have no setpoint groups or unit commitment rules, so flexhall gets none either.
    cooling = CoolingConfig(
        power="power",
        context=list(context),
        setpoints=[
            setpoint.model_copy(update={"gang": None}) for setpoint in site.cooling.setpoints
        ],
        units={"min_running": 0, "min_on_minutes": 0, "min_off_minutes": 0},
    )

    def compute_powers(population):
        return [twin(setpoints) for setpoints in pd.DataFrame(population).to_dict("records")]

    return CoolingProblem(
        cooling=cooling,
        log=log,
        context=context,
        compute_power=twin,
        min_power=find_min_cost(cooling, compute_powers),
    )


def evaluate_ackley(offset):
    """The Ackley function of `10 * offset`. Its minimum is 0, at a zero offset."""
    x = 10 * offset
    radial_term = 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2)))
    periodic_term = np.exp(np.cos(2 * np.pi * x).mean())
    return 20 + np.e - radial_term - periodic_term


def evaluate_levy(offset):
    """The Levy function of `1 + 20 * offset`. Its minimum is 0, at a zero offset."""
    w = 1 + 20 * offset / 4
    first_term = np.sin(np.pi * w[0]) ** 2
    middle_terms = (w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)
    last_term = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return first_term + middle_terms.sum() + last_term


def build_test_function_problem(test_function, seed):
    """Shift a test function to a random optimum in the unit cube, and scale it.

    The power is 1 at the optimum, and `TEST_FUNCTION_INITIAL_EXCESS` higher at the fallback.
    """
    rng = np.random.default_rng(seed)
    optimum, initial_point = rng.uniform(0.1, 0.9, (2, TEST_FUNCTION_DIMENSION)).round(2)
    initial_value = test_function(initial_point - optimum)
    cooling = CoolingConfig(
        power="power",
        setpoints=[
            {"name": f"x{index}", "low": 0, "high": 1, "fallback": coordinate}
            for index, coordinate in enumerate(initial_point)
        ],
    )

    def compute_power(setpoints):
        point = np.array([setpoints[name] for name in cooling.setpoint_names])
        return 1 + TEST_FUNCTION_INITIAL_EXCESS * test_function(point - optimum) / initial_value

    log = sample_setpoint_log(cooling, row_count=1000, rng=rng)
    log["power"] = [add_power_noise(compute_power(row), rng) for row in log.to_dict("records")]
    return CoolingProblem(cooling, log, context={}, compute_power=compute_power, min_power=1.0)
