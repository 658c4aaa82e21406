import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_plant import make_site

from flexhall.cooling.advisor.regions import build_local_region

UNITS = [
    {"name": f"unit_{index}", "low": 0, "high": 1, "fallback": 1, "step": 1} for index in range(3)
]
AIR_GROUP = [
    {"name": name, "low": 16.1, "high": 22, "fallback": 17.9, "step": 0.3, "gang": "air"}
    for name in ("air_0", "air_1")
]
UNIT_RULES = {"min_running": 2, "min_on_minutes": 60, "min_off_minutes": 15}


def sample_local_region(unit_states, air_c, unit_rules, minutes_since_change):
    """Return random points of the region and its full moves, split into unit and air columns."""
    cooling = make_site("unused", setpoints=UNITS + AIR_GROUP, units=unit_rules).cooling
    current = np.array([*unit_states, air_c, air_c])
    region = build_local_region(cooling, current, np.full(len(current), minutes_since_change))
    random_points = region.sample_points(np.random.default_rng(0), 200, min_move_probability=0.2)
    return np.hsplit(np.vstack([random_points, region.list_full_moves()]), [len(UNITS)])


@given(
    unit_states=st.lists(st.sampled_from([0.0, 1.0]), min_size=3, max_size=3),
    unit_rules=st.sampled_from([None, UNIT_RULES]),
    minutes_since_change=st.sampled_from([5, 30, 90]),
)
def test_local_region_switches_one_unit_as_rules_allow(
    unit_states, unit_rules, minutes_since_change
):
    unit_points, _ = sample_local_region(unit_states, 17.9, unit_rules, minutes_since_change)
    switches = unit_points - unit_states
    running_count = sum(unit_states)
    can_stop = unit_rules is not None and minutes_since_change >= 60 and running_count > 2
    can_start = running_count < 3 and (unit_rules is None or minutes_since_change >= 15)
    assert np.abs(switches).sum(axis=1).max() <= 1
    assert (switches < 0).any() == can_stop
    assert (switches > 0).any() == can_start


@given(air_c=st.floats(10, 30))
def test_local_region_moves_group_together_on_grid_within_move_limit(air_c):
    _, air_points = sample_local_region([1, 1, 1], air_c, unit_rules=None, minutes_since_change=90)
    grid = {float(f"{16.1 + 0.3 * step_count:.1f}") for step_count in range(20)}
    assert (air_points[:, 0] == air_points[:, 1]).all()
    assert set(air_points[:, 0]) <= grid
    assert np.abs(air_points - np.clip(air_c, 16.1, 21.8)).max() <= 0.59 + 1e-9
