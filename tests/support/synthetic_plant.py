"""A small cooling site with a closed-form response.

Every site has five inputs, so that the tests share one JAX compilation of each model.
"""

import numpy as np
import pandas as pd

from flexhall import Campaign, Site
from flexhall.cooling.data.readings import ReadingTable

START = pd.Timestamp("2025-03-13", tz="UTC")
SETPOINTS = [
    {"name": "supply_c", "low": 14, "high": 24, "fallback": 17, "step": 0.1},
    {"name": "fan", "low": 0.5, "high": 1, "fallback": 0.9},
    {"name": "pumps", "low": 1, "high": 8, "fallback": 4, "step": 1},
]
FALLBACK = {setpoint["name"]: setpoint["fallback"] for setpoint in SETPOINTS}
CONTEXT = {"load_kw": 500, "wet_bulb_c": 12}


def make_site(database_path, timezone="UTC", **cooling_overrides):
    cooling = {
        "database": str(database_path),
        "power": "power_kw",
        "context": list(CONTEXT),
        "setpoints": SETPOINTS,
        "limits": [{"sensors": "rack_*", "max": 27}],
    }
    return Site.model_validate({"timezone": timezone, "cooling": cooling | cooling_overrides})


def simulate_readings(inputs, rng):
    """Return noisy readings. Warmer air and a slower fan save power and heat the racks."""
    shape = np.shape(inputs["supply_c"])
    temperature_factor = np.exp(0.01 * inputs["wet_bulb_c"] - 0.03 * (inputs["supply_c"] - 17))
    fan_factor = 0.6 + 0.5 * inputs["fan"] ** 3
    pump_factor = 1 + 0.01 * (inputs["pumps"] - 3) ** 2
    power_kw = 0.2 * inputs["load_kw"] * temperature_factor * fan_factor * pump_factor
    hottest_rack_c = inputs["supply_c"] + 0.008 * inputs["load_kw"] / inputs["fan"]
    return {
        "power_kw": np.round(power_kw * rng.normal(1, 0.01, shape), 2),
        "rack_1": np.round(hottest_rack_c + rng.normal(0, 0.1, shape), 2),
        "rack_2": np.round(hottest_rack_c - 3 + rng.normal(0, 0.1, shape), 2),
        "rack_3": np.round(hottest_rack_c - 4 + rng.normal(0, 0.1, shape), 2),
    }


def generate_log(row_count=400, frequency="h", seed=0, **fixed_inputs):
    """Return a wide log with random inputs, except for those in `fixed_inputs`."""
    rng = np.random.default_rng(seed)
    inputs = {
        "supply_c": rng.uniform(16, 19, row_count).round(1),
        "fan": rng.uniform(0.8, 1, row_count).round(2),
        "pumps": rng.integers(3, 6, row_count),
        "load_kw": rng.uniform(450, 550, row_count).round(),
        "wet_bulb_c": rng.uniform(5, 20, row_count).round(1),
    }
    inputs |= {name: np.broadcast_to(value, row_count) for name, value in fixed_inputs.items()}
    times = pd.date_range(START, periods=row_count, freq=frequency)
    return pd.DataFrame({"time": times, **inputs, **simulate_readings(inputs, rng)})


def convert_to_table(log):
    columns = {name: log[name].to_numpy(float) for name in log.columns.drop("time")}
    return ReadingTable(log["time"].map(pd.Timestamp.timestamp).to_numpy(), columns)


def get_time_after(log, hours=1):
    return log["time"].iloc[-1] + pd.Timedelta(hours=hours)


def run_trial(campaign: Campaign, seed, time=None):
    """Get advice at a random context, simulate and record it, and return it with its readings."""
    rng = np.random.default_rng(seed)
    context = {"load_kw": round(rng.uniform(480, 520)), "wet_bulb_c": round(rng.uniform(8, 16))}
    advice = campaign.suggest(context, time=time)
    readings = simulate_readings(advice.setpoints | context, rng)
    campaign.record(advice.setpoints | context | readings, time)
    return advice, readings
