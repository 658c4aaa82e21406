import time

import pytest
from support.fake_adapters import make_batch

from flexhall.control.live_inputs import LatestMeasurement


@pytest.fixture
def signal():
    return LatestMeasurement(name="signal", scale=0.01, max_magnitude=1, stale_s=20, timezone="UTC")


@pytest.mark.parametrize(("raw_value", "expected"), [("50", 0.5), (-100.05, -1)])
def test_measurement_is_scaled_and_clipped(signal, raw_value, expected):
    signal.update_measurement(make_batch("signal", raw_value))
    assert signal.value == expected


@pytest.mark.parametrize("raw_value", [101, "nan", "high", None])
def test_invalid_measurement_keeps_the_previous_value(signal, raw_value):
    signal.update_measurement(make_batch("signal", 50))
    signal.update_measurement(make_batch("signal", raw_value))
    assert signal.value == 0.5
    assert signal.last_error.code == "invalid_measurement"


def test_retained_measurement_without_a_timestamp_is_ignored(signal):
    signal.update_measurement(make_batch("signal", 50, is_retained=True))
    assert signal.value is None


def test_measurement_with_a_stale_timestamp_is_ignored(signal):
    signal.update_measurement(make_batch("signal", 50, timestamp=time.time() - 60))
    assert signal.value is None
