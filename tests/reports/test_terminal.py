import pytest

from flexhall.reports.terminal import (
    format_duration,
    format_hours,
    format_percent_with_interval,
    format_summary,
)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(-0.01, "0.0 s"), (119, "119 s"), (120, "2.0 min"), (-600, "-10 min"), (7200, "2.0 h")],
)
def test_format_duration_selects_unit_and_precision(seconds, expected):
    assert format_duration(seconds) == expected


def test_format_summary_aligns_fields_after_longest_label():
    summary = format_summary("Title", {"Cost": "1", "Binding constraint": "2"})

    assert summary.splitlines()[2:] == ["  Cost               1", "  Binding constraint 2"]


def test_format_summary_replaces_control_characters():
    assert format_summary("site\x1b[2J", {}) == "site?[2J"


@pytest.mark.parametrize(
    ("hours", "expected"), [(1.08333, "1.08 h"), (27.0833, "27.1 h"), (8760.2, "8,760 h")]
)
def test_format_hours_rounds(hours, expected):
    assert format_hours(hours) == expected


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        pytest.param((-0.01, -0.019, -1e-4), "-1.0% (95% interval -1.9% to -0.0%)", id="sign"),
        pytest.param((0.4979, 0.4977, 0.4980), "49.8%", id="zero_width"),
        pytest.param((0, -1e-13, 1e-13), "0.0%", id="zero_width_at_zero"),
    ],
)
def test_format_percent_with_interval(shares, expected):
    assert format_percent_with_interval(*shares) == expected
