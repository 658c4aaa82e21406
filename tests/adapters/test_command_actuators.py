import sys

import pytest

from flexhall import FlexhallError
from flexhall.adapters.command_actuators import CommandPowerActuator, CommandStandbyActuator
from flexhall.adapters.protocols import PowerLimitState


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "arguments.log"


def make_logging_command(log_path, *arguments):
    """Return a command that appends the list of its `arguments` to a file."""
    script = "import sys; print(sys.argv[2:], file=open(sys.argv[1], 'a'))"
    return [sys.executable, "-c", script, str(log_path), *arguments]


@pytest.fixture
def actuator(log_path):
    return CommandPowerActuator(
        cap_command=make_logging_command(log_path, "{node}", "{device_watts}", "$HOME {}"),
        lift_command=make_logging_command(log_path, "{node}"),
        devices_per_node=4,
        non_device_power_w=200,
    )


def test_set_power_limit_fills_placeholders_without_a_shell(actuator, log_path):
    actuator.set_power_limit("n1", 1400)
    assert log_path.read_text() == "['n1', '300', '$HOME {}']\n"


def test_restore_power_limit_runs_the_lift_command(actuator, log_path):
    actuator.restore_power_limit("n1", PowerLimitState(None))
    assert log_path.read_text() == "['n1']\n"


def test_invalid_hostname_is_rejected_before_the_command_runs(actuator, log_path):
    with pytest.raises(FlexhallError, match="hostname must match"):
        actuator.set_power_limit("-oProxyCommand=x", 1400)
    assert not log_path.exists()


def test_standby_command_receives_the_node_count(log_path):
    CommandStandbyActuator(make_logging_command(log_path, "{count}")).set_standby_node_count(7)
    assert log_path.read_text() == "['7']\n"
