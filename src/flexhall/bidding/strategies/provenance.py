"""Record in a bid's `check` what the bid was made from. A bid with no check is unchanged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from flexhall.bidding.bids import Bid


def attach_prices_and_notes(
    bid: Bid, usd_per_mwh: Mapping[str, float], notes: Sequence[str]
) -> Bid:
    """Store the prices that replaced the site file's, and prepend `notes`, if there is a check."""
    if bid.check is None:
        return bid
    check = replace(bid.check, usd_per_mwh=dict(usd_per_mwh) or None)
    return prepend_notes(replace(bid, check=check), notes)


def prepend_notes(bid: Bid, notes: Sequence[str]) -> Bid:
    """Return `bid` with `notes` before those of its check, if it has one."""
    if bid.check is None:
        return bid
    unique_notes = list(dict.fromkeys([*notes, *bid.check.notes]))
    return replace(bid, check=replace(bid.check, notes=unique_notes))


def attach_state_time(bid: Bid, state_time: str) -> Bid:
    """Store the time of the cluster state, in ISO 8601."""
    if bid.check is None:
        return bid
    return replace(bid, check=replace(bid.check, state_time=state_time))
