"""Synthetic weather, load, logs and trials for the example plant."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from flexhall.config import load_site
from flexhall.cooling.advisor.advice import Advice
from flexhall.cooling.campaign import Campaign
from flexhall.cooling.plant import Plant
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S

_EXAMPLE_SITE_NAME = "plant"
_DMKL_PAPER_ROW_COUNT = 19_627
_SETPOINT_HOLD_HOURS = 8
_NOISE_KNOT_INTERVAL_DAYS = 2


def generate_contexts(times_s: FloatArray, rng: np.random.Generator) -> dict[str, FloatArray]:
    """Generate each time's context: annual and daily cycles, plus autocorrelated noise."""
    days = times_s / DAY_S
    knots = np.arange(days.min(), days.max() + 3, _NOISE_KNOT_INTERVAL_DAYS)
    load_noise = np.interp(days, knots, rng.normal(size=len(knots)))
    weather_noise = np.interp(days, knots, rng.normal(size=len(knots)))
    annual_cycle = -np.cos(2 * np.pi * (days - 20) / 365.25)
    daily_cycle = -np.cos(2 * np.pi * (days - 0.12))
    return {
        "it_load_kw": (1500 + 90 * daily_cycle + 80 * load_noise).round(),
        "wet_bulb_c": (13 + 8 * annual_cycle + 2 * daily_cycle + 2 * weather_noise).round(1),
    }


def generate_example_site_log(
    plant: Plant,
    end_s: float,
    row_count: int = _DMKL_PAPER_ROW_COUNT,
    setpoint_std_share: float = 0.1,
    seed: int = 0,
) -> pd.DataFrame:
    """Generate an hourly log of `plant` with the setpoints of the example site "plant".

    Every eight hours, each setpoint is drawn around its fallback, with a standard deviation of
    about `setpoint_std_share` of its range; with 0, it stays at the fallback. The log ends at Unix
    time `end_s`, rounded down to the hour.
    """
    rng = np.random.default_rng(seed)
    times_s = 3600 * (end_s // 3600 - np.arange(row_count)[::-1])
    inputs = generate_contexts(times_s, rng)
    for setpoint in load_site(_EXAMPLE_SITE_NAME).require_cooling().setpoints:
        assert setpoint.step is not None
        std = setpoint_std_share * (setpoint.high - setpoint.low)
        if setpoint_std_share > 0:
            std += 0.2 * setpoint.step  # so that a setpoint with few steps also moves
        step_counts = np.round(rng.normal(0, std / setpoint.step, row_count))
        values = (setpoint.fallback + setpoint.step * step_counts).clip(setpoint.low, setpoint.high)
        inputs[setpoint.name] = values.round(6).repeat(_SETPOINT_HOLD_HOURS)[:row_count]
    readings = {name: values.round(2) for name, values in plant.run(inputs, rng).items()}
    return pd.DataFrame({"time": pd.to_datetime(times_s, unit="s"), **inputs, **readings})


def record_advised_trials(campaign: Campaign, plant: Plant, times_s: FloatArray) -> None:
    """Run a trial of the campaign's advice at each time, and record all of them."""
    for _ in iterate_advised_trials(campaign, plant, times_s):
        pass


def iterate_advised_trials(
    campaign: Campaign, plant: Plant, times_s: FloatArray, seed: int = 0
) -> Iterator[tuple[Advice, dict[str, FloatArray]]]:
    """Run and record one trial per iteration, and yield its advice and the plant's readings."""
    rng = np.random.default_rng(seed)
    contexts = generate_contexts(times_s, rng)
    for index, time_s in enumerate(times_s.tolist()):
        context = {name: values[index] for name, values in contexts.items()}
        advice = campaign.suggest(context, time=time_s)
        readings = plant.run(advice.setpoints | context, rng)
        campaign.record({**advice.setpoints, **context, **readings}, time_s)
        yield advice, readings
