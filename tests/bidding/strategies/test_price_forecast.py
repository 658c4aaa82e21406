import numpy as np
import pytest
from support.diagnostics import get_codes
from support.factories import make_site

from flexhall import Prices
from flexhall.bidding.strategies.price_forecast import compute_mean_prices, forecast_block_prices
from flexhall.bidding.timeseries.prices import PriceSeries

HOUR_S = 3600


def make_series(usd_by_hour):
    starts_s = HOUR_S * np.array(list(usd_by_hour), dtype=float)
    return PriceSeries(starts_s, starts_s + HOUR_S, np.array(list(usd_by_hour.values())))


def forecast_prices(prices, block_hour, hours=1):
    start_s = HOUR_S * block_hour
    return forecast_block_prices(make_site(), prices, start_s, HOUR_S * hours, start_s)


def forecast_energy_price(usd_by_hour, block_hour, hours=1):
    prices = Prices({"energy": make_series(usd_by_hour)}, "prices.csv")
    forecast = forecast_prices(prices, block_hour, hours)
    return forecast.block_usd_per_mwh["energy"], "stale_prices" in get_codes(forecast.notes)


def test_published_price_is_used_as_it_is():
    assert forecast_energy_price({99: 20, 100: 70, 101: 30}, block_hour=100) == (70, False)


def test_forecast_averages_last_hour_and_same_hour_of_earlier_days():
    assert forecast_energy_price({52: 10, 76: 30, 98: 60}, block_hour=100) == (40, False)


def test_forecast_ignores_prices_after_gap_around_block():
    assert forecast_energy_price({98: 60, 400: 900}, block_hour=100) == (60, False)


@pytest.mark.parametrize(
    "usd_by_hour", [{0: 10, 1: 50}, {500: 10, 501: 50}], ids=["past", "future"]
)
def test_series_without_recent_price_gives_its_mean_and_a_note(usd_by_hour):
    assert forecast_energy_price(usd_by_hour, block_hour=100) == (30, True)


def test_unpublished_part_of_a_block_is_forecast():
    second_hour_forecast = (60 + 20) / 2

    price, _ = forecast_energy_price({77: 20, 100: 60}, block_hour=100, hours=2)

    assert price == (60 + second_hour_forecast) / 2


# Only hours 24 and 49 have both prices.
OVERLAPPING_PRICES = Prices(
    {
        "energy": make_series({0: 900, 24: 10, 25: 900, 49: 30}),
        "reserve": make_series({24: 40, 48: 900, 49: 60, 72: 900}),
    },
    "two files",
)


def test_means_cover_only_the_time_that_has_every_price():
    means = compute_mean_prices(make_site(), OVERLAPPING_PRICES)

    assert means.block_usd_per_mwh == {"energy": 20, "reserve": 50}
    assert means.notes[0].details["dates"] == "1970-01-02 to 1970-01-03"
    assert means.notes[0].details["hours"] == 2


def test_means_of_stale_series_cover_their_common_period():
    forecast = forecast_prices(OVERLAPPING_PRICES, block_hour=1000)

    assert forecast.block_usd_per_mwh == {"energy": 20, "reserve": 50}
