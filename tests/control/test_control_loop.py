"""The control loop and both executors, on in-memory fakes of the adapter protocols."""

import json
import threading
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from support.factories import make_job_type, make_site
from support.fake_adapters import (
    FakeScheduler,
    FakeStandbyActuator,
    FakeTelemetrySource,
    make_batch,
)

import flexhall
from flexhall import Bid, InputError, Site
from flexhall.adapters.protocols import ClusterAdapters, PowerLimitState
from flexhall.control.action_executor import ActionExecutor
from flexhall.control.bid_file import BidFile
from flexhall.control.control_loop import ControlLoop
from flexhall.control.controller import Controller, DryRunController
from flexhall.control.dry_run import DryRunExecutor
from flexhall.control.live_inputs import LiveInputs

PERIOD_S = 0.1
TIMEOUT_S = 30
SAVED_RUN_PATH = Path(__file__).parents[1] / "saved" / "trace-1" / "run.json"
# Four nodes idle at 400 W. At signal +1, the target of 600 W fits one job capped at 300 W.
BID = Bid(power_kw=0.8, reserve_kw=0.2, theta=0)


def make_followed_site(stale_s=TIMEOUT_S, topics=None, **cluster_overrides):
    site = make_site(make_job_type(qos_threshold=1000), servers=4, **cluster_overrides)
    return Site(
        **site.model_dump(exclude_unset=True),
        signal={"period_s": PERIOD_S},
        mqtt={"host": "unused.invalid", "signal_topic": "signal"} | (topics or {}),
        follow={"poll_s": PERIOD_S, "stale_s": stale_s},
    )


@pytest.fixture
def adapters(power_actuator):
    return ClusterAdapters(
        scheduler=FakeScheduler(held_ids=["1", "2", "3"]),
        power_actuator=power_actuator,
        standby_actuator=FakeStandbyActuator(),
    )


@pytest.fixture
def run_loop_until(tmp_path, adapters, journal):
    """Run a loop until `predicate(loop, decision)` holds after a tick, and return the loop."""

    def run_loop_until(
        predicate,
        site=None,
        signal=1,
        executor_type=ActionExecutor,
        controller_type=Controller,
        trace_directory=None,
    ):
        site = site or make_followed_site()
        BID.save(tmp_path / "bid.json")
        stop_requested = threading.Event()
        source = FakeTelemetrySource(make_batch("signal", signal))

        def stop_if_done(_bid, _signal, decision):
            if predicate(loop, decision):
                stop_requested.set()

        with closing(executor_type(site, adapters, journal)) as executor:
            loop = ControlLoop(
                site,
                bid_file=BidFile(tmp_path / "bid.json", site),
                live_inputs=LiveInputs(site, lambda _topics: source, is_signal_replayed=False),
                replayed_signal=None,
                controller=controller_type(site, PERIOD_S, capping_delays_s={}),
                executor=executor,
                on_step=stop_if_done,
            )
            loop.run(stop_requested, hours=TIMEOUT_S / 3600, trace_directory=trace_directory)
        assert stop_requested.is_set(), f"timed out after {TIMEOUT_S} s"
        return loop

    return run_loop_until


def assert_cluster_is_restored(adapters, journal):
    assert not any(adapters.power_actuator.limits_w.values())
    assert adapters.scheduler.held_ids == []
    assert adapters.standby_actuator.node_count == 0
    assert journal.get_original_limits() == {}
    assert not journal.is_active()


def test_loop_releases_and_caps_jobs_and_then_restores_the_cluster(
    run_loop_until, adapters, journal
):
    def is_tracking_target(_loop, _decision):
        return (
            adapters.power_actuator.limits_w == {"1": 300}
            and adapters.scheduler.held_ids == ["2", "3"]
            and journal.is_active()
        )

    run_loop_until(is_tracking_target)
    assert_cluster_is_restored(adapters, journal)


def test_loop_restores_the_cluster_after_an_exception(run_loop_until, adapters, journal):
    def raise_once_capped(_loop, _decision):
        if adapters.power_actuator.writes:
            raise RuntimeError("failure in a tick")

    with pytest.raises(RuntimeError, match="failure in a tick"):
        run_loop_until(raise_once_capped)
    assert_cluster_is_restored(adapters, journal)


def test_standby_jobs_raise_power_to_the_target(run_loop_until, adapters, journal):
    adapters.scheduler.held_ids.clear()
    run_loop_until(
        lambda *_: adapters.standby_actuator.node_count == 2,  # 400 W + 2 x 250 W, for 1 kW
        site=make_followed_site(standby_power_w=350),
        signal=-1,
    )
    assert_cluster_is_restored(adapters, journal)


def test_stale_signal_lifts_caps_and_releases_all_jobs(run_loop_until, adapters):
    def is_failsafe(_loop, _decision):
        is_capped = any(list(adapters.power_actuator.limits_w.values()))
        return not adapters.scheduler.held_ids and not is_capped

    loop = run_loop_until(is_failsafe, site=make_followed_site(stale_s=0.5))
    assert loop.fault_reason.code == "stale_input"
    assert loop.fault_reason.details["input_name"] == "signal"


@pytest.mark.parametrize("running_ids", [[], ["4"]], ids=["would_release", "would_cap"])
def test_dry_run_changes_neither_the_cluster_nor_the_journal(
    run_loop_until, adapters, journal, running_ids
):
    adapters.scheduler.running_ids += running_ids
    run_loop_until(
        lambda _loop, decision: decision.release_job_ids or decision.host_cap_w.tolist() == [300],
        executor_type=DryRunExecutor,
        controller_type=DryRunController,
    )
    assert adapters.scheduler.held_ids == ["1", "2", "3"]
    assert adapters.power_actuator.writes == []
    assert adapters.standby_actuator.node_count is None
    assert journal.get_released_job_ids() == set()
    assert not journal.is_active()


def test_trace_metadata_has_the_keys_of_version_1(run_loop_until, tmp_path):
    run_loop_until(lambda *_: True, trace_directory=tmp_path / "trace")
    metadata = json.loads((tmp_path / "trace" / "run.json").read_text())
    assert metadata.keys() >= {*json.loads(SAVED_RUN_PATH.read_text()), "start", "metered"}


def test_trace_flags_ticks_with_a_stale_signal(run_loop_until, tmp_path):
    site = make_followed_site(stale_s=0.25)
    run_loop_until(lambda loop, _: loop.fault_reason, site, trace_directory=tmp_path / "trace")
    valid_flags = pd.read_csv(tmp_path / "trace" / "power.csv")["valid"].tolist()
    assert valid_flags[-1] == 0
    assert all(valid_flags[:-1])


def test_trace_without_any_meter_reading_earns_nothing(run_loop_until, tmp_path):
    tick_counter = iter(range(3))
    site = make_followed_site(topics={"power_topic": "meter"})
    run_loop_until(lambda *_: next(tick_counter) == 2, site, trace_directory=tmp_path / "trace")
    outcome = flexhall.settle(tmp_path / "trace")
    assert outcome.invalid_hours == pytest.approx(3 * PERIOD_S / 3600)
    assert outcome.reserve_usd_per_hour == 0


def test_stalled_loop_leaves_a_gap_in_the_trace(run_loop_until, tmp_path):
    delays_s = iter([0.55])

    def stall_once(_loop, _decision):
        delay_s = next(delays_s, 0)
        time.sleep(delay_s)
        return not delay_s

    run_loop_until(stall_once, make_followed_site(stale_s=0.2), trace_directory=tmp_path / "trace")
    first_time_s, second_time_s = pd.read_csv(tmp_path / "trace" / "power.csv")["time_s"]
    assert second_time_s - first_time_s > 0.45


def test_follow_rejects_unwritable_trace_before_it_starts(write_file, tmp_path):
    with pytest.raises(InputError, match="cannot write"):
        flexhall.follow(make_followed_site(), tmp_path / "bid.json", trace=write_file("text"))


def test_recover_from_crash_restores_the_journaled_limits(adapters, journal):
    journal.set_active(True)
    journal.save_original_limit("n1", PowerLimitState(None))
    adapters.power_actuator.limits_w["n1"] = 200
    with closing(ActionExecutor(make_followed_site(), adapters, journal)) as executor:
        executor.recover_from_crash()
    assert_cluster_is_restored(adapters, journal)


def test_job_that_is_held_again_is_not_released(adapters, journal):
    journal.update_released_job_ids(added_ids=["2"], removed_ids=[])
    with closing(ActionExecutor(make_followed_site(), adapters, journal)) as executor:
        executor.restore_cluster()
    assert adapters.scheduler.held_ids == ["2"]


def test_start_requires_a_power_actuator(adapters, journal):
    adapters = ClusterAdapters(adapters.scheduler, power_actuator=None, standby_actuator=None)
    with pytest.raises(InputError, match="set redfish_url or cap_command"):
        ActionExecutor(make_followed_site(), adapters, journal).start()
    assert not journal.is_active()
