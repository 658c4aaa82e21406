import numpy as np
import pytest
from support.synthetic_plant import convert_to_table, generate_log, make_site

from flexhall.cooling.data.cleaning import clean_readings

COOLING = make_site("unused").cooling


@pytest.mark.parametrize("sentinel", [0, -40, -118.52, 32767, np.nan])
def test_adjusted_levels_compensate_for_failed_hottest_sensor(sentinel):
    log = generate_log(200)
    true_levels = log["rack_1"].to_numpy(copy=True)
    log.loc[120:, "rack_1"] = sentinel

    cleaned = clean_readings(COOLING, convert_to_table(log))

    assert cleaned.unmonitored_sensors == ["rack_1"]
    assert cleaned.invalid_row_counts == ({} if np.isnan(sentinel) else {"rack_1": 80})
    np.testing.assert_allclose(cleaned.adjusted_levels[:, 0], true_levels, atol=0.7)


def test_low_resolution_sensor_is_not_stuck():
    log = generate_log(200, supply_c=17, fan=0.9, load_kw=500)
    log["rack_3"] = np.repeat([17, 18, 17, 18], 50)
    assert clean_readings(COOLING, convert_to_table(log)).invalid_row_counts == {}


def test_sensor_constant_for_two_days_is_stuck():
    log = generate_log(200)
    log.loc[150:, "rack_2"] = 21.6
    assert clean_readings(COOLING, convert_to_table(log)).invalid_row_counts == {"rack_2": 50}


def test_sensor_constant_while_others_rise_is_stuck_within_five_rows():
    log = generate_log(200, supply_c=np.append(np.full(195, 17), [18, 19, 20, 21, 22]))
    log.loc[195:, "rack_1"] = 22.5

    cleaned = clean_readings(COOLING, convert_to_table(log))

    assert cleaned.unmonitored_sensors == ["rack_1"]
    assert cleaned.adjusted_levels[-1, 0] > 25


@pytest.mark.parametrize(
    ("limit", "typical_value", "outlier"),
    [
        pytest.param({"max": 27}, 21, 50, id="over_max"),
        pytest.param({"min": 18, "max": 27}, 21, 8, id="under_min"),
        pytest.param({"max": 5}, 2, 21, id="four_times_max"),
        pytest.param({"max": 0.5}, 0, 1, id="alarm_point"),
    ],
)
def test_outlier_that_violates_limit_is_valid(limit, typical_value, outlier):
    cooling = make_site("unused", limits=[{"sensors": "rack_1", **limit}]).cooling
    log = generate_log(600)
    log["rack_1"] *= typical_value / 22
    log.loc[400:, "rack_1"] = outlier

    cleaned = clean_readings(cooling, convert_to_table(log))

    assert cleaned.invalid_row_counts == {}
    assert abs(cleaned.worst_levels[-1, 0]) == outlier


def test_near_zero_power_marks_plant_off():
    log = generate_log(200)
    log.loc[:119, "power_kw"] = [0, 0.4] * 60
    assert clean_readings(COOLING, convert_to_table(log)).is_off.sum() == 120


def test_context_sentinels_are_invalid_but_plausible_zero_is_not():
    log = generate_log(200)
    log.loc[120:129, "load_kw"] = 0
    log.loc[130:139, "wet_bulb_c"] = -40
    log.loc[140:149, "wet_bulb_c"] = 0

    cleaned = clean_readings(COOLING, convert_to_table(log))

    assert cleaned.invalid_row_counts == {"load_kw": 10, "wet_bulb_c": 10}
