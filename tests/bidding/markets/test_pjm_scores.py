"""PJM's scores on a square wave, against values computed by hand.

`mean_error` is the mean absolute difference between the response and the signal, and
`mean_magnitude` is the signal's mean absolute value, 0.5. Both are shares of the reserve.

    pjm:       score = 1 - mean_error / (0.5 * mean_magnitude + 0.5) = 1 - mean_error / 0.75
    pjm-2024:  score = (correlation_score + delay_score + precision_score) / 3,
               where precision_score = 1 - mean_error / mean_magnitude
"""

import numpy as np
import pytest
from support.deliveries import PERIOD_S, SQUARE_WAVE, make_contract, make_delivery


def delay_square_wave(delay_s):
    return np.roll(SQUARE_WAVE, delay_s // PERIOD_S)


RESPONSES = {
    "exact": SQUARE_WAVE,
    "delayed_2_s": delay_square_wave(2),
    "delayed_10_s": delay_square_wave(10),
    # The allowed latency is 10 s. The remaining 30 s give an error of 1 for 60 s of every 300 s.
    "delayed_40_s": delay_square_wave(40),
    "half_amplitude": SQUARE_WAVE / 2,
    "none": np.zeros_like(SQUARE_WAVE),
    "inverted": -SQUARE_WAVE,
}


def compute_score(program, response_name):
    bill = make_contract(program=program).settle_delivery(make_delivery(RESPONSES[response_name]))
    return bill.score_hours  # the delivery lasts one hour


@pytest.mark.parametrize(
    ("response_name", "expected_score"),
    [
        ("exact", 1),
        ("delayed_2_s", 1),
        ("delayed_10_s", 1),
        ("delayed_40_s", 1 - 0.2 / 0.75),
        ("half_amplitude", 1 - 0.25 / 0.75),
        ("none", 1 / 3),
        ("inverted", 0),
    ],
)
def test_precision_score_matches_hand_calculation(response_name, expected_score):
    assert compute_score("pjm", response_name) == pytest.approx(expected_score, abs=0.003)


@pytest.mark.parametrize(
    ("response_name", "expected_score"),
    [
        ("exact", 1),
        ("delayed_2_s", 1),
        ("delayed_10_s", 1),
        ("delayed_40_s", (1 + 270 / 300 + (1 - 0.2 / 0.5)) / 3),
        ("half_amplitude", (1 + 1 + 0.5) / 3),
        ("none", (0 + 1 + 0) / 3),
        # It correlates at a shift of half a period, which the last of the 12 windows cannot reach.
        ("inverted", (11 / 12 + 160 / 300 + 0) / 3),
    ],
)
def test_composite_score_matches_hand_calculation(response_name, expected_score):
    assert compute_score("pjm-2024", response_name) == pytest.approx(expected_score, abs=0.003)
