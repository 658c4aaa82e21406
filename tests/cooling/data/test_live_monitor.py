"""Building a trial from live readings."""

import numpy as np
from support import synthetic_plant

from flexhall.cooling.data.live_monitor import build_trial, find_last_change_ms
from flexhall.cooling.data.readings import LatestReading, ReadingSeries

COOLING = synthetic_plant.make_site("unused").cooling
LATEST_VALUES = (
    synthetic_plant.FALLBACK
    | synthetic_plant.CONTEXT
    | {"power_kw": 108, "rack_1": 21.4, "rack_2": 18.4}
)
# One value per millisecond. The setpoint changes at 1 ms, and the plant has settled at 2 ms.
CHANGING_VALUES = {
    "supply_c": [16, 17, 17, 17, 17, 17.01],
    "power_kw": [150, 140, 100, 0, 102, 104],
    "rack_1": [26, 25, 22, 23, 22, 22],
    "rack_2": [20, 24, 21, 21, 21, 21],
}


def read_series(point):
    values = CHANGING_VALUES.get(point, [LATEST_VALUES[point]] * 6)
    return ReadingSeries(np.arange(6), np.array(values, dtype=float))


def build_example_trial():
    latest = {
        point: LatestReading(time_ms=5, value=value) for point, value in LATEST_VALUES.items()
    }
    return build_trial(COOLING, latest, ["rack_1", "rack_2"], read_series, settled_ms=2)


def test_trial_power_is_the_median_after_settling():
    assert build_example_trial()["power_kw"] == 101


def test_trial_ignores_heat_left_by_the_previous_setpoints():
    assert build_example_trial()["rack_1"] == 23


def test_trial_includes_a_peak_during_settling():
    assert build_example_trial()["rack_2"] == 24


def test_find_last_change_ignores_jitter():
    assert find_last_change_ms(COOLING, read_series) == 1
