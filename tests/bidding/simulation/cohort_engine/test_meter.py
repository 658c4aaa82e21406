"""Metered power of a simulated site with overhead and cooling."""

import math

import pandas as pd
import pytest
from support.deliveries import PERIOD_S, SQUARE_WAVE
from support.factories import make_downsampled_signal, make_site

import flexhall
from flexhall import Bid, Signal


def test_cooling_power_is_first_order_lag_of_cluster_power(tmp_path):
    site = make_site(standby_power_w=400, meter={"overhead_kw": 5, "pue": 1.5, "lag_s": 120})
    bid = Bid(power_kw=26, reserve_kw=2)

    flexhall.simulate(site, bid, Signal(SQUARE_WAVE, PERIOD_S), warmup_hours=0, trace=tmp_path)

    power = pd.read_csv(tmp_path / "power.csv")
    types = pd.read_csv(tmp_path / "types.csv")
    idle_kw = 50 * 0.1
    jobs_kw = types["running_jobs"] * (types["cap_w"] - 100) / 1e3
    cluster_kw = idle_kw + jobs_kw + power["standby_kw"]
    lagged_kw = cluster_kw.ewm(alpha=1 - math.exp(-PERIOD_S / 120), adjust=False).mean()
    assert power["power_kw"].to_numpy() == pytest.approx(5 + cluster_kw + 0.5 * lagged_kw)
    assert (power["power_kw"] - power["target_kw"]).abs().median() < 0.1 * bid.reserve_kw


def test_meter_without_lag_is_affine_in_cluster_power():
    signal = make_downsampled_signal(48)
    metered_site = make_site(meter={"overhead_kw": 5, "pue": 2, "lag_s": 0})

    unmetered = flexhall.simulate(make_site(), Bid(14, 2), signal)
    metered = flexhall.simulate(metered_site, Bid(5 + 2 * 14, 2 * 2), signal)

    assert metered.mean_power_kw == pytest.approx(5 + 2 * unmetered.mean_power_kw)
    assert metered.baseline_usd_per_hour == pytest.approx(0.5 + 2 * unmetered.baseline_usd_per_hour)
    assert metered.late_share == pytest.approx(unmetered.late_share)
