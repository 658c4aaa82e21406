from dataclasses import replace

import numpy as np
import pytest
from support.deliveries import SQUARE_WAVE, make_contract, make_delivery
from support.factories import make_site

import flexhall
from flexhall import InputError

RESERVE_MW = 0.2
HALF_HOUR_TICKS = 900
NO_RESPONSE = np.zeros_like(SQUARE_WAVE)
SLOW_RAMP = np.linspace(-1, 1, len(SQUARE_WAVE))

# The score is 1 in the first half hour, and 0.2, which is not paid, in the second.
DEGRADING_RESPONSE = SQUARE_WAVE * np.repeat([1, -0.2], HALF_HOUR_TICKS)


@pytest.mark.parametrize(
    ("program", "signal", "response", "expected_usd_per_mwh"),
    [
        pytest.param("pjm", SQUARE_WAVE, SQUARE_WAVE, 40 + 2, id="pjm_exact"),
        pytest.param("pjm", SQUARE_WAVE, NO_RESPONSE, (40 + 2) / 3, id="pjm_no_response"),
        pytest.param("pjm-2024", SQUARE_WAVE, SQUARE_WAVE, 40 + 5.4 * 2, id="pjm_2024_reg_d"),
        pytest.param("pjm-2024", SLOW_RAMP, SLOW_RAMP, 40 + 2, id="pjm_2024_reg_a"),
    ],
)
def test_pjm_credit_matches_hand_calculation(program, signal, response, expected_usd_per_mwh):
    contract = make_contract(program=program, reserve_usd_per_mwh=40, performance_usd_per_mwh=2)

    bill = contract.settle_delivery(make_delivery(response, signal))

    assert bill.reserve_usd == pytest.approx(RESERVE_MW * expected_usd_per_mwh)


def test_pjm_pays_each_window_at_its_score_and_price():
    contract = make_contract(program="pjm")
    rates = contract.rates._replace(reserve=np.repeat([60.0, 500.0], HALF_HOUR_TICKS))

    bill = contract.settle_delivery(make_delivery(DEGRADING_RESPONSE), rates)

    assert bill.reserve_usd == pytest.approx(RESERVE_MW * 60 / 2)
    assert bill.score_hours == pytest.approx(0.6, abs=0.015)


def test_pjm_pays_mean_score_within_one_window():
    contract = make_contract(program="pjm", reserve_usd_per_mwh=100, rules={"window_minutes": 60})

    bill = contract.settle_delivery(make_delivery(DEGRADING_RESPONSE))

    assert bill.reserve_usd == pytest.approx(RESERVE_MW * 100 * 0.6, rel=0.01)


@pytest.mark.parametrize(
    ("cap_kw", "half_hour_powers_kw", "expected_usd", "expected_breach"),
    [
        pytest.param(800, [800, 700], 125, False, id="within_cap"),
        pytest.param(800, [900, 700], 75, True, id="first_half_over_cap"),
        pytest.param(2000, [800, 700], 0, False, id="cap_above_baseline"),
    ],
)
def test_emergency_pays_curtailment_while_within_cap(
    cap_kw, half_hour_powers_kw, expected_usd, expected_breach
):
    contract = make_contract(program="emergency", reserve_usd_per_mwh=500, rules={"usual_kw": 1000})
    power_kw = np.repeat(half_hour_powers_kw, HALF_HOUR_TICKS)
    delivery = make_delivery(NO_RESPONSE, signal=NO_RESPONSE, bid_power_kw=cap_kw, reserve_kw=0)

    bill = contract.settle_delivery(
        replace(delivery, power_kw=power_kw, mean_power_kw=power_kw.mean())
    )

    assert bill.reserve_usd == expected_usd
    assert bill.breach_count == expected_breach


def test_unknown_program_suggests_closest_name():
    with pytest.raises(InputError, match="did you mean 'pjm'"):
        flexhall.bid(make_site(market={"program": "PJM"}))
