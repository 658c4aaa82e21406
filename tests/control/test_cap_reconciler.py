import threading
import time
from contextlib import closing

import pytest
from support.servers import wait_until

from flexhall import FlexhallError
from flexhall.adapters.protocols import PowerLimitState
from flexhall.control.cap_reconciler import CapReconciler


@pytest.fixture
def reconciler(power_actuator, journal):
    with closing(CapReconciler(power_actuator, journal)) as running_reconciler:
        running_reconciler.task.start()
        yield running_reconciler
        running_reconciler.task.stop()


@pytest.fixture
def wait_for_limits(reconciler, power_actuator):
    def wait_for_limits(**expected_w):
        def has_expected_limits():
            reconciler.task.request_run()  # as each tick of the control loop does
            return expected_w.items() <= power_actuator.limits_w.items()

        wait_until(has_expected_limits, f"the limits {expected_w}")

    return wait_for_limits


def restore_limits(reconciler):
    reconciler.task.stop()
    reconciler.restore_all_limits()


def test_unchanged_cap_is_not_sent_again(reconciler, power_actuator, wait_for_limits):
    for step, cap_w in enumerate([300, 300, 250]):
        # Node b changes at every step, which shows that the step has been dispatched.
        reconciler.set_desired_caps(["a", "b"], [cap_w, 200 + step])
        wait_for_limits(a=cap_w, b=200 + step)
    restore_limits(reconciler)
    assert [limit_w for node, limit_w in power_actuator.writes if node == "a"] == [300, 250, None]


def test_slow_node_does_not_delay_others(reconciler, power_actuator, wait_for_limits):
    may_write = threading.Event()
    power_actuator.write_unblock_events["slow"] = may_write
    for cap_w in (300, 250):
        reconciler.set_desired_caps(["slow", "a"], [cap_w, cap_w])
        wait_for_limits(a=cap_w)
    assert "slow" not in power_actuator.limits_w
    may_write.set()
    restore_limits(reconciler)
    assert power_actuator.limits_w == {"slow": None, "a": None}


def test_cap_never_exceeds_the_original_limit(reconciler, power_actuator):
    power_actuator.limits_w["a"] = 280
    reconciler.set_desired_caps(["a"], [300])
    wait_until(lambda: power_actuator.writes, "the first write")
    assert power_actuator.writes == [("a", 280)]


def test_original_limit_is_read_again_before_each_new_cap(
    reconciler, power_actuator, journal, wait_for_limits
):
    power_actuator.limits_w["a"] = 280
    reconciler.set_desired_caps(["a"], [250])
    wait_for_limits(a=250)
    reconciler.set_desired_caps([], [])
    wait_for_limits(a=280)
    time.sleep(0.2)  # for the request to finish
    power_actuator.limits_w["a"] = 210  # by an administrator, between two jobs
    reconciler.set_desired_caps(["a"], [200])
    wait_for_limits(a=200)
    restore_limits(reconciler)
    assert power_actuator.limits_w == {"a": 210}
    assert journal.get_original_limits() == {}


def test_unsafe_node_is_never_capped(reconciler, power_actuator, journal, wait_for_limits):
    power_actuator.unsafe_nodes.add("unsafe")
    reconciler.set_desired_caps(["unsafe", "a"], [300, 300])
    wait_for_limits(a=300)
    restore_limits(reconciler)
    assert power_actuator.limits_w == {"a": None}
    assert journal.get_original_limits() == {}


def test_node_that_cannot_be_restored_stays_in_the_journal(
    reconciler, power_actuator, journal, wait_for_limits
):
    reconciler.set_desired_caps(["a", "b"], [300, 300])
    wait_for_limits(a=300, b=300)
    power_actuator.unreachable_nodes.add("b")
    with pytest.raises(FlexhallError, match=r"^b may still be capped: unreachable"):
        restore_limits(reconciler)
    assert journal.get_original_limits() == {"b": PowerLimitState(None)}
