import json
import math
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from flexhall import Bid, InputError, load_bid
from flexhall.bidding.bid_check import Impact
from flexhall.bidding.bids import parse_bid, serialize_bid

SAVED_BID_PATH = Path(__file__).parents[1] / "saved" / "bid-1.json"


@pytest.fixture
def complete_bid():
    """The saved bid, with a value in every optional field that the file predates."""
    bid = load_bid(SAVED_BID_PATH)
    check = replace(
        bid.check,
        impact=Impact(added_wait_s=1.0, added_run_s=2.0, node_hours_lost=3.0, lost_share=0.04),
        usd_per_mwh={"energy": 50.0},
        state_time="2020-01-01T00:00:00-05:00",
        score=0.9,
        idle_score=0.3,
        event_hours=3.0,
        cut_kw=20.0,
    )
    return replace(bid, check=check, start="2025-03-04T13:30-05:00", end="2025-03-04T14:00-05:00")


def test_serialize_bid_reproduces_saved_file_followed_by_optional_keys():
    expected = json.loads(SAVED_BID_PATH.read_text())
    expected["check"] |= dict.fromkeys(
        ["impact", "usd_per_mwh", "score", "idle_score", "event_hours", "cut_kw"]
    )
    expected["then"] |= {"start": None, "end": None}
    expected |= {"start": None, "end": None}

    # Comparing the text also compares the order of the keys.
    assert json.dumps(serialize_bid(load_bid(SAVED_BID_PATH))) == json.dumps(expected)


def test_serialize_bid_writes_impact_keys(complete_bid):
    assert serialize_bid(complete_bid)["check"]["impact"] == {
        "added_wait_s": 1.0,
        "added_run_s": 2.0,
        "node_hours_lost": 3.0,
        "lost_share": 0.04,
    }


def test_serialize_bid_omits_no_field(complete_bid):
    assert json.dumps(serialize_bid(complete_bid)) == json.dumps(asdict(complete_bid))


def test_load_bid_inverts_save(complete_bid, tmp_path):
    complete_bid.save(tmp_path / "bid.json")

    assert load_bid(tmp_path / "bid.json") == complete_bid


def test_span_is_unbounded_without_start_and_end():
    assert Bid(100, 10).span_s == (-math.inf, math.inf)


def test_span_applies_utc_offset():
    bid = Bid(100, 10, start="1970-01-01T01:00+01:00", end="1970-01-01T01:00Z")

    assert bid.span_s == (0, 3600)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        pytest.param({"power_kw": 0}, r"power_kw must be in .* got 0", id="zero_power"),
        pytest.param({"reserve_kw": 101}, r"reserve_kw must be .* got 101", id="reserve_too_high"),
        pytest.param({"theta": 2}, r"theta must be in .* got 2", id="theta_too_high"),
        pytest.param({"weights": {"job": 0}}, "weights must be .* not all 0", id="zero_weights"),
        pytest.param({"end": "2025-03-04T13:30"}, "end: .* UTC offset", id="naive_timestamp"),
        pytest.param({"power_kw": "100"}, "power_kw: .* number", id="string_for_number"),
        pytest.param({"thetta": 1}, "thetta: .* did you mean 'theta'", id="misspelled_key"),
        pytest.param({"format_version": 2}, "upgrade flexhall", id="newer_format"),
    ],
)
def test_parse_bid_rejects_invalid_file(overrides, expected_message):
    text = json.dumps({"power_kw": 100, "reserve_kw": 10} | overrides)

    with pytest.raises(InputError, match=rf"^bid\.json.*{expected_message}"):
        parse_bid(text, "bid.json")
