"""`flexhall follow` on a real four-node Slurm cluster, with a real broker and a mock BMC."""

import json

import pytest
from support.factories import make_job_type, make_site
from support.mock_bmc import start_mock_bmc
from support.servers import (
    connect_mqtt_client,
    find_free_port,
    start_flexhall,
    start_mosquitto,
    wait_until,
)
from support.slurm_testbed import start_slurm

from flexhall import Bid
from flexhall.config import format_site_file

OPT_IN_OPTIONS = ("--hold", "--comment=flexhall")


@pytest.fixture(scope="module")
def slurm():
    with start_slurm(node_count=4) as testbed:
        yield testbed


@pytest.fixture(scope="module")
def broker_port(tmp_path_factory):
    port = find_free_port()
    with start_mosquitto(tmp_path_factory.mktemp("broker"), port):
        yield port


@pytest.fixture
def bmc():
    with start_mock_bmc() as mock_bmc:
        yield mock_bmc


@pytest.fixture(autouse=True)
def prepare_site(tmp_path, monkeypatch, slurm, broker_port, bmc):
    """Write site.toml and bid.json in the working directory, and empty the queue afterward."""
    job_type = make_job_type(min_runtime_s=20, max_runtime_s=30, qos_threshold=1000)
    text = format_site_file(make_site(job_type, servers=4))
    text = text.replace("# period_s = 2", "period_s = 0.2")
    text += f'[mqtt]\nhost = "127.0.0.1"\nport = {broker_port}\nsignal_topic = "signal"\n'
    text += f'[follow]\nredfish_url = "{bmc.url}"\npoll_s = 0.2\nstale_s = 1.5\n'
    (tmp_path / "site.toml").write_text(text)
    # Beside one job that did not opt in, the target fits two jobs: capped at +1, uncapped at -1.
    Bid(power_kw=1.1, reserve_kw=0.2, theta=0).save(tmp_path / "bid.json")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_CONF", str(slurm.config_path))
    yield
    slurm.cancel_all_jobs()


@pytest.fixture
def send_signal_until(broker_port):
    def send_signal_until(value, predicate, description):
        with connect_mqtt_client(broker_port) as client:

            def publish_and_check():
                client.publish("signal", str(value))
                return predicate()

            wait_until(publish_and_check, description, timeout_s=60)

    return send_signal_until


def start_follower(*options):
    arguments = ("follow", "site.toml", "--bid", "bid.json", "--apply", *options)
    return start_flexhall(*arguments, log_path="follower.log")


def start_unmanaged_job(slurm):
    job_id = slurm.submit_job()
    wait_until(lambda: job_id in slurm.get_running_job_ids(), "the unmanaged job to start")
    return job_id


def submit_unreleasable_jobs(slurm):
    """Submit held jobs that the follower must not release. One node must be busy."""
    no_comment_id = slurm.submit_job("--hold")
    other_comment_id = slurm.submit_job("--hold", "--comment=x\nflexhall")
    admin_held_id = slurm.submit_job(*OPT_IN_OPTIONS)
    slurm.run_command("scontrol", "hold", admin_held_id)
    owner_held_id = slurm.submit_job("--comment=flexhall", "--nodes=4")
    wait_until(
        lambda: slurm.get_job_reasons()[owner_held_id] == "Resources", "the job to be eligible"
    )
    slurm.run_command("scontrol", "uhold", owner_held_id)
    return {no_comment_id, other_comment_id, admin_held_id, owner_held_id}


def test_dry_run_prints_actions_without_applying_them(slurm, bmc, run_cli, tmp_path):
    start_unmanaged_job(slurm)
    unreleasable_ids = submit_unreleasable_jobs(slurm)
    job_ids = [slurm.submit_job(*OPT_IN_OPTIONS) for _ in range(4)]
    (tmp_path / "signal.csv").write_text("1\n-0.5\n1\n")
    output = run_cli("follow site.toml --bid bid.json --signal signal.csv")
    assert f"would release {job_ids[0]} and {job_ids[1]}\n" in output
    assert slurm.get_held_job_ids() == {*unreleasable_ids, *job_ids}
    assert bmc.patches == []


def test_follow_refuses_a_bmc_that_powers_off(bmc, run_cli):
    bmc.limit_exceptions["n3"] = "HardPowerOff"
    error = run_cli("follow site.toml --bid bid.json --apply", expected_status=2)
    assert "cannot cap n3" in error
    assert "HardPowerOff" in error


def test_follower_tracks_the_signal_through_an_outage_until_sigterm(
    slurm, bmc, run_cli, send_signal_until, tmp_path
):
    unmanaged_id = start_unmanaged_job(slurm)
    unreleasable_ids = submit_unreleasable_jobs(slurm)
    short_id = slurm.submit_job(*OPT_IN_OPTIONS, runtime_s=2)
    long_ids = [slurm.submit_job(*OPT_IN_OPTIONS) for _ in range(3)]

    with start_follower("--trace", "trace") as follower:
        send_signal_until(
            1,
            lambda: slurm.get_held_job_ids() == {*unreleasable_ids, long_ids[-1]},
            "a third job to replace the short one",
        )
        assert short_id not in slurm.get_job_reasons()
        send_signal_until(1, lambda: bmc.list_caps_w() == [200, 200], "the lowest caps")
        assert slurm.get_job_node(unmanaged_id) not in bmc.limits_w
        send_signal_until(0.6, lambda: bmc.list_caps_w() == [240, 240], "higher caps")
        assert "another follower is running" in run_cli(
            "follow site.toml --release", expected_status=2
        )

        wait_until(
            lambda: not bmc.list_caps_w() and slurm.get_held_job_ids() == unreleasable_ids,
            "the stale signal to lift the caps and release the jobs",
        )
        assert "The signal is stale" in (tmp_path / "follower.log").read_text()
        send_signal_until(1, lambda: len(bmc.list_caps_w()) == 3, "the caps to return")
        late_id = slurm.submit_job(*OPT_IN_OPTIONS)
        follower.terminate()
        assert follower.wait(30) == 0

    assert bmc.list_caps_w() == []
    assert slurm.get_held_job_ids() == unreleasable_ids
    assert late_id in slurm.get_job_reasons()
    outcome = json.loads(run_cli("settle trace --json --report hours.html"))
    assert outcome["jobs_counted"] == {"job": 1}
    assert 0.9 <= outcome["mean_power_kw"] <= 1.6


def test_release_restores_the_cluster_after_sigkill(slurm, bmc, run_cli, send_signal_until):
    start_unmanaged_job(slurm)
    unreleasable_ids = submit_unreleasable_jobs(slurm)
    for _ in range(2):
        slurm.submit_job(*OPT_IN_OPTIONS)
    with start_follower() as follower:
        send_signal_until(1, bmc.list_caps_w, "the first cap")
        follower.kill()
    remaining_held_id = slurm.submit_job(*OPT_IN_OPTIONS)
    assert bmc.list_caps_w()
    assert remaining_held_id in slurm.get_held_job_ids()

    run_cli("follow site.toml --release")
    assert bmc.list_caps_w() == []
    assert slurm.get_held_job_ids() == unreleasable_ids
