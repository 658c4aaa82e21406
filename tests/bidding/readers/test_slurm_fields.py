import pandas as pd
import pytest

from flexhall.bidding.readers.slurm_fields import (
    expand_hostlist,
    parse_first_partition,
    parse_min_node_count,
)
from flexhall.config import Locale
from flexhall.tables import Column, Sheet


@pytest.mark.parametrize(
    ("hostlist", "expected"),
    [
        ("lx[15,18,32-33],b", ["lx15", "lx18", "lx32", "lx33", "b"]),
        ("r[0-1]n[08-09]", ["r0n08", "r0n09", "r1n08", "r1n09"]),
    ],
    ids=["several_entries", "several_ranges"],
)
def test_expand_hostlist(hostlist, expected):
    assert expand_hostlist(hostlist) == expected


def test_parse_first_partition():
    assert parse_first_partition(pd.Series(["gpu,cpu", "short"])).tolist() == ["gpu", "short"]


def test_parse_min_node_count():
    text = pd.Series(["2-8", "3", "1K"])
    sheet = Sheet("squeue", None, text.to_frame(), Locale(), dot_is_decimal=True, notes=[])
    assert parse_min_node_count(Column(sheet, "nodes", text)).tolist() == [2, 3, 1024]
