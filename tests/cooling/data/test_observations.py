import numpy as np
from support.synthetic_plant import convert_to_table, generate_log, make_site

from flexhall.cooling.data.cleaning import clean_readings
from flexhall.cooling.data.observations import aggregate_hourly

COOLING = make_site("unused").cooling


def aggregate_log(log):
    return aggregate_hourly(COOLING, clean_readings(COOLING, convert_to_table(log)))


def generate_three_hours():
    """Return five-minute rows with a setpoint change after each hour."""
    return generate_log(36, "5min", supply_c=np.repeat([17, 20, 16], 12), fan=0.9, pumps=4)


def test_aggregate_hourly_drops_off_rows_and_invalid_context():
    log = generate_log(200)
    log.loc[:119, "power_kw"] = 0
    log.loc[120:129, "load_kw"] = 0
    log.loc[130:139, "wet_bulb_c"] = -40
    assert len(aggregate_log(log)) == 60


def test_aggregate_hourly_averages_only_settled_power():
    log = generate_three_hours()
    log["power_kw"] = np.repeat([100, 100, 70, 90, 130, 110], 6)
    np.testing.assert_allclose(np.exp(aggregate_log(log).log_power), [100, 90, 110])


def test_aggregate_hourly_counts_overshoot_but_not_residual_heat():
    log = generate_three_hours()
    overshoot = [24, 26, 28.5] + [26] * 9
    cooldown = [26, 25.5, 25] + [23.5] * 9
    log["rack_1"] = [24] * 12 + overshoot + cooldown
    assert aggregate_log(log).levels.ravel().tolist() == [24, 28.5, 23.5]
