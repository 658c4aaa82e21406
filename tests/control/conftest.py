from contextlib import closing

import pytest
from support.fake_adapters import FakePowerActuator

from flexhall.control.journal import Journal


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path / "journal.db")) as new_journal:
        yield new_journal


@pytest.fixture
def power_actuator():
    return FakePowerActuator()
