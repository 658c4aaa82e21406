import copy
import json
import pickle

import pytest

from flexhall.diagnostics import Diagnostic

DIAGNOSTIC = Diagnostic("signal_gaps", "The signal has 3 gaps.", gap_count=3)


def test_diagnostic_serializes_as_its_message():
    assert json.dumps([DIAGNOSTIC]) == '["The signal has 3 gaps."]'


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda diagnostic: pickle.loads(pickle.dumps(diagnostic))],
    ids=["deepcopy", "pickle"],
)
def test_diagnostic_copy_keeps_code_and_details(duplicate):
    copied = duplicate(DIAGNOSTIC)

    assert (copied, copied.code, copied.details) == (DIAGNOSTIC, "signal_gaps", {"gap_count": 3})
