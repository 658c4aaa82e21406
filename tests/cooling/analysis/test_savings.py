from dataclasses import dataclass

import numpy as np
import pytest
from support.synthetic_plant import make_site

import flexhall
from flexhall.cooling.analysis.savings import compute_savings
from flexhall.cooling.data.readings import ReadingTable
from flexhall.reports.cooling.summary import describe_baseline, format_savings_summary

SITE = make_site("unused")
EMPTY_TABLE = ReadingTable(np.zeros(0), {})
DAILY_NOISE_SHARE = 0.03
HOURLY_NOISE_SHARE = 0.02
BASELINE_HOURS = 40 * 24
LATER = np.s_[BASELINE_HOURS:]


@dataclass
class Experiment:
    """An hourly log with a known saving. A test may edit `columns` before measuring it."""

    since_s: float
    times_s: np.ndarray
    is_advised: np.ndarray
    columns: dict[str, np.ndarray]
    trials: ReadingTable = EMPTY_TABLE
    advised_changes: ReadingTable = EMPTY_TABLE

    def select_log_rows(self, selector):
        return ReadingTable(self.times_s, self.columns).select_rows(selector)

    def measure_savings(self, site=SITE, alternating=False):
        log = ReadingTable(self.times_s, self.columns)
        return compute_savings(
            site, log, self.trials, self.advised_changes, self.since_s, alternating=alternating
        )


def simulate_experiment(
    true_share=0.1, *, seed=0, baseline_days=40, later_days=10, block_hours=None, drift_share=0
):
    """Simulate a plant whose advised hours have warmer air, and higher load and wet bulb.

    With `block_hours`, blocks of that length alternate between advice and the operator's setpoints.
    """
    rng = np.random.default_rng(seed)
    day_count = baseline_days + later_days
    hours = np.arange(24 * day_count)
    is_advised = hours >= 24 * baseline_days
    if block_hours:
        is_advised &= hours // block_hours % 2 == 0
    load_kw = rng.uniform(400, 600, len(hours)).clip(min=480 * is_advised)
    wet_bulb_c = rng.uniform(5, 20, len(hours)).clip(min=12 * is_advised)
    noise = rng.normal(0, DAILY_NOISE_SHARE, day_count).repeat(24)
    noise += rng.normal(0, HOURLY_NOISE_SHARE, len(hours))
    noise += drift_share * np.sin(hours / 24 / 10 + seed)
    columns = {
        "load_kw": load_kw,
        "wet_bulb_c": wet_bulb_c,
        "power_kw": (0.2 * load_kw + 2 * wet_bulb_c) * (1 + noise) * (1 - true_share * is_advised),
        "supply_c": 17.0 + 2 * is_advised,
        "rack_1": rng.normal(22 + 2 * is_advised, 0.1),
    }
    return Experiment(86_400 * baseline_days, 3600.0 * hours, is_advised, columns)


def assert_not_established(savings, verdict_code):
    assert (savings.established, savings.verdict.code) == (False, verdict_code)


def test_saving_estimate_is_unbiased_with_nominal_coverage():
    estimates = [
        simulate_experiment(seed=seed).measure_savings().saving_share for seed in range(100)
    ]
    assert 0.9 <= np.mean([estimate.low < 0.1 < estimate.high for estimate in estimates]) < 1
    assert np.mean([estimate.expected for estimate in estimates]) == pytest.approx(0.1, abs=0.003)


def test_slow_drift_rarely_establishes_false_saving():
    experiments = [
        simulate_experiment(0, seed=seed, baseline_days=120, later_days=20, drift_share=0.05)
        for seed in range(30)
    ]
    assert sum(experiment.measure_savings().established for experiment in experiments) <= 2


def test_baseline_cv_rmse_matches_simulated_noise():
    baseline = simulate_experiment().measure_savings().baseline
    expected = np.hypot(DAILY_NOISE_SHARE, HOURLY_NOISE_SHARE)
    assert baseline.cv_rmse_share == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(("baseline_days", "expected"), [(13, False), (300, False), (365, True)])
def test_guideline_14_requires_full_year_but_saving_does_not(baseline_days, expected):
    savings = simulate_experiment(baseline_days=baseline_days).measure_savings()

    assert (savings.established, savings.verdict.code) == (True, "significant_saving")
    assert savings.baseline.meets_guideline_14 == expected
    assert ("Guideline 14" in describe_baseline(savings.baseline, "power_kw")) == expected


@pytest.mark.parametrize(
    ("verdict_code", "options"),
    [
        ("not_significant", {"true_share": 0.003}),
        ("too_few_advised_days", {"later_days": 1}),
        ("no_baseline", {"baseline_days": 3}),
        ("significant_increase", {"true_share": -0.1}),
    ],
)
def test_saving_is_not_established(verdict_code, options):
    assert_not_established(simulate_experiment(**options).measure_savings(), verdict_code)


@pytest.mark.parametrize(
    ("violating_rows", "expected_code"),
    [
        pytest.param(LATER, "limit_violated", id="every_advised_hour"),
        pytest.param(np.s_[:], "limit_violated", id="baseline_too"),
        pytest.param(np.s_[-8:], "limit_violated", id="3_percent"),
        pytest.param(np.s_[::30], "significant_saving", id="3_percent_as_in_baseline"),
        pytest.param(np.s_[-1:], "significant_saving", id="one_hour"),
    ],
)
def test_verdict_depends_on_share_of_violations(violating_rows, expected_code):
    experiment = simulate_experiment()
    experiment.columns["rack_1"][violating_rows] += 7
    assert experiment.measure_savings().verdict.code == expected_code


@pytest.mark.parametrize(("name", "value"), [("load_kw", 900), ("power_kw", np.nan)])
def test_violation_counts_in_hours_that_estimate_excludes(name, value):
    experiment = simulate_experiment()
    experiment.columns["rack_1"][-24:] += 7
    experiment.columns[name][-24:] = value
    assert_not_established(experiment.measure_savings(), "limit_violated")


def test_violation_counts_if_only_trials_report_it():
    experiment = simulate_experiment()
    experiment.trials = ReadingTable(experiment.times_s[-10:] + 60, {"rack_1": 31 + np.arange(10)})
    assert_not_established(experiment.measure_savings(), "limit_violated")


@pytest.mark.parametrize("value", [np.nan, 0, 22], ids=["missing", "sentinel", "stuck"])
def test_saving_with_failed_sensor_is_not_established(value):
    experiment = simulate_experiment()
    experiment.columns["rack_1"][LATER] = value
    assert_not_established(experiment.measure_savings(), "limits_unmonitored")


def test_saving_is_not_established_if_failed_sensor_may_hide_violation():
    experiment = simulate_experiment()
    experiment.columns["rack_2"] = experiment.columns["rack_1"] + 4
    experiment.columns["rack_2"][LATER] = np.nan
    assert_not_established(experiment.measure_savings(), "limits_unmonitored")


@pytest.mark.parametrize("alternating", [False, True])
@pytest.mark.parametrize(
    "generate_setpoints",
    [
        pytest.param(lambda rng, hours: np.full(len(hours), 17.0), id="constant"),
        pytest.param(lambda rng, hours: np.full(len(hours), np.nan), id="not_logged"),
        pytest.param(lambda rng, hours: rng.normal(17, 0.03, len(hours)), id="jitter"),
        pytest.param(lambda rng, hours: 17 + 0.02 * (hours >= BASELINE_HOURS), id="offset"),
        pytest.param(lambda rng, hours: 17.0 + 7 * (hours == hours[-5]), id="one_hour"),
        pytest.param(lambda rng, hours: rng.uniform(15, 21, len(hours)), id="hourly_variation"),
        pytest.param(lambda rng, hours: rng.choice([17.0, 19], 50)[hours // 24], id="daily"),
        pytest.param(lambda rng, hours: 17.0 + 2 * (hours // 240 % 2 == 0), id="ten_day_cycle"),
    ],
)
def test_fall_in_power_without_setpoint_change_is_not_established(generate_setpoints, alternating):
    experiment = simulate_experiment()
    hours = np.arange(len(experiment.times_s))
    experiment.columns["supply_c"] = generate_setpoints(np.random.default_rng(0), hours)

    savings = experiment.measure_savings(alternating=alternating)

    assert not savings.established
    assert alternating or savings.verdict.code == "no_setpoint_moved"


@pytest.mark.parametrize("alternating", [False, True])
def test_fall_in_power_at_unchanged_setpoints_too_is_not_established(alternating):
    experiment = simulate_experiment()
    experiment.columns["supply_c"][: -5 * 24] = 17
    savings = experiment.measure_savings(alternating=alternating)
    assert_not_established(savings, "unrelated_to_setpoints")


def test_site_without_setpoints_has_no_saving():
    savings = simulate_experiment().measure_savings(make_site("unused", setpoints=[]))
    assert_not_established(savings, "no_setpoint_moved")


def test_move_within_operators_range_is_established():
    experiment = simulate_experiment()
    usual_values = np.random.default_rng(0).uniform(16, 19, BASELINE_HOURS // 8).repeat(8)
    experiment.columns["supply_c"][:BASELINE_HOURS] = usual_values
    assert experiment.measure_savings().established


@pytest.mark.parametrize(("advised_c", "expected"), [(19, True), (20, False)])
def test_adopted_advice_proves_move_from_unlogged_setpoints(advised_c, expected):
    experiment = simulate_experiment()
    experiment.columns["supply_c"][:BASELINE_HOURS] = np.nan
    advice_columns = {"supply_c": np.array([advised_c])}
    experiment.advised_changes = ReadingTable(np.array([experiment.since_s]), advice_columns)
    assert experiment.measure_savings().established == expected


@pytest.mark.parametrize(
    ("block_hours", "baseline_days", "operator_std_k"),
    [
        pytest.param(24, 20, 0, id="days"),
        pytest.param(24, 20, 0.25, id="operator_varies"),
        pytest.param(24, 0, 0, id="no_earlier_log"),
        pytest.param(18, 20, 0, id="part_days"),
        pytest.param(168, 20, 0, id="weeks"),
    ],
)
def test_alternating_with_daily_trials_recovers_true_saving(
    block_hours, baseline_days, operator_std_k
):
    experiment = simulate_experiment(
        0.115, baseline_days=baseline_days, later_days=56, block_hours=block_hours
    )
    variation_k = np.random.default_rng(0).normal(0, operator_std_k, len(experiment.times_s))
    experiment.columns["supply_c"] += variation_k * ~experiment.is_advised
    experiment.trials = experiment.select_log_rows(np.s_[24 * baseline_days :: 24])

    savings = experiment.measure_savings(alternating=True)

    assert savings.established
    assert savings.saving_share.expected == pytest.approx(0.115, abs=0.015)
    assert savings.advised_hours == pytest.approx(experiment.is_advised.sum(), abs=3)


def test_advice_to_return_to_operators_setpoints_does_not_make_day_advised():
    experiment = simulate_experiment(later_days=30, block_hours=24)
    experiment.advised_changes = experiment.select_log_rows(np.s_[BASELINE_HOURS::24])
    assert experiment.measure_savings(alternating=True).advised_hours == 15 * 24


def test_alternating_without_logged_setpoints_uses_days_with_trials():
    experiment = simulate_experiment(later_days=30, block_hours=24)
    experiment.trials = experiment.select_log_rows(np.s_[BASELINE_HOURS::48])
    del experiment.columns["supply_c"]
    assert experiment.measure_savings(alternating=True).advised_hours == 15 * 24


def test_summary_and_report_do_not_call_unestablished_difference_a_saving(tmp_path):
    experiment = simulate_experiment()
    experiment.columns["rack_1"][LATER] += 7
    savings = experiment.measure_savings()
    flexhall.savings_report(tmp_path / "savings.html", SITE, savings)

    for text in (format_savings_summary(SITE, savings), (tmp_path / "savings.html").read_text()):
        assert "Saving" not in text
        assert "no saving can be claimed" in " ".join(text.split())
