from types import SimpleNamespace

import pytest

from flexhall import Advice
from flexhall.reports.cooling.summary import describe_limit, format_advice_summary


def test_advice_summary_states_expiry_and_context_range():
    advice = Advice(
        "hold",
        why="Reason.",
        setpoints={},
        changes={},
        context={"load": 1500},
        context_range={"load": (1350, 1650)},
        expires="2025-03-04T17:30:00-05:00",
    )
    summary = format_advice_summary(SimpleNamespace(name="plant"), advice)
    assert "until 2025-03-04 17:30 UTC-05:00, with load from 1,350 to 1,650" in summary


@pytest.mark.parametrize(
    ("violation_share", "worst_sensor_shares", "expected_ending"),
    [
        (
            0.02,
            {"a": 1},
            "was violated in 2.0% of rows; a was the worst sensor in 100% of those rows.",
        ),
        (0, {"a": 0.7, "b": 0.3}, "a was the worst sensor in 70% of rows and b in 30%."),
        (0, {}, "The limit on rack_* was never violated."),
    ],
)
def test_describe_limit_names_worst_sensors(violation_share, worst_sensor_shares, expected_ending):
    limit = SimpleNamespace(label="rack_*", past_share=violation_share, binding=worst_sensor_shares)
    assert describe_limit(limit).endswith(expected_ending)
