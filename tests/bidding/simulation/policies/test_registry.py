import subprocess
import sys

import numpy as np
import pytest
from support.factories import make_constant_signal, make_site

import flexhall
from flexhall import Bid, InputError
from flexhall.bidding.simulation.policies.registry import find_policy

COUNT_COMPILER_PASSES_SCRIPT = """
from numba.core import event

with event.install_recorder("numba:run_pass") as passes:
    import flexhall

    for policy in "deadline", "aqa", "priority":
        flexhall.simulate(flexhall.load_site("W6"), flexhall.Bid(160, 20, policy), hours=2)
print(len(passes.buffer))
"""


def simulate_policy(name):
    return flexhall.simulate(make_site(), Bid(20, 0, name), make_constant_signal(hours=2))


def test_find_policy_suggests_closest_name():
    with pytest.raises(InputError, match="did you mean 'deadline'"):
        find_policy("dedline")


@pytest.mark.parametrize(
    ("extra_job_count", "cap_w"),
    [pytest.param(1, 300.0, id="too_many_starts"), pytest.param(0, np.nan, id="nan_cap")],
)
def test_invalid_plan_raises_input_error(extra_job_count, cap_w):
    @flexhall.policy()
    def write_invalid_plan(now, types, queue, plan):
        plan[0].start = types[0].waiting + extra_job_count
        plan[0].cap_w = cap_w

    with pytest.raises(InputError, match="at 0 s, policy 'write_invalid_plan'"):
        simulate_policy("write_invalid_plan")


def test_compilation_error_names_policy_and_field():
    @flexhall.policy()
    def read_unknown_field(now, types, queue, plan):
        plan[0].start = types[0].wating

    with pytest.raises(InputError, match=r"(?s)policy 'read_unknown_field'.*wating"):
        simulate_policy("read_unknown_field")


def test_builtin_policies_and_engine_load_from_cache_in_new_process():
    command = [sys.executable, "-c", COUNT_COMPILER_PASSES_SCRIPT]
    subprocess.run(command, check=True, capture_output=True)  # fills the cache

    assert int(subprocess.check_output(command, text=True)) == 0
