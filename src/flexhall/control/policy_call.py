"""Call a compiled scheduling policy from Python."""

import numba
import numpy as np

from flexhall.bidding.simulation.policies.interface import (
    PLAN_ENTRY,
    POLICY_SIGNATURE,
    TICK_CONTEXT,
    PolicyFunction,
)
from flexhall.bidding.simulation.policies.registry import find_policy
from flexhall.utils.arrays import StructuredArray
from flexhall.utils.jit import compile_for_signature


def run_policy(
    policy_name: str, context: StructuredArray, types: StructuredArray, queue: StructuredArray
) -> StructuredArray:
    """Return the policy's plan, with one record per job type. `context` holds one record."""
    plan = np.zeros(len(types), PLAN_ENTRY)
    _call_policy(find_policy(policy_name).compiled, context, types, queue, plan)
    return plan


@compile_for_signature(
    numba.void(
        numba.types.FunctionType(POLICY_SIGNATURE),
        numba.from_dtype(TICK_CONTEXT)[::1],
        *POLICY_SIGNATURE.args[1:],  # types, queue and plan
    ),
    nogil=True,
)
def _call_policy(
    policy: PolicyFunction,
    context: StructuredArray,
    types: StructuredArray,
    queue: StructuredArray,
    plan: StructuredArray,
) -> None:
    policy(context[0], types, queue, plan)
