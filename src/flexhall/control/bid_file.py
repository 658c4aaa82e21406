"""The bid file that the follower watches for changes."""

import logging
from pathlib import Path
from typing import NamedTuple

from flexhall.bidding.bids import Bid, load_bid
from flexhall.bidding.evaluation.constraints import measure_peak_power
from flexhall.bidding.simulation.policies.registry import find_policy
from flexhall.config import Site
from flexhall.errors import FlexhallError, InputError

logger = logging.getLogger(__name__)

_SERVICE_BID_FILE_NAME = "current.json"
_EXPIRY_GRACE_S = 60  # time for the next block's bid to arrive
_MAX_EARLIER_BIDS = 8


class _ScheduledBid(NamedTuple):
    bid: Bid
    start_s: float
    expiry_s: float


class _FileVersion(NamedTuple):
    modified_ns: int
    size_bytes: int
    inode: int


_MISSING_FILE_VERSION = _FileVersion(modified_ns=0, size_bytes=0, inode=0)


class BidFile:
    """Reloads a bid whenever its file changes. An invalid change leaves the last bid in force.

    Raises:
        InputError: The file is invalid or missing at construction. Only the service's
            `current.json` may be missing, since it first appears when a block begins.
    """

    def __init__(self, path: Path, site: Site) -> None:
        self._path = path
        self._site = site
        self._version = _read_file_version(path)
        self._bids: list[_ScheduledBid] = []  # in the order of loading
        if path.name != _SERVICE_BID_FILE_NAME or path.exists():
            self._bids.append(self._load_scheduled_bid())

    def poll_active_bid(self, time_s: float) -> Bid | None:
        """Reload a changed file, and return the newest bid that has started, unless it expired."""
        self._reload_if_changed(time_s)
        for scheduled in reversed(self._bids):
            if scheduled.start_s <= time_s:
                return scheduled.bid if time_s < scheduled.expiry_s else None
        return None

    def _reload_if_changed(self, time_s: float) -> None:
        version = _read_file_version(self._path)
        if version == self._version:
            return
        self._version = version
        try:
            new_bid = self._load_scheduled_bid()
        except FlexhallError as error:
            logger.warning("Keeping the previous bid: %s", error)
            return
        # Earlier bids stay in force until a later one starts.
        earlier_bids = self._bids[-_MAX_EARLIER_BIDS:]
        self._bids = [scheduled for scheduled in earlier_bids if scheduled.expiry_s > time_s]
        self._bids.append(new_bid)

    def _load_scheduled_bid(self) -> _ScheduledBid:
        bid = load_bid(self._path)
        self._validate_bid(bid)
        start_s, _ = bid.span_s
        end_s = _compute_end_s(bid, written_s=self._version.modified_ns / 1e9)
        logger.info(
            "Loaded a bid: P = %g kW, R = %g kW, policy %s",
            bid.power_kw,
            bid.reserve_kw,
            bid.policy,
        )
        return _ScheduledBid(bid, start_s, expiry_s=end_s + _EXPIRY_GRACE_S)

    def _validate_bid(self, bid: Bid) -> None:
        """Raise if the site cannot follow the bid, so that the error does not occur in a tick."""
        bid.get_weight_array(self._site.type_names)  # raises for an unknown or missing job type
        _ = find_policy(bid.policy).compiled  # compiles the policy, or raises
        peak_power = measure_peak_power(self._site, [bid])
        if not peak_power.is_satisfied:
            raise InputError(
                f"{self._path}: power_kw + reserve_kw must not exceed the site's peak_kw of "
                f"{peak_power.limit:g}, got {peak_power.value:g}; bid again"
            )


def _compute_end_s(bid: Bid, written_s: float) -> float:
    """Return the Unix time until which a bid applies, if its file was written at `written_s`."""
    start_s, end_s = bid.span_s
    if bid.check and bid.check.event_hours and written_s < end_s:
        # `start` and `end` bound only the start of an event, which then has its full length.
        return max(start_s, written_s) + 3600 * bid.check.event_hours
    if bid.end is None and bid.interval_hours:
        return (start_s if bid.start else written_s) + 3600 * bid.interval_hours
    return end_s


def _read_file_version(path: Path) -> _FileVersion:
    try:
        file_status = path.stat()
    except OSError:
        return _MISSING_FILE_VERSION
    return _FileVersion(file_status.st_mtime_ns, file_status.st_size, file_status.st_ino)
