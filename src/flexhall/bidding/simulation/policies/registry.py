"""Registration, lookup and compilation of runtime policies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numba

from flexhall.bidding.simulation.policies.builtin import (
    run_aqa_policy,
    run_deadline_policy,
    run_priority_policy,
)
from flexhall.bidding.simulation.policies.interface import POLICY_SIGNATURE, PolicyFunction
from flexhall.errors import InputError
from flexhall.utils.jit import TICK_OPTIONS, can_cache
from flexhall.utils.spelling import format_spelling_hint

TunedParameter = Literal["theta", "weights"] | None


@dataclass(frozen=True)
class Policy:
    """A registered policy. `policies.interface` describes the arguments of `function`."""

    function: PolicyFunction
    tuned_parameter: TunedParameter  # field of the bid that a search optimizes besides P and R
    compiler: Callable[[PolicyFunction], Any]

    @cached_property
    def compiled(self) -> Any:
        """The native function, which is compiled on first access."""
        return self.compiler(self.function)


def _compile_builtin_policy(function: PolicyFunction) -> Any:
    return numba.cfunc(POLICY_SIGNATURE, cache=can_cache(function), **TICK_OPTIONS)(function)


def _compile_user_policy(function: PolicyFunction) -> Any:
    """Compile with bounds checks, and without caching: the function may have no source file."""
    try:
        return numba.njit(POLICY_SIGNATURE, nogil=True, boundscheck=True)(function)
    except (numba.NumbaError, KeyError) as error:  # KeyError reports an unknown record field
        raise InputError(f"Numba cannot compile policy {function.__name__!r}: {error}") from error


# The keys are stored in bid files.
_POLICIES: dict[str, Policy] = {
    "deadline": Policy(run_deadline_policy, "theta", _compile_builtin_policy),
    "aqa": Policy(run_aqa_policy, "weights", _compile_builtin_policy),
    "priority": Policy(run_priority_policy, "weights", _compile_builtin_policy),
}


def policy(*, tunes: TunedParameter = None) -> Callable[[PolicyFunction], PolicyFunction]:
    """Return a decorator that registers a function as a runtime policy, under the function's name.

    The function is compiled with Numba and called once per tick as
    `function(now, types, queue, plan)`. It must set `plan[j].start` and `plan[j].cap_w` for every
    job type `j`, modify nothing else, and keep no state between calls.

    Args:
        tunes: Field of the bid that a search optimizes in addition to P and R: "theta", "weights",
            or `None` for neither.

    Returns:
        A decorator that returns the function unchanged.
    """

    def register_policy(function: PolicyFunction) -> PolicyFunction:
        _POLICIES[function.__name__] = Policy(function, tunes, _compile_user_policy)
        return function

    return register_policy


def find_policy(name: str) -> Policy:
    """Return the registered policy called `name`, or raise `InputError`."""
    if name not in _POLICIES:
        raise InputError(f"unknown policy {name!r}; {format_spelling_hint(name, _POLICIES)}")
    return _POLICIES[name]
