import pytest
from support.deliveries import PERIOD_S, SQUARE_WAVE, make_contract, make_delivery


def test_energy_is_billed_at_metered_power():
    contract = make_contract(program="pjm", energy_usd_per_mwh=30)

    bill = contract.settle_delivery(make_delivery(SQUARE_WAVE, bid_power_kw=1000))

    assert bill.energy_usd == pytest.approx(30)


def test_aggregator_share_is_deducted_from_revenue():
    contract = make_contract(
        program="pjm", aggregator_share=0.25, reserve_usd_per_mwh=40, performance_usd_per_mwh=2
    )

    bill = contract.settle_delivery(make_delivery(SQUARE_WAVE, reserve_kw=200))

    assert bill.reserve_usd == pytest.approx(0.75 * 0.2 * (40 + 2))


def test_marginal_prices_of_flat_program_equal_its_rates():
    contract = make_contract(energy_usd_per_mwh=100, reserve_usd_per_mwh=30, error_usd_per_mwh=7)

    assert contract.compute_marginal_prices(SQUARE_WAVE, PERIOD_S) == pytest.approx((100, 30, 7))


def test_marginal_prices_of_pjm_include_demand_charge_and_score_loss():
    contract = make_contract(program="pjm", reserve_usd_per_mwh=30, demand_usd_per_kw_month=7.3)
    demand_usd_per_mwh = 10

    prices = contract.compute_marginal_prices(SQUARE_WAVE, PERIOD_S)

    assert prices.power == pytest.approx(100 + demand_usd_per_mwh)
    assert prices.reserve == pytest.approx(30 - demand_usd_per_mwh)
    assert prices.error == pytest.approx(30 / 0.75)
