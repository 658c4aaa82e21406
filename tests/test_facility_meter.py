"""`at_meter` on a cooling log whose power is a known linear function."""

import numpy as np
import pandas as pd
import pytest
from support.factories import make_site

import flexhall
from flexhall import InputError

CLUSTER_KW = 155  # mean power of the test site's 500 servers


def compute_cooling_kw(it_kw, wet_bulb_c):
    return 20 + 0.3 * it_kw + 2 * wet_bulb_c


def make_metered_site(database_path, **meter):
    tables = make_site(servers=500).model_dump(exclude_unset=True)
    tables["meter"] = {"it_load": "it_kw", **meter}
    tables["cooling"] = {
        "power": "cooling_kw",
        "context": ["it_kw", "wet_bulb_c"],
        "database": str(database_path),
    }
    return flexhall.Site(**tables)


@pytest.fixture(scope="module")
def cooling_log():
    rng = np.random.default_rng(0)
    row_count = 1500
    it_kw = rng.uniform(100, 300, row_count)
    wet_bulb_c = rng.uniform(5, 20, row_count)
    return pd.DataFrame(
        {
            "time": pd.date_range("2025-01-01", periods=row_count, freq="h"),
            "it_kw": it_kw,
            "wet_bulb_c": wet_bulb_c,
            "cooling_kw": compute_cooling_kw(it_kw, wet_bulb_c) + rng.normal(0, 0.5, row_count),
        }
    )


@pytest.fixture(scope="module")
def database_path(cooling_log, tmp_path_factory):
    path = tmp_path_factory.mktemp("meter") / "cooling.db"
    with flexhall.Campaign(make_metered_site(path)) as campaign:
        campaign.ingest(cooling_log)
    return path


def test_linearized_meter_matches_cooling_power_for_specified_context(database_path):
    site = make_metered_site(database_path, other_it_kw=30)

    meter = flexhall.at_meter(site, {"wet_bulb_c": 10}).meter

    it_kw = CLUSTER_KW + 30
    expected_kw = it_kw + compute_cooling_kw(it_kw, wet_bulb_c=10)
    assert meter.pue == pytest.approx(1.3, abs=0.03)
    assert meter.compute_steady_kw(CLUSTER_KW) == pytest.approx(expected_kw, abs=2)


def test_linearized_meter_defaults_to_latest_context(database_path, cooling_log):
    meter = flexhall.at_meter(make_metered_site(database_path)).meter

    expected_kw = CLUSTER_KW + compute_cooling_kw(CLUSTER_KW, cooling_log["wet_bulb_c"].iloc[-1])
    assert meter.compute_steady_kw(CLUSTER_KW) == pytest.approx(expected_kw, abs=2)


def test_linearization_rejects_it_load_outside_logged_range(database_path):
    with pytest.raises(InputError, match=r"other_it_kw or .*log_unit"):
        flexhall.at_meter(make_metered_site(database_path, log_unit="W"))


def test_bid_requires_at_meter_if_it_load_is_set(database_path):
    with pytest.raises(InputError, match="at_meter"):
        flexhall.bid(make_metered_site(database_path))
