"""Actuators that run the commands in the site file's `[follow]` table."""

from collections.abc import Sequence
from dataclasses import dataclass

from flexhall.adapters.command import run_command
from flexhall.adapters.placeholders import fill_placeholders, validate_hostname
from flexhall.adapters.protocols import PowerLimitState

_CAP_TIMEOUT_S = 10
_STANDBY_TIMEOUT_S = 30


@dataclass(frozen=True)
class CommandPowerActuator:
    """A `PowerActuator` that runs one command to cap a node and another to lift the cap.

    Attributes:
        cap_command: Arguments with the placeholders `{node}`, `{watts}` and `{device_watts}`.
        lift_command: Arguments with the placeholder `{node}`.
        devices_per_node: Number of GPUs or CPU packages that share a node's cap.
        non_device_power_w: Power of a busy node excluding those devices: `follow.other_power_w`.
    """

    cap_command: Sequence[str]
    lift_command: Sequence[str]
    devices_per_node: int
    non_device_power_w: float

    def get_power_limit(self, node: str) -> PowerLimitState:
        """Report no limit, since there is no command to read one."""
        return PowerLimitState(limit_w=None)

    def set_power_limit(self, node: str, limit_w: float) -> None:
        validate_hostname(node)
        device_limit_w = (limit_w - self.non_device_power_w) / self.devices_per_node
        _run_command_template(
            self.cap_command,
            _CAP_TIMEOUT_S,
            node=node,
            watts=round(limit_w),
            device_watts=round(device_limit_w),
        )

    def restore_power_limit(self, node: str, state: PowerLimitState) -> None:
        validate_hostname(node)
        _run_command_template(self.lift_command, _CAP_TIMEOUT_S, node=node)


@dataclass(frozen=True)
class CommandStandbyActuator:
    """A `StandbyActuator` that runs a command with the placeholder `{count}`."""

    command: Sequence[str]

    def set_standby_node_count(self, node_count: int) -> None:
        _run_command_template(self.command, _STANDBY_TIMEOUT_S, count=node_count)


def _run_command_template(templates: Sequence[str], timeout_s: float, **values: object) -> None:
    run_command([fill_placeholders(template, **values) for template in templates], timeout_s)
