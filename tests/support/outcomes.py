"""Assertions on the results of `simulate` and `settle`."""

from dataclasses import asdict

import pytest


def assert_same_outcome(settled, simulated):
    expected_fields = asdict(simulated)
    actual_fields = asdict(settled)
    assert actual_fields.pop("reasons") == expected_fields.pop("reasons")
    for name in expected_fields.keys() - {"reasons", "notes"}:
        assert actual_fields[name] == pytest.approx(expected_fields[name], abs=1e-7), name
