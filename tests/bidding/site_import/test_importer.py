"""`import_site` on job logs, and bids for the imported sites."""

import os
import threading
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from support.job_logs import format_sacct, generate_jobs

import flexhall
from flexhall import InputError, import_site

JOBS = generate_jobs()
SACCT_TABLE = format_sacct(JOBS)
NODE_SECONDS = (JOBS["nodes"] * JOBS["run_s"]).groupby(JOBS["partition"]).sum()


@pytest.fixture
def site_path(tmp_path):
    return tmp_path / "site.toml"


@pytest.fixture(scope="module")
def import_result(tmp_path_factory):
    return import_site(SACCT_TABLE, out=tmp_path_factory.mktemp("import") / "site.toml")


@pytest.fixture(scope="module")
def busy_state(import_result):
    return make_gpu_state(import_result.site, run_s=600)


@pytest.fixture(scope="module")
def busy_state_bid(import_result, busy_state):
    return flexhall.bid(import_result.site, state=busy_state)


@pytest.fixture(scope="module")
def saturated_site(tmp_path_factory):
    jobs = pd.DataFrame(
        {"submit_s": 600 * np.arange(300), "wait_s": 5000, "run_s": 2400, "nodes": 1}
    )
    return import_site(jobs, out=tmp_path_factory.mktemp("saturated") / "site.toml").site


def make_gpu_state(site, run_s):
    row = {"job_type": site.type_names[0], "state": "running", "count": 4}
    return pd.DataFrame([row | {"age_s": run_s, "run_s": run_s}])


def test_import_site_recovers_cluster(import_result):
    cluster = import_result.site.cluster
    assert cluster.servers == 40
    assert cluster.utilization == pytest.approx(NODE_SECONDS.sum() / 40 / 864_000, rel=0.03)


def test_import_site_recovers_job_types(import_result):
    gpu, short = import_result.site.job_types
    get_fitted_values = attrgetter("nodes", "max_power_w", "grace_s", "time_limit_s")
    assert get_fitted_values(gpu) == (8, 900, 3000, 86_400)
    assert get_fitted_values(short) == (1, 400, 900, 3600)
    assert gpu.load_share == pytest.approx(NODE_SECONDS["gpu"] / NODE_SECONDS.sum(), abs=1e-4)
    # The run times are uniform from 100 to 900 s.
    assert short.min_runtime_s == pytest.approx(500, rel=0.07)
    assert short.runtime_cv == pytest.approx(0.462, rel=0.07)


def test_import_site_lists_assumed_keys(import_result):
    assert import_result.site.job_types[0].assumed == ["min_power_w", "max_runtime_s"]


def test_import_site_assumes_throughput_loss_for_saturated_queue(saturated_site):
    assert saturated_site.cluster.max_throughput_loss_share == 0.02
    assert "max_throughput_loss_share = 0.02" in saturated_site.notes[0]


@pytest.mark.parametrize(
    "outlier_fields",
    [
        pytest.param({"NCPUS": 128}, id="large_node"),
        pytest.param({"Start": "2025-03-13T00:30:05"}, id="overlaps_next_job"),
        pytest.param({"ConsumedEnergyRaw": 2**32 - 2}, id="missing_energy"),
        pytest.param({"ConsumedEnergyRaw": 10**19}, id="wrapped_energy_counter"),
    ],
)
def test_import_site_ignores_single_outlier(import_result, site_path, outlier_fields):
    log = pd.concat([SACCT_TABLE[:1].assign(**outlier_fields), SACCT_TABLE[1:]])
    site = import_site(log, out=site_path).site
    assert site.cluster.utilization == import_result.site.cluster.utilization
    assert [job_type.max_power_w for job_type in site.job_types] == [900, 400]


def test_import_site_reads_log_from_named_pipe(tmp_path, site_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    text = "Submit,Elapsed,Nodes\n2025-03-13 10:00,5400,4\n2025-03-13 11:00,900,1\n"
    threading.Thread(target=pipe_path.write_text, args=[text]).start()
    site = import_site(pipe_path, out=site_path).site
    assert flexhall.read_jobs(site.cluster.job_log)["run_s"].tolist() == [5400, 900]


def test_import_site_does_not_overwrite(import_result):
    with pytest.raises(InputError, match="already exists"):
        import_site(JOBS, out=import_result.files[0])


@pytest.mark.parametrize(
    ("options", "error_pattern"),
    [
        pytest.param({"servers": 4}, "job 14 needs 8 nodes, and the cluster has 4", id="servers"),
        pytest.param({"idle_power_w": 600}, "600 W idle and 400 W busy", id="idle_power"),
        pytest.param({"capped_power_w": 950}, "must lie between", id="capped_power"),
        pytest.param({"utilization": 0.5}, "no effect on a log without a sweep", id="utilization"),
    ],
)
def test_import_site_rejects_contradictory_option(site_path, options, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        import_site(SACCT_TABLE, out=site_path, **options)
    assert not list(site_path.parent.iterdir())


def test_import_site_on_public_files_succeeds_or_suggests_sacct(real_data_directory, tmp_path):
    inputs = [[path] for path in (real_data_directory / "jobs").iterdir()]
    experiment_path = real_data_directory / "flexdc/experiment.ini"
    inputs += [
        [path, experiment_path] for path in (real_data_directory / "flexdc").glob("workload*")
    ]
    rejected_names = set()
    for paths in inputs:
        try:
            import_site(*paths, out=tmp_path / f"{paths[0].stem}.toml")
        except InputError as error:
            assert "sacct --allusers" in str(error)
            rejected_names.add(paths[0].name)
    assert rejected_names == {
        "alibaba_2023_nodes.csv",
        "alibaba_2023_pods.csv",
        "emerald_gpu_cap_sweep.csv",
        "philly_2017.csv",
        "sacct_kabre_no_runtimes.psv",
        "sacct_xdmod_phillips_noheader.psv",
        "thetagpu_2023.csv",
    }
    # The expected value is from a plain sum over the file's lines.
    nasa_site = flexhall.load_site(tmp_path / "NASA-iPSC-1993-3.1-cln.toml")
    assert nasa_site.cluster.utilization == pytest.approx(0.466, abs=0.005)


def test_read_jobs_merges_saved_log_with_newer_export(import_result):
    job_log = flexhall.read_jobs(import_result.files[1], SACCT_TABLE[200:])
    assert len(job_log.table) == len(JOBS)


def test_bid_on_short_log_offers_no_curtailment(saturated_site):
    bid = flexhall.bid(saturated_site.with_market(program="emergency"))

    assert bid.check.cut_kw == 0
    assert bid.check.notes[0].code == "job_log_too_short"


def test_bid_on_short_log_offers_no_reserve(saturated_site):
    bid = flexhall.bid(saturated_site)
    assert bid.reserve_kw == 0
    assert bid.check.notes[0].code == "job_log_too_short"


def test_bid_without_state_offers_no_reserve_if_idle_at_night(import_result):
    assert flexhall.bid(import_result.site).reserve_kw == 0


def test_bid_from_nearly_finished_jobs_offers_no_reserve(import_result):
    state = make_gpu_state(import_result.site, run_s=29_000)
    assert flexhall.bid(import_result.site, state=state).reserve_kw == 0


def test_bid_from_busy_state_offers_deliverable_reserve(import_result, busy_state, busy_state_bid):
    half_power_range_kw = 32 * (900 - 720) / 2 / 1000
    assert 2 < busy_state_bid.reserve_kw <= half_power_range_kw
    signal = flexhall.synthetic_signal(seed=5)
    outcome = flexhall.simulate(
        import_result.site,
        busy_state_bid,
        signal,
        state=busy_state,
        hours=1,
        warmup_hours=0,
        seed=1,
    )
    assert outcome.feasible
    expected_lost_share = busy_state_bid.check.impact.lost_share
    assert outcome.impact.lost_share == pytest.approx(expected_lost_share, abs=0.05)


def test_bid_report_lists_assumed_keys(import_result, busy_state, busy_state_bid, tmp_path):
    report_path = tmp_path / "report.html"
    flexhall.bid_report(report_path, import_result.site, busy_state_bid, state=busy_state)
    assert "Assumed, not measured" in report_path.read_text(encoding="utf-8")


def test_bid_with_impact_round_trips_through_file(busy_state_bid, tmp_path):
    busy_state_bid.save(tmp_path / "bid.json")
    assert flexhall.load_bid(tmp_path / "bid.json") == busy_state_bid


def test_bid_on_job_log_rejects_other_methods(import_result):
    with pytest.raises(InputError, match="verified"):
        flexhall.bid(import_result.site, method="condor")


@pytest.mark.parametrize("extend_time_limits", [False, True])
def test_bid_caps_jobs_near_their_limit_only_if_extended(site_path, extend_time_limits):
    jobs = JOBS.assign(limit_s=np.where(JOBS["nodes"] > 1, 30_000, 900))
    site = import_site(jobs, out=site_path, extend_time_limits=extend_time_limits).site
    bid = flexhall.bid(site, state=make_gpu_state(site, run_s=9))
    assert (bid.reserve_kw > 0) == extend_time_limits
    assert (bid.check.binds == "time limits") != extend_time_limits
