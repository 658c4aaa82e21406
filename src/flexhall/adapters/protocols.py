"""The interfaces through which flexhall reaches schedulers, power actuators and telemetry.

Implementations report every failure as a `FlexhallError`, never as a vendor's exception.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import pandas as pd

from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.arrays import IndexArray

NO_JOB_TYPE = -1


@dataclass(frozen=True, eq=False)
class ClusterSnapshot:
    """The scheduler's queue at one time.

    Each table has one row per job, with the columns `id`, `type`, `nodes`, `limit_s`, `submit_s`
    and `start_s`. `type` is an index into the site's job types, or `NO_JOB_TYPE` for a job that
    must not be capped, because it did not opt in or matches no job type.

    Attributes:
        time_s: Unix time at which the scheduler was queried.
        held_jobs: Opted-in jobs that have been held since submission, sorted by type and then by
            submission time.
        pending_jobs: Opted-in jobs that are waiting without a hold. The column `ready` is true for
            those that wait only for free nodes.
        running_jobs: All running jobs, opted in or not.
        hosts: Names of the hosts that run at least one job.
        allocation_job_indices: For each (running job, host) pair, the row in `running_jobs`.
        allocation_host_indices: For each (running job, host) pair, the index in `hosts`.
        owner_held_job_ids: Opted-in jobs that their owner held after they had become eligible.
    """

    time_s: float
    held_jobs: pd.DataFrame
    pending_jobs: pd.DataFrame
    running_jobs: pd.DataFrame
    hosts: list[str]
    allocation_job_indices: IndexArray
    allocation_host_indices: IndexArray
    owner_held_job_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ReleaseJob:
    """Remove the hold on a job, so that the scheduler may start it."""

    job_id: str


JobCommand: TypeAlias = ReleaseJob


class SchedulerBackend(Protocol):
    """A batch scheduler."""

    def get_snapshot(self) -> ClusterSnapshot: ...

    def apply_commands(self, commands: Sequence[JobCommand]) -> None:
        """Attempt every command, and then raise the first error, if any."""

    def list_nodes(self) -> list[str]: ...


@dataclass(frozen=True)
class PowerLimitState:
    """A node's power limit in watts, which is None if it has no limit or cannot report one."""

    limit_w: float | None


class UnsafePowerCapError(InputError):
    """Capping this node could power it off."""


class PowerActuator(Protocol):
    """Sets the power limit of single nodes. Calls for different nodes may be concurrent."""

    def get_power_limit(self, node: str) -> PowerLimitState:
        """Return the current limit, or raise `UnsafePowerCapError` if capping is not safe."""

    def set_power_limit(self, node: str, limit_w: float) -> None: ...

    def restore_power_limit(self, node: str, state: PowerLimitState) -> None:
        """Return the node to a state from `get_power_limit`."""


class StandbyActuator(Protocol):
    """Runs standby jobs, which raise the power of nodes that would otherwise be idle."""

    def set_standby_node_count(self, node_count: int) -> None: ...


@dataclass(frozen=True)
class ClusterAdapters:
    """The connections to one cluster. An actuator is None if the site does not configure it."""

    scheduler: SchedulerBackend
    power_actuator: PowerActuator | None
    standby_actuator: StandbyActuator | None


class RawReading(NamedTuple):
    """A reading as its sender wrote it, before validation. `timestamp` is None if it has none."""

    point: str
    value: Any
    timestamp: Any


class ReadingBatch(NamedTuple):
    """The readings of one message.

    Attributes:
        addressed_points: The configured points that the message was sent to. A payload may give
            its readings other names.
        readings: Empty if the message is addressed to no point or cannot be parsed.
        parse_error: Why the payload cannot be parsed, or None.
        is_retained: The source stored the message as a last known value, so it may be of any age.
        may_be_delayed: The message may have been queued during an outage.
        has_backpressure: The source slows down while such batches are unacknowledged.
        acknowledge: Tells the source that it need not deliver the message again.
    """

    addressed_points: list[str]
    readings: list[RawReading]
    parse_error: Diagnostic | None
    is_retained: bool
    may_be_delayed: bool
    has_backpressure: bool
    acknowledge: Callable[[], object]


ReadingCallback: TypeAlias = Callable[[ReadingBatch], None]


class TelemetrySource(Protocol):
    """A stream of sensor readings."""

    def start(self, on_readings: ReadingCallback) -> None:
        """Start calling `on_readings` from a background thread, without blocking."""

    def stop(self) -> None: ...


class MessageBroker(TelemetrySource, Protocol):
    """A telemetry source that also carries results to the site's other systems."""

    @property
    def connection_error(self) -> Diagnostic | None:
        """Why no messages can be exchanged, or None while the connection works."""

    def publish_result(self, name: str, fields: Mapping[str, Any]) -> None:
        """Replace the latest result under `name`, which late subscribers also receive."""
