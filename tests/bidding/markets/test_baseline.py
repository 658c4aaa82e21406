import pytest
from support.factories import UNCAPPED_BID, make_constant_signal, make_job_type, make_site

import flexhall
from flexhall.bidding.markets import build_contract
from flexhall.bidding.workload.job_types import build_logged_workload, build_workload


def test_baseline_peak_of_poisson_workload_matches_simulated_month():
    long_type = make_job_type(name="long", min_runtime_s=2000, max_runtime_s=3000)
    site = make_site(make_job_type(), long_type, servers=400)
    signal = make_constant_signal(period_s=10)
    window_ticks = 90  # 15 minutes
    peaks_kw = []

    def record_peak(result):
        power_kw = result.delivery.power_kw
        whole_windows_kw = power_kw[: len(power_kw) // window_ticks * window_ticks]
        peaks_kw.append(whole_windows_kw.reshape(-1, window_ticks).mean(axis=1).max())

    outcome = flexhall.simulate(site, UNCAPPED_BID, signal, hours=730, on_step=record_peak)

    estimated_peak_kw = build_contract(site, build_workload(site)).baseline_peak_kw
    mean_kw = outcome.mean_power_kw
    assert estimated_peak_kw - mean_kw == pytest.approx(max(peaks_kw) - mean_kw, rel=0.25)


def test_baseline_peak_of_logged_workload_is_full_cluster_power():
    site = make_site(make_job_type(max_power_w=400), servers=50)

    contract = build_contract(site, build_logged_workload(site))

    assert contract.baseline_peak_kw == pytest.approx(50 * 0.4)
