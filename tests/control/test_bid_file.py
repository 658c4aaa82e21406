import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from support.factories import make_site

from flexhall import Bid, load_bid
from flexhall.control.bid_file import BidFile

SAVED_BID_PATH = Path(__file__).parents[1] / "saved/bid-1.json"
INITIAL_BID = Bid(power_kw=10, reserve_kw=1)


@pytest.fixture
def bid_path(tmp_path):
    return tmp_path / "bid.json"


@pytest.fixture
def bid_file(bid_path):
    INITIAL_BID.save(bid_path)
    return BidFile(bid_path, make_site())


def format_utc(time_s):
    return pd.Timestamp(time_s, unit="s", tz="UTC").isoformat()


def load_curtailment_bid(bid_path, start_s):
    """Write and load a bid for a three-hour event that may begin in the hour from `start_s`."""
    check = replace(load_bid(SAVED_BID_PATH).check, event_hours=3)
    Bid(12, 0, check=check, start=format_utc(start_s), end=format_utc(start_s + 3600)).save(
        bid_path
    )
    return BidFile(bid_path, make_site())


def test_invalid_change_keeps_the_previous_bid(bid_file, bid_path):
    bid_path.write_text("{")
    assert bid_file.poll_active_bid(time.time()) == INITIAL_BID


def test_block_bid_is_active_only_during_its_block(bid_file, bid_path):
    now_s = time.time()
    block_bid = Bid(
        power_kw=11, reserve_kw=1, start=format_utc(now_s + 100), end=format_utc(now_s + 200)
    )
    block_bid.save(bid_path)
    assert bid_file.poll_active_bid(now_s) == INITIAL_BID
    assert bid_file.poll_active_bid(now_s + 150) == block_bid
    assert bid_file.poll_active_bid(now_s + 300) is None


def test_bid_from_a_state_expires_an_hour_after_it_was_written(bid_file, bid_path):
    now_s = time.time()
    state_bid = Bid(power_kw=12, reserve_kw=1, then=Bid(power_kw=13, reserve_kw=0))
    state_bid.save(bid_path)
    assert bid_file.poll_active_bid(now_s + 3000) == state_bid
    assert bid_file.poll_active_bid(now_s + 4000) is None


@pytest.mark.parametrize(("start_offset_s", "expected_s"), [(-3000, 10_800), (600, 11_400)])
def test_curtailment_bid_lasts_for_the_event_after_its_hour_ends(
    bid_path, start_offset_s, expected_s
):
    now_s = time.time()
    bid_file = load_curtailment_bid(bid_path, start_s=now_s + start_offset_s)
    assert bid_file.poll_active_bid(now_s + expected_s).power_kw == 12
    assert bid_file.poll_active_bid(now_s + expected_s + 120) is None


def test_curtailment_bid_written_after_its_hour_is_expired(bid_path):
    now_s = time.time()
    assert load_curtailment_bid(bid_path, start_s=now_s - 4000).poll_active_bid(now_s) is None


def test_service_bid_file_may_appear_later(tmp_path):
    bid_file = BidFile(tmp_path / "current.json", make_site())
    assert bid_file.poll_active_bid(time.time()) is None
    INITIAL_BID.save(tmp_path / "current.json")
    assert bid_file.poll_active_bid(time.time()) == INITIAL_BID
