import numpy as np
import pytest

from flexhall import Signal
from flexhall.bidding.surrogate.signal_statistics import WINDOWS_S, compute_signal_statistics


def test_compute_signal_statistics_matches_theory_for_sine_wave():
    period_s = 2
    cycle_s = 1200
    times_s = np.arange(0, 86_400, period_s)
    signal = Signal(np.sin(2 * np.pi * times_s / cycle_s), period_s)

    statistics = compute_signal_statistics(signal, response_delay_s=period_s)

    assert statistics.std == pytest.approx(0.5**0.5, abs=0.01)
    # A moving average scales the amplitude by sinc(window / cycle).
    expected_std = np.sinc(WINDOWS_S[:3] / cycle_s) / 2**0.5
    assert statistics.window_mean_std[:3] == pytest.approx(expected_std, abs=0.005)
    # The total variation over one cycle is 4.
    lags_s = np.array([period_s, 20, 60])
    assert statistics.mean_abs_changes == pytest.approx(4 * lags_s / cycle_s, rel=0.01)
