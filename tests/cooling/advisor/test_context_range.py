import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.factories import make_site

from flexhall import InputError, Site
from flexhall.config import CoolingConfig, load_site
from flexhall.cooling.advisor.context_range import (
    ContextHistory,
    compute_context_range,
    summarize_context_history,
)
from flexhall.cooling.data.observations import Observations


def make_history(fall, rise, maximum=np.inf, row_count=100):
    return ContextHistory(*np.array([[fall], [rise], [maximum]], float), row_count)


CONSTANT_HISTORY = make_history(0, 0)
# The cluster draws 5 kW when idle, and at most 20 kW.
CLUSTER_TABLES = make_site().model_dump(exclude_unset=True, include={"cluster", "job_types"})


def make_observations(hours, values):
    row_count = len(hours)
    inputs = np.array(values, float).reshape(row_count, 1)
    return Observations(
        3600 * np.array(hours, float), inputs, np.zeros((row_count, 1)), np.ones(row_count, bool)
    )


def compute_range(name, value, history=CONSTANT_HISTORY, cooling_keys=None, **tables):
    site = Site(cooling={"power": "kw", "context": [name], **(cooling_keys or {})}, **tables)
    low, high = compute_context_range(site, np.array([value]), history)
    return low.item(), high.item()


@given(st.lists(st.integers(0, 100), min_size=1, max_size=50))
def test_changes_of_short_hourly_log_are_its_largest_within_four_hours(values):
    cooling = CoolingConfig(power="kw", context=["load"])
    differences = [
        later - value for index, value in enumerate(values) for later in values[index : index + 5]
    ]

    history = summarize_context_history(cooling, make_observations(range(len(values)), values))

    assert (history.falls.item(), history.rises.item()) == (-min(differences), max(differences))


@pytest.mark.parametrize(("gap_hours", "expected_rise"), [(24, 7), (240, 0)])
def test_change_across_gap_counts_only_if_gap_is_short(gap_hours, expected_rise):
    cooling = CoolingConfig(power="kw", context=["load"])
    history = summarize_context_history(cooling, make_observations([0, gap_hours], [1, 8]))
    assert history.rises.item() == expected_rise


@pytest.mark.parametrize("name", ["it_load_kw", "UPS 1", "PDU_A", "hall_c_kva"])
def test_possible_load_moves_by_a_tenth(name):
    assert compute_range(name, 1000.0) == (900, 1100)


@pytest.mark.parametrize("name", ["wet_bulb_c", "OAT", "Outside Temp (F)"])
def test_weather_moves_as_in_log(name):
    history = make_history(fall=2, rise=1)
    assert compute_range(name, 70.0, history) == (68, 71)


def test_larger_logged_rise_of_load_is_used():
    history = make_history(fall=150, rise=300)
    assert compute_range("load", 1000.0, history) == (850, 1300)


def test_recovery_from_dip_does_not_raise_load_beyond_its_maximum():
    assert compute_range("load", 1500.0, make_history(900, 900, maximum=1700)) == (600, 1700)


@pytest.mark.parametrize(("name", "value", "change"), [("wet_bulb_c", 0.5, 2), ("rh", 0.5, 0.02)])
def test_weather_has_default_range_without_history(name, value, change):
    history = make_history(0, 0, row_count=0)
    assert compute_range(name, value, history) == (value - change, value + change)


def test_context_margin_overrides_range():
    assert compute_range("load", 1000.0, cooling_keys={"context_margin": {"load": 20}}) == (
        980,
        1020,
    )


def test_linked_load_covers_every_bid():
    meter = {"it_load": "load", "other_it_kw": 10, "log_unit": "W"}
    assert compute_range("load", 18e3, meter=meter, **CLUSTER_TABLES) == pytest.approx((15e3, 30e3))


def test_unlinked_load_may_move_by_power_range_of_cluster():
    assert compute_range("load", 40.0, **CLUSTER_TABLES) == (25, 55)


def test_context_margin_of_unknown_variable_is_rejected(write_file):
    path = write_file('[cooling]\npower = "kw"\ncontext = ["load"]\ncontext_margin = { lod = 5 }')
    with pytest.raises(InputError, match="did you mean 'load'"):
        load_site(path)
