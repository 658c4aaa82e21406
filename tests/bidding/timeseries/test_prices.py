import numpy as np

from flexhall.bidding.timeseries.prices import PriceSeries


def test_forecast_mean_uses_only_ended_intervals():
    starts_s = 3600.0 * np.arange(72)
    series = PriceSeries(starts_s, starts_s + 3600, usd_per_mwh=np.arange(72.0))
    history = series.select_ended_by(3600 * 50.5)
    last_hour_price = 49
    same_hour_mean = (27 + 3) / 2
    assert history.forecast_mean(3600 * 51, 3600 * 52) == (last_hour_price + same_hour_mean) / 2
