"""An EnergyPlus data center, with a cache of its simulated days that several benchmarks share."""

import importlib.util
import json
from typing import NamedTuple

import numpy as np
from cooling_problems import CoolingProblem, add_power_noise, sample_setpoint_log

from flexhall.config import CoolingConfig

WEATHER_CONDITIONS = {
    "cold": {"drybulb_mean_c": 5, "dewpoint_c": -1},
    "mild": {"drybulb_mean_c": 19, "dewpoint_c": 11},
    "hot": {"drybulb_mean_c": 31, "dewpoint_c": 21},
}
LOG_ROW_COUNT = 80


class SimulatedDay(NamedTuple):
    setpoint_values: tuple[float, ...]
    cooling_kwh: float
    max_inlet_c: float


class EnergyPlusPlant:
    """The model in `data_directory`/energyplus/plant.py, under one of `WEATHER_CONDITIONS`.

    Attributes:
        cooling: The model's setpoints, with its default values as the fallback, and no limits.
    """

    def __init__(self, data_directory, weather_name, results_directory):
        self._model = _import_module(data_directory / "energyplus/plant.py")
        self._weather = WEATHER_CONDITIONS[weather_name]
        self._cache_path = get_cache_path(results_directory, weather_name)
        self._cached_days = {day.setpoint_values: day for day in read_cached_days(self._cache_path)}
        self.cooling = CoolingConfig(
            power="power",
            setpoints=[
                {"name": name, "low": low, "high": high, "fallback": default}
                for name, (low, high, default) in self._model.SETPOINTS.items()
            ],
        )

    def simulate_day(self, setpoints):
        """Return the noiseless result for `setpoints`. EnergyPlus runs only on a cache miss."""
        model_inputs = {name: float(setpoints[name]) for name in self.cooling.setpoint_names}
        values = tuple(model_inputs.values())
        if values not in self._cached_days:
            outputs = self._model.evaluate(model_inputs, self._weather)
            day = SimulatedDay(values, outputs["cooling_kwh"], outputs["max_inlet_c"])
            _append_day(self._cache_path, day)
            self._cached_days[values] = day
        return self._cached_days[values]

    def read_all_days(self):
        """Return every cached day, including those that other processes have simulated."""
        return read_cached_days(self._cache_path)


def build_energyplus_problem(plant):
    rng = np.random.default_rng(0)
    log = sample_setpoint_log(plant.cooling, LOG_ROW_COUNT, rng)
    days = [plant.simulate_day(setpoints) for setpoints in log.to_dict("records")]
    log["power"] = [add_power_noise(day.cooling_kwh, rng) for day in days]
    log["inlet_c"] = [day.max_inlet_c for day in days]
    return CoolingProblem(
        cooling=plant.cooling,
        log=log,
        context={},
        compute_power=lambda setpoints: plant.simulate_day(setpoints).cooling_kwh,
        min_power=None,
    )


def get_cache_path(results_directory, weather_name):
    return results_directory / f"energyplus-{weather_name}.jsonl"


def read_cached_days(cache_path):
    if not cache_path.exists():
        return []
    return [
        SimulatedDay(tuple(record["settings"]), record["power"], record["inlet_c"])
        for record in map(json.loads, cache_path.read_text().splitlines())
    ]


def _append_day(cache_path, day):
    record = {"settings": day.setpoint_values, "power": day.cooling_kwh, "inlet_c": day.max_inlet_c}
    with cache_path.open("a") as cache_file:
        print(json.dumps(record), file=cache_file)


def _import_module(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
