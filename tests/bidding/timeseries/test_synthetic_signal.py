import numpy as np
import pytest
from support.factories import UNCAPPED_BID, make_site

from flexhall import read_signal, simulate, synthetic_signal

SAMPLES_PER_HOUR = 1800
# The documented statistics of one week of RegD, each with its tolerance.
REGD_STATISTICS = {
    "standard_deviation": (0.63, 0.02),
    "saturated_share": (0.19, 0.03),
    "mileage_per_hour": (25, 1.5),
    "autocorrelation_60_s": (0.79, 0.03),
    "autocorrelation_240_s": (0.32, 0.05),
    "autocorrelation_600_s": (0, 0.05),
    "hourly_mean_standard_deviation": (0.16, 0.03),
}


def compute_statistics(values):
    statistics = {
        "standard_deviation": values.std(),
        "saturated_share": np.mean(np.abs(values) > 0.999),
        "mileage_per_hour": np.abs(np.diff(values)).mean() * SAMPLES_PER_HOUR,
        "hourly_mean_standard_deviation": values.reshape(-1, SAMPLES_PER_HOUR).mean(axis=1).std(),
    }
    for lag_s in (60, 240, 600):
        lag = lag_s // 2
        statistics[f"autocorrelation_{lag_s}_s"] = np.corrcoef(values[:-lag], values[lag:])[0, 1]
    return statistics


def test_synthetic_signal_has_documented_statistics():
    statistics = compute_statistics(synthetic_signal(24 * 28, seed=4).values)
    for name, (expected, tolerance) in REGD_STATISTICS.items():
        assert statistics[name] == pytest.approx(expected, abs=tolerance), name


def test_synthetic_signal_matches_recorded_regd(real_data_directory):
    regd = read_signal(real_data_directory / "signals/pjm_regd_2020-07.csv")
    assert regd.hours == 168
    assert regd.period_s == 2
    expected = compute_statistics(regd.values)
    statistics = compute_statistics(synthetic_signal(24 * 28).values)
    for name, (_, tolerance) in REGD_STATISTICS.items():
        assert statistics[name] == pytest.approx(expected[name], abs=tolerance), name


def test_simulate_without_signal_notes_synthetic_signal():
    assert simulate(make_site(), UNCAPPED_BID, hours=2).notes[0].code == "synthetic_signal"
