"""Advice through `Campaign`, on a synthetic plant whose true response is known.

The tests of recovery and of the plant checks are in this file too, so the models compile once.
"""

import shutil
import time
from contextlib import ExitStack
from itertools import count

import jax
import numpy as np
import pandas as pd
import pytest
from support.synthetic_plant import (
    CONTEXT,
    FALLBACK,
    SETPOINTS,
    generate_log,
    get_time_after,
    make_site,
    run_trial,
    simulate_readings,
)

from flexhall import Campaign, InputError
from flexhall.cooling.advisor.advice import serialize_advice
from flexhall.cooling.data.cleaning import format_unmonitored_note
from flexhall.cooling.data.readings import Reading
from flexhall.cooling.live_campaign import LiveCampaign

LOG = generate_log()
NOW = get_time_after(LOG)
MOVE_LIMITS = {"supply_c": 1, "fan": 0.05, "pumps": 1}
CONVERGENCE_TRIAL_COUNT = 30
COLD_SETPOINTS = {"supply_c": 14.5, "fan": 1, "pumps": 4}
SAFE_TRIAL = FALLBACK | CONTEXT | {"power_kw": 100, "rack_1": 21}


@pytest.fixture(scope="module")
def trained_database_path(tmp_path_factory):
    """A database with `LOG` and its trained networks. Copying it is faster than training again."""
    path = tmp_path_factory.mktemp("trained") / "site.db"
    with Campaign(make_site(path)) as campaign:
        campaign.ingest(LOG)
    return path


@pytest.fixture(scope="module")
def default_run(trained_database_path, tmp_path_factory):
    """70 trials at the default site, and the best setpoints after the first 30."""
    path = shutil.copy(trained_database_path, tmp_path_factory.mktemp("run"))
    with Campaign(make_site(path)) as campaign:
        trials = [run_trial(campaign, index) for index in range(CONVERGENCE_TRIAL_COUNT)]
        best_setpoints = campaign.best(CONTEXT).setpoints
        trials += [run_trial(campaign, index) for index in range(CONVERGENCE_TRIAL_COUNT, 70)]
    return trials, best_setpoints


@pytest.fixture
def create_campaign(tmp_path, trained_database_path):
    """A factory of campaigns, each with a log and with overrides of the site's cooling table."""
    database_paths = (tmp_path / f"{index}.db" for index in count())
    with ExitStack() as stack:

        def create_campaign(log=LOG, **overrides):
            path = next(database_paths)
            if log is LOG:
                shutil.copy(trained_database_path, path)
            campaign = stack.enter_context(Campaign(make_site(path, **overrides)))
            if log is not None and log is not LOG:
                campaign.ingest(log)
            return campaign

        yield create_campaign


@pytest.fixture
def overheated_campaign(create_campaign):
    """A campaign whose latest trial took rack_1, and only it, over 30 C."""
    campaign = create_campaign()
    inputs = {"supply_c": 23.5, "fan": 0.6, "pumps": 3} | CONTEXT
    campaign.record(inputs | simulate_readings(inputs, np.random.default_rng(0)))
    return campaign


def compute_true_power(setpoints):
    inputs = {name: np.full(500, value) for name, value in (setpoints | CONTEXT).items()}
    return simulate_readings(inputs, np.random.default_rng(0))["power_kw"].mean()


def compute_true_inlet_c(setpoints, load_kw=500):
    return setpoints["supply_c"] + 0.008 * load_kw / setpoints["fan"]


def convert_to_fahrenheit_and_watts(values):
    converted = {}
    for name, value in values.items():
        if name.endswith("_c") or name.startswith("rack"):
            converted[name] = value * 1.8 + 32
        elif name.endswith("_kw"):
            converted[name] = 1000 * value
        else:
            converted[name] = value
    return converted


def list_note_codes(advice):
    return [note.code for note in advice.notes]


def assert_safe_convergence_in_bounded_moves(trials, best_setpoints):
    previous_setpoints = None
    for advice, readings in trials:
        assert readings["rack_1"] <= 27
        if advice.kind != "fallback" and previous_setpoints:
            for name, move_limit in MOVE_LIMITS.items():
                change = advice.setpoints[name] - previous_setpoints[name]
                assert abs(change) <= move_limit + 1e-9
                assert advice.changes[name] == pytest.approx(change)
        previous_setpoints = advice.setpoints
    optimal_power = min(
        compute_true_power({"supply_c": 27 - 4.4 / fan, "fan": fan, "pumps": 3})  # at 550 kW
        for fan in np.linspace(0.5, 1, 26)
    )
    assert compute_true_power(FALLBACK) > 1.4 * optimal_power
    assert compute_true_power(best_setpoints) < 1.08 * optimal_power
    assert not jax.config.jax_enable_x64


# Exploration


def test_default_advice_converges_to_safe_optimum(default_run):
    trials, best_setpoints = default_run
    assert_safe_convergence_in_bounded_moves(trials[:CONVERGENCE_TRIAL_COUNT], best_setpoints)


@pytest.mark.parametrize(
    "options", [{"acquisition": "ucb", "model": "gp"}, {"log": None}], ids=["gp_ucb", "no_log"]
)
def test_advice_converges_to_safe_optimum(create_campaign, options):
    campaign = create_campaign(**options)
    trials = [run_trial(campaign, index) for index in range(CONVERGENCE_TRIAL_COUNT)]
    assert_safe_convergence_in_bounded_moves(trials, campaign.best(CONTEXT).setpoints)


def test_prediction_intervals_cover_about_95_percent(default_run):
    trials, _ = default_run
    is_covered = {"power_kw": [], "rack_1": []}
    for advice, readings in trials:
        for name, estimate in ("power_kw", advice.power), ("rack_1", advice.limits[0].reading):
            is_covered[name].append(estimate.low <= readings[name] <= estimate.high)
    for outcomes in is_covered.values():
        assert 0.87 <= np.mean(outcomes) < 1  # three standard errors of 70 trials


def test_advice_tracks_drifting_plant(create_campaign):
    campaign = create_campaign()
    rng = np.random.default_rng(0)
    for week in range(40):
        trial_time = get_time_after(LOG, 168 * week + 1)
        advice = campaign.suggest(CONTEXT, time=trial_time)
        readings = simulate_readings(advice.setpoints | CONTEXT, rng)
        readings["power_kw"] *= 1 + 0.005 * week
        readings["rack_1"] += 0.05 * week
        assert readings["rack_1"] < 27.2
        campaign.record(advice.setpoints | CONTEXT | readings, trial_time)
    expected_power = 1.2 * compute_true_power(advice.setpoints)
    assert advice.power.expected == pytest.approx(expected_power, rel=0.03)


def test_reopened_campaign_gives_same_advice_as_uninterrupted(create_campaign):
    uninterrupted = create_campaign()
    times = [get_time_after(LOG, hour) for hour in range(1, 7)]
    expected = [run_trial(uninterrupted, index, times[index])[0] for index in range(6)]
    interrupted = create_campaign()
    actual = [run_trial(interrupted, index, times[index])[0] for index in range(3)]
    with Campaign(interrupted.site) as reopened:
        actual += [run_trial(reopened, index, times[index])[0] for index in range(3, 6)]
    assert actual == expected


def test_pending_advice_is_repeated_and_stored_once(create_campaign, tmp_path):
    campaign = create_campaign()
    advice = campaign.suggest(CONTEXT, time=NOW)
    assert advice.kind == "explore"
    assert "violating_sensors" not in advice.why.details
    assert campaign.suggest(CONTEXT, time=NOW) == advice
    assert campaign.suggest(CONTEXT | {"load_kw": 503}, time=NOW).setpoints == advice.setpoints
    assert campaign.suggest(CONTEXT, advice.setpoints, time=NOW).setpoints == advice.setpoints
    _, _, advice_path = campaign.export(tmp_path)
    assert len(pd.read_csv(advice_path)) == 1


def test_advice_is_invariant_to_units(create_campaign):
    convert = convert_to_fahrenheit_and_watts
    supply_f = {"name": "supply_c", "low": 57.2, "high": 75.2, "fallback": 62.6, "step": 0.18}
    original = create_campaign()
    converted = create_campaign(
        pd.DataFrame(convert(LOG)),
        setpoints=[supply_f, *SETPOINTS[1:]],
        limits=[{"sensors": "rack_*", "max": 80.6}],
    )
    for trial_index in range(4):
        advice, readings = run_trial(original, trial_index)
        converted_advice = converted.suggest(convert(advice.context))
        assert converted_advice.setpoints == pytest.approx(convert(advice.setpoints))
        converted.record(convert(advice.setpoints | advice.context | readings))


def test_distant_cheap_trial_does_not_exceed_move_limit(create_campaign):
    campaign = create_campaign()
    rng = np.random.default_rng(0)
    distant_setpoints = {"supply_c": 19.53, "fan": 0.45, "pumps": 3}
    for setpoints in [distant_setpoints] * 3 + [FALLBACK]:
        readings = simulate_readings(setpoints | CONTEXT, rng) | {"rack_1": rng.normal(22, 0.1)}
        campaign.record(setpoints | CONTEXT | readings)
    advice = campaign.suggest(CONTEXT)
    assert advice.kind == "explore"
    assert abs(advice.changes["supply_c"]) <= MOVE_LIMITS["supply_c"]
    assert abs(advice.changes["fan"]) <= MOVE_LIMITS["fan"]


def test_log_outside_setpoint_range_is_used_for_prediction(create_campaign):
    supply = {"name": "supply_c", "low": 19.3, "high": 21.4, "fallback": 19.3, "step": 0.7}
    advice = create_campaign(setpoints=[supply, *SETPOINTS[1:]]).suggest(CONTEXT, time=NOW)
    assert advice.setpoints["supply_c"] in (19.3, 20, 20.7, 21.4)
    assert advice.power.expected == pytest.approx(compute_true_power(advice.setpoints), rel=0.05)


def suggest_with_one_coarse_setpoint(create_campaign, supply_c):
    """Request advice at a site whose only step, from 17 to 20 C, cannot be certified."""
    log = generate_log(**FALLBACK, load_kw=500)
    campaign = create_campaign(
        log,
        setpoints=[{"name": "supply_c", "low": 17, "high": 23, "fallback": 17, "step": 3}],
        context=["fan", "pumps", *CONTEXT],
        context_margin={"fan": 0, "pumps": 0, "load_kw": 0},
        limits=[{"sensors": "rack_*", "max": 24}],
    )
    values = FALLBACK | CONTEXT | {"supply_c": supply_c}
    return campaign.suggest(values, time=get_time_after(log))


def test_supervised_test_is_offered_when_no_step_is_certified(create_campaign):
    advice = suggest_with_one_coarse_setpoint(create_campaign, 17)
    assert advice.kind == "hold"
    assert advice.setpoints == {"supply_c": 17}
    assert advice.test.setpoints == {"supply_c": 20}
    assert 22 < advice.test.abort_above["rack_*"] < 24


@pytest.mark.parametrize("supply_c", [17.02, 17], ids=["jitter", "exact"])
def test_hold_changes_nothing(create_campaign, supply_c):
    advice = suggest_with_one_coarse_setpoint(create_campaign, supply_c)
    assert (advice.kind, advice.changes) == ("hold", {"supply_c": 0})
    assert advice.setpoints == {"supply_c": supply_c}


@pytest.mark.parametrize("supply_c", [16, 17.9], ids=["outside_range", "between_steps"])
def test_move_to_allowed_value_is_not_a_hold(create_campaign, supply_c):
    advice = suggest_with_one_coarse_setpoint(create_campaign, supply_c)
    assert (advice.kind, advice.setpoints) == ("explore", {"supply_c": 17})
    assert advice.why.code == "setpoints_not_allowed"


def test_best_setpoints_are_a_move_until_applied(create_campaign):
    campaign = create_campaign()
    advice = campaign.best(CONTEXT)
    assert advice.kind == "move"
    assert campaign.best(CONTEXT | advice.setpoints).kind == "hold"


@pytest.mark.parametrize(("latest_inlet_c", "is_certified"), [(21.5, True), (26.9, False)])
def test_status_names_the_certified_setting_that_best_returns(
    create_campaign, latest_inlet_c, is_certified
):
    campaign = create_campaign()
    campaign.record(SAFE_TRIAL | {"rack_1": latest_inlet_c})
    status = campaign.status()
    best = campaign.best(status.context)
    named = [setting for setting in status.settings if setting.label == "cheapest certified"]
    expected = [best.setpoints] if best.why.code == "cheapest_certified" else []
    assert [setting.setpoints for setting in named] == expected
    assert bool(named) == is_certified


# The context range


def test_advice_states_its_context_range_and_expiry(create_campaign):
    advice = create_campaign(context_margin={"wet_bulb_c": 2}).suggest(CONTEXT, time=NOW)
    assert advice.context_range["wet_bulb_c"] == (10, 14)
    assert advice.context_range["load_kw"] == pytest.approx((400, 550), abs=5)  # as in the log
    assert pd.Timestamp(advice.expires) == NOW + pd.Timedelta(hours=4)
    assert advice.limits[0].worst_case.expected == pytest.approx(
        compute_true_inlet_c(advice.setpoints, load_kw=550), abs=0.5
    )


def test_advice_is_safe_at_the_top_of_its_context_range(default_run):
    trials, _ = default_run
    inlets_c = [
        compute_true_inlet_c(advice.setpoints, load_kw=max(advice.context_range["load_kw"]))
        for advice, _ in trials
    ]
    assert 25 < max(inlets_c) < 27


# Readings near a limit


def report_in_request(campaign, inlet_c):
    return campaign.suggest(CONTEXT | FALLBACK | {"rack_1": inlet_c})


def report_in_trial(campaign, inlet_c):
    campaign.record(SAFE_TRIAL | {"rack_1": inlet_c})
    return campaign.suggest(CONTEXT)


def report_in_log(campaign, inlet_c):
    campaign.ingest(pd.DataFrame([SAFE_TRIAL | {"time": NOW, "rack_1": inlet_c}]))
    return campaign.suggest(CONTEXT, time=NOW)


def report_live(campaign, inlet_c):
    with LiveCampaign(campaign.site) as live_campaign:
        live_campaign.append_readings([Reading("rack_1", int(1000 * NOW.timestamp()), inlet_c)])
    return campaign.suggest(CONTEXT | FALLBACK)


@pytest.mark.parametrize(
    "report_reading", [report_in_request, report_in_trial, report_in_log, report_live]
)
def test_reading_near_limit_gives_advice_that_cools(create_campaign, report_reading):
    advice = report_reading(create_campaign(), 26.9)
    true_change_k = compute_true_inlet_c(advice.setpoints) - compute_true_inlet_c(FALLBACK)
    assert advice.kind == "recover"
    assert true_change_k < -0.3
    assert advice.limits[0].reading.expected == pytest.approx(26.9 + true_change_k, abs=0.7)


@pytest.mark.parametrize("log", [LOG, None], ids=["log", "no_log"])
@pytest.mark.parametrize("inlet_c", [26.5, 27, 27.1, 27.5])
def test_reading_near_limit_never_warms_cold_setpoints(create_campaign, log, inlet_c):
    advice = create_campaign(log).suggest(CONTEXT | COLD_SETPOINTS | {"rack_1": inlet_c})
    assert compute_true_inlet_c(advice.setpoints) <= compute_true_inlet_c(COLD_SETPOINTS)


def test_violation_of_other_limit_does_not_warm_sensor_near_limit(create_campaign):
    limits = [{"sensors": "rack_1", "max": 27}, {"sensors": "rack_3", "min": 16}]
    campaign = create_campaign(limits=limits)
    advice = campaign.suggest(CONTEXT | FALLBACK | {"rack_1": 26.9, "rack_3": 14})
    assert (advice.kind, advice.setpoints) == ("recover", FALLBACK)


@pytest.mark.parametrize("inlet_c", [28.5, 35])
def test_recovery_cools_although_other_limit_has_less_margin(create_campaign, inlet_c):
    limits = [{"sensors": "rack_1", "max": 27}, {"sensors": "rack_3", "min": 14}]
    advice = create_campaign(limits=limits).suggest(CONTEXT | FALLBACK | {"rack_1": inlet_c})
    assert compute_true_inlet_c(advice.setpoints) < compute_true_inlet_c(FALLBACK)


def test_recovery_does_not_warm_setpoint_into_its_range(create_campaign):
    current = {"supply_c": 12, "fan": 1, "pumps": 4}
    advice = create_campaign().suggest(CONTEXT | current | {"rack_1": 26})
    assert advice.setpoints["supply_c"] == 12


def test_reading_near_limit_outlasts_trial_without_that_sensor(create_campaign):
    campaign = create_campaign()
    campaign.record(SAFE_TRIAL | {"rack_1": 26.9})
    campaign.record(FALLBACK | CONTEXT | {"power_kw": 100, "rack_2": 18})
    assert campaign.suggest(CONTEXT).why.details["sensors_near_limit"] == ("rack_1",)


def test_warm_reading_raises_the_prediction(create_campaign):
    advice = report_in_request(create_campaign(), 24)  # the model expects 21.4
    true_change_k = compute_true_inlet_c(advice.setpoints) - compute_true_inlet_c(FALLBACK)
    assert advice.limits[0].reading.expected == pytest.approx(24 + true_change_k, abs=0.3)


def test_reading_near_limit_gives_hold_if_no_effect_is_known(create_campaign):
    colder_setpoints = FALLBACK | {"supply_c": 15}
    advice = create_campaign(log=None).suggest(CONTEXT | colder_setpoints | {"rack_1": 26.6})
    assert (advice.kind, advice.setpoints) == ("hold", colder_setpoints)


def test_reading_near_minimum_gives_advice_that_warms(create_campaign):
    campaign = create_campaign(limits=[{"sensors": "rack_1", "min": 18}])
    advice = report_in_request(campaign, 18.4)
    assert compute_true_inlet_c(advice.setpoints) > compute_true_inlet_c(FALLBACK)


@pytest.mark.parametrize(("inlet_c", "expected_kind"), [(26.8, "hold"), (32, "recover")])
def test_forced_fallback_changes_nothing_near_or_past_limit(
    create_campaign, inlet_c, expected_kind
):
    current = FALLBACK | {"supply_c": 15}
    with LiveCampaign(create_campaign().site) as campaign:
        advice = campaign.create_fallback_advice("An error", current | {"rack_1": inlet_c})
    assert (advice.kind, advice.setpoints) == (expected_kind, current)


# Recovery and fallback


def test_violation_triggers_recovery_beyond_move_limit(overheated_campaign):
    advice = overheated_campaign.suggest(CONTEXT)
    assert advice.kind == "recover"
    assert advice.why.details["violating_sensors"] == ("rack_1",)
    assert "rack_1 read 30." in advice.why
    assert advice.changes["supply_c"] < -4
    assert overheated_campaign.best(CONTEXT).kind == "recover"


@pytest.mark.parametrize(
    "values", [{"supply_c": 23.49}, {"rack_3": 20}], ids=["setpoint_jitter", "other_sensor"]
)
def test_violation_is_not_cleared_by_unrelated_value(overheated_campaign, values):
    assert overheated_campaign.suggest(CONTEXT | values).kind == "recover"


def test_applied_recovery_holds_until_next_reading(overheated_campaign):
    recovery = overheated_campaign.suggest(CONTEXT)
    advice = overheated_campaign.suggest(CONTEXT, recovery.setpoints)
    assert advice.kind == "hold"
    assert advice.why.code == "awaiting_reading"
    assert advice.why.details["violating_sensors"] == ("rack_1",)
    assert (
        overheated_campaign.suggest(CONTEXT | {"rack_1": 28}, recovery.setpoints).kind == "recover"
    )


def test_best_setpoints_are_safe_after_recovery(overheated_campaign):
    run_trial(overheated_campaign, 1)
    assert overheated_campaign.best(CONTEXT).limits[0].reading.high < 27


def test_recovery_does_not_select_warmer_fallback(create_campaign):
    campaign = create_campaign()
    coldest_setpoints = {"supply_c": 14, "fan": 1, "pumps": 4}
    campaign.record(coldest_setpoints | CONTEXT | {"power_kw": 130, "rack_1": 18})
    advice = campaign.suggest(CONTEXT | {"rack_1": 27.5})
    assert advice.kind == "recover"
    assert advice.setpoints["supply_c"] == 14
    assert advice.setpoints["fan"] == 1


def test_violation_in_request_triggers_recovery(create_campaign):
    advice = create_campaign().suggest(CONTEXT | {"Rack 2": 28.5}, time=NOW)
    assert advice.kind == "recover"
    assert advice.why.details["violating_sensors"] == ("rack_2",)
    assert advice.why.code == "unexplained_violation"
    assert advice.why.startswith("rack_2 read 28.5, over 27")


def test_recovery_leaves_logged_range_when_every_row_violates_limit(create_campaign):
    campaign = create_campaign(limits=[{"sensors": "rack_*", "max": 19.5}])
    for advice in campaign.suggest(CONTEXT, time=NOW), campaign.best(CONTEXT, time=NOW):
        assert advice.kind == "recover"
        assert advice.why.details["violating_sensors"] == ("rack_1",)
        assert advice.setpoints["supply_c"] < LOG["supply_c"].min()
        assert "unsafe_fallback" in list_note_codes(advice)


def test_recovery_starts_one_unit_with_unknown_off_time(create_campaign):
    unit_states = {"unit_0": 1, "unit_1": 0, "unit_2": 0}
    campaign = create_campaign(
        log=None,
        setpoints=[
            {"name": name, "low": 0, "high": 1, "fallback": 1, "step": 1} for name in unit_states
        ],
        units={"min_running": 2, "min_on_minutes": 60, "min_off_minutes": 15},
    )
    campaign.record(unit_states | CONTEXT | {"power_kw": 50, "rack_1": 31})
    advice = campaign.suggest(CONTEXT)
    assert advice.kind == "recover"
    assert sum(advice.changes.values()) == 1
    assert advice.notes[-1].code == "stopped_units"
    assert advice.notes[-1].details["units"] == ("unit_1", "unit_2")


@pytest.fixture
def unit_campaign(create_campaign):
    """A campaign of three on/off units, whose cheapest trial ran only one of them."""
    campaign = create_campaign(
        log=None,
        setpoints=[{"name": name, "low": 0, "high": 1, "fallback": 1, "step": 1} for name in "abc"],
        units={"min_running": 1, "min_on_minutes": 240, "min_off_minutes": 0},
    )
    for hour in range(21):
        states = {"a": 1, "b": hour % 3 > 0, "c": hour % 3 > 1}
        readings = {"power_kw": 50 * sum(states.values()), "rack_1": 20 + hour % 2 / 10}
        campaign.record(states | CONTEXT | readings, get_time_after(LOG, hour))
    return campaign


@pytest.mark.parametrize(("hour", "expected_change"), [(21, 0), (25, -1)])
def test_best_stops_one_unit_after_its_minimum_on_time(unit_campaign, hour, expected_change):
    advice = unit_campaign.best(CONTEXT, time=get_time_after(LOG, hour))
    assert sum(advice.changes.values()) == expected_change


def test_unit_is_started_if_too_few_run(unit_campaign):
    advice = unit_campaign.suggest(CONTEXT | {"a": 0, "b": 0, "c": 0})
    assert sum(advice.changes.values()) == 1
    assert advice.why.details["missing_inputs"][0].code == "too_few_units"


def test_probes_find_cooler_setpoints_when_fallback_is_unsafe_under_load(create_campaign):
    """At the fallback, the rack reads 25.9 C at 500 kW, and would pass 27 C at 550 kW."""
    campaign = create_campaign(log=None)
    rng = np.random.default_rng(0)

    def compute_inlet_c(setpoints, load_kw):
        return compute_true_inlet_c(setpoints, load_kw) + 4.5 + 0.03 * (load_kw - 500)

    setpoints = FALLBACK
    reason_codes = []
    for load_kw in [460, 500, 480, 500] * 4:
        inputs = setpoints | CONTEXT | {"load_kw": load_kw}
        inlet_c = compute_inlet_c(setpoints, load_kw) + rng.normal(0, 0.1)
        campaign.record(inputs | {"power_kw": 100, "rack_1": inlet_c})
        advice = campaign.suggest(CONTEXT | {"load_kw": 490})
        setpoints = advice.setpoints
        reason_codes.append(advice.why.code)

    assert "probe_for_margin" in reason_codes
    assert compute_inlet_c(setpoints, 550) < 27 < compute_inlet_c(FALLBACK, 550)


def test_no_data_gives_fallback(create_campaign):
    advice = create_campaign(log=None).suggest(CONTEXT)
    assert advice.setpoints == FALLBACK
    assert advice.why.code == "no_data"


def test_invalid_sensors_in_request_give_fallback(create_campaign):
    invalid_readings = dict.fromkeys(["rack_1", "rack_2", "rack_3"], 0)
    assert create_campaign().suggest(CONTEXT | invalid_readings).kind == "fallback"


def test_invalid_sensors_in_latest_trial_give_fallback(create_campaign):
    campaign = create_campaign()
    invalid_readings = {"power_kw": 90, "rack_1": 0, "rack_2": -40}
    campaign.record({"supply_c": 19, "fan": 0.77, "pumps": 2} | CONTEXT | invalid_readings)
    advice = campaign.suggest(CONTEXT)
    assert advice.kind == "fallback"
    assert advice.setpoints == FALLBACK
    (missing_input,) = advice.why.details["missing_inputs"]
    assert missing_input.code == "no_live_sensor"
    assert "rack_*" in advice.why


# Data quality


def test_stuck_sensor_is_reported_in_every_advice(create_campaign):
    campaign = create_campaign(LOG.assign(rack_2=np.where(LOG.index > 300, 21.6, LOG["rack_2"])))
    for hour in 1, 2:
        trial_time = get_time_after(LOG, hour)
        advice = campaign.suggest(CONTEXT, time=trial_time)
        assert format_unmonitored_note(["rack_2"]) in advice.notes
        readings = simulate_readings(advice.setpoints | CONTEXT, np.random.default_rng(hour))
        campaign.record(advice.setpoints | CONTEXT | readings | {"rack_2": 21.6}, trial_time)


@pytest.mark.parametrize("power_kw", [None, 0])
def test_trial_without_power_informs_only_limits(create_campaign, power_kw):
    campaign = create_campaign()
    trial = {"supply_c": 16, "fan": 1, "pumps": 8, "power_kw": power_kw} | CONTEXT
    campaign.record(trial | {"rack_1": 20})
    assert campaign.best(CONTEXT).setpoints["pumps"] < 6
    campaign.record(trial | {"rack_1": 29})
    assert campaign.suggest(CONTEXT).kind == "recover"


@pytest.mark.parametrize("row_count", [1, 200, 800, 801])
def test_log_with_constant_setpoints_gives_finite_advice_and_no_saving(create_campaign, row_count):
    log = generate_log(row_count, **FALLBACK, wet_bulb_c=12)
    advice = create_campaign(log).suggest(CONTEXT, time=get_time_after(log))
    assert "nan" not in str(serialize_advice(advice)).lower()
    assert advice.why.code != "expected_saving"
    if row_count > 1:
        assert advice.notes[0].code == "constant_setpoints"
        assert advice.notes[0].details["setpoints"] == ("supply_c", "fan", "pumps")


def test_effect_confounded_with_season_is_not_attributed_to_setpoint(create_campaign):
    is_winter = np.arange(1200) >= 600
    jitter_c = np.random.default_rng(1).choice([-0.3, 0, 0.3], 1200)
    supply_c = np.where(is_winter, 16, 19) + jitter_c
    log = generate_log(1200, "4h", supply_c=supply_c, fan=0.9, pumps=np.where(is_winter, 3, 4))
    log["power_kw"] *= np.where(is_winter, 0.7, 1)  # colder air appears cheaper, but is not
    status = create_campaign(log).status()
    setpoints_by_code = {note.code: note.details.get("setpoints") for note in status.cannot_tell}
    assert setpoints_by_code["collinear_setpoints"] == ("supply_c", "pumps")
    assert setpoints_by_code["confounded_setpoints"] == ("supply_c", "pumps")
    supply_effect = status.effects[0]
    assert supply_effect.doubts == ["together", "season"]
    assert supply_effect.power_share.low < -0.03 < supply_effect.power_share.high + 0.01


def test_out_of_range_context_halves_moves_and_is_reported(create_campaign):
    advice = create_campaign().suggest(CONTEXT | {"wet_bulb_c": 24}, FALLBACK, time=NOW)
    assert advice.notes[0].code == "context_out_of_range"
    assert advice.notes[0].details == {"name": "wet_bulb_c", "value": 24, "low": 5, "high": 19.9}
    assert 0 < abs(advice.changes["fan"]) <= MOVE_LIMITS["fan"] / 2


# Invalid requests


def test_record_rejects_unknown_name(create_campaign):
    with pytest.raises(InputError, match="no point 'inlet_3'"):
        create_campaign(log=None).record(SAFE_TRIAL | {"inlet_3": 35})


def test_record_rejects_far_future_time(create_campaign):
    with pytest.raises(InputError, match="2205-03-01T00:00:00Z"):
        create_campaign(log=None).record(SAFE_TRIAL, "2205-03-01")


def test_ingest_rejects_far_future_time(create_campaign):
    with pytest.raises(InputError, match="future"):
        create_campaign().ingest(LOG[:1].assign(time="2205-03-01 00:00"))


def test_future_trial_cannot_hide_later_violation(create_campaign):
    campaign = create_campaign()
    future_s = time.time() + 3 * 86_400
    violating_trial = SAFE_TRIAL | {"rack_1": 30}
    campaign.record(SAFE_TRIAL, future_s)
    with pytest.raises(InputError, match="future"):
        campaign.record(violating_trial, time.time())
    campaign.forget(future_s)
    campaign.record(violating_trial, time.time())
    assert campaign.suggest(CONTEXT).kind == "recover"
    with pytest.raises(InputError, match="no trial is recorded"):
        campaign.forget(future_s)


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        pytest.param({"load_kw": 500}, "wet_bulb_c", id="missing_context"),
        pytest.param(
            CONTEXT | {"suply_c": 17}, "did you mean 'supply_c'", id="misspelled_setpoint"
        ),
        pytest.param(CONTEXT | {"rak_1": 30}, r"did you mean 'rack_\*'", id="misspelled_sensor"),
        pytest.param(CONTEXT | {"inlet_3": 35}, "no point 'inlet_3'.*rack_", id="unknown_sensor"),
        pytest.param(CONTEXT | {"fan": "0,9"}, "fan.*'0,9'", id="decimal_comma"),
        pytest.param(CONTEXT | {"fan": float("inf")}, "fan.*inf", id="infinite_value"),
    ],
)
def test_suggest_rejects_invalid_value(create_campaign, values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        create_campaign(log=None).suggest(values)
