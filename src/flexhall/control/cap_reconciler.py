"""Reconcile each node's power cap with its desired cap, in the background."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from flexhall.adapters.protocols import PowerActuator
from flexhall.control.journal import Journal
from flexhall.errors import FlexhallError
from flexhall.utils.periodic_task import PeriodicTask
from flexhall.utils.text import format_list

logger = logging.getLogger(__name__)

MAX_CONCURRENT_REQUESTS = 64
_RETRY_DELAY_S = 5
# Uncapped nodes leave the journal in batches at this interval, which saves a write for each.
_PRUNE_INTERVAL_S = 10
_MAX_RESTORE_ATTEMPTS = 3
_IN_FLIGHT_POLL_S = 0.02
_UNKNOWN_CAP_W = math.nan  # differs from every desired cap, so the node is always updated


class _CapRequest(NamedTuple):
    nodes: Sequence[str]
    caps_w: Sequence[float]


class _Failure(NamedTuple):
    time_s: float  # on the monotonic clock
    message: str


class CapReconciler:
    """Sends a request to the actuator whenever a node's desired cap differs from its applied cap.

    A node has at most one request in flight, so a slow node delays no other. Its original limit is
    written to the journal before it is first capped, and no cap is set above that limit.

    Attributes:
        task: Dispatches the requests. The owner starts and stops it.
    """

    def __init__(self, actuator: PowerActuator, journal: Journal) -> None:
        self.task = PeriodicTask("Setting power caps", self._dispatch_cap_changes, interval_s=1)
        self._actuator = actuator
        self._journal = journal
        self._pool = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS, thread_name_prefix="cap")
        self._lock = threading.Lock()
        self._original_limits = journal.get_original_limits()
        self._latest_request = _CapRequest(nodes=(), caps_w=())
        # An uncapped node has no entry in either dictionary.
        self._desired_caps_w: dict[str, float] = {}
        self._applied_caps_w = dict.fromkeys(self._original_limits, _UNKNOWN_CAP_W)
        self._in_flight_nodes: set[str] = set()
        self._failures: dict[str, _Failure] = {}
        self._last_prune_s = time.monotonic()

    def set_desired_caps(self, nodes: Sequence[str], caps_w: Sequence[float]) -> None:
        """Request caps without blocking. A node that is unlisted or has infinity is uncapped."""
        self._latest_request = _CapRequest(nodes, caps_w)
        self.task.request_run()

    def restore_all_limits(self) -> None:
        """Restore every node's original limit, and wait for the result. `task` must be stopped.

        Raises:
            FlexhallError: Some nodes may still be capped. They stay in the journal.
        """
        self._latest_request = _CapRequest(nodes=(), caps_w=())
        # The extra pass may only wait for requests that were already in flight.
        for _ in range(1 + _MAX_RESTORE_ATTEMPTS):
            self._failures.clear()
            self._dispatch_cap_changes()
            while self._in_flight_nodes:
                time.sleep(_IN_FLIGHT_POLL_S)
            if not self._applied_caps_w:
                break
        self._prune_journal()
        if self._applied_caps_w:
            cause = next((failure.message for failure in self._failures.values()), "")
            raise FlexhallError(
                f"{format_list(list(self._applied_caps_w))} may still be capped: {cause}. "
                "Fix the cause, and run flexhall follow --release"
            )

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _prune_journal(self) -> None:
        """Delete the original limits of the nodes that are no longer capped."""
        with self._lock:
            uncapped_nodes = (
                self._original_limits.keys() - self._applied_caps_w.keys() - self._in_flight_nodes
            )
            for node in uncapped_nodes:
                del self._original_limits[node]
        self._journal.delete_original_limits(uncapped_nodes)
        self._last_prune_s = time.monotonic()

    def _dispatch_cap_changes(self) -> None:
        if time.monotonic() > self._last_prune_s + _PRUNE_INTERVAL_S:
            self._prune_journal()
        request = self._latest_request
        desired_caps_w = {
            node: cap_w
            for node, cap_w in zip(request.nodes, request.caps_w, strict=True)
            if cap_w < math.inf
        }
        with self._lock:
            self._desired_caps_w = desired_caps_w
            # Caps are lifted first, since a job may need that to finish within its time limit.
            nodes_to_uncap = self._applied_caps_w.keys() - desired_caps_w.keys()
            for node in [*nodes_to_uncap, *desired_caps_w]:
                has_changed = self._applied_caps_w.get(node) != desired_caps_w.get(node)
                if has_changed and self._can_send_request(node):
                    self._in_flight_nodes.add(node)
                    self._pool.submit(self._reconcile_and_track_failure, node)

    def _can_send_request(self, node: str) -> bool:
        if node in self._in_flight_nodes:
            return False
        failure = self._failures.get(node)
        return failure is None or time.monotonic() > failure.time_s + _RETRY_DELAY_S

    def _reconcile_and_track_failure(self, node: str) -> None:
        try:
            self._reconcile_node(node)
            self._failures.pop(node, None)
        except Exception as error:
            if node not in self._failures:
                logger.warning("Node %s: %s", node, error)
            self._failures[node] = _Failure(time.monotonic(), str(error))
        finally:
            with self._lock:
                self._in_flight_nodes.discard(node)

    def _reconcile_node(self, node: str) -> None:
        # The desired cap is read only now, as it may have changed while this request was queued.
        desired_cap_w = self._desired_caps_w.get(node)
        if desired_cap_w == self._applied_caps_w.get(node):
            return
        if node not in self._applied_caps_w:
            # An administrator may have changed the limit while the node was uncapped.
            self._refresh_original_limit(node)
        original_limit = self._original_limits[node]
        with self._lock:
            # A request that fails may still have taken effect.
            self._applied_caps_w[node] = _UNKNOWN_CAP_W
        if desired_cap_w is None:
            self._actuator.restore_power_limit(node, original_limit)
            with self._lock:
                del self._applied_caps_w[node]
        else:
            limit_w = min(desired_cap_w, original_limit.limit_w or math.inf)
            self._actuator.set_power_limit(node, limit_w)
            with self._lock:
                self._applied_caps_w[node] = desired_cap_w

    def _refresh_original_limit(self, node: str) -> None:
        state = self._actuator.get_power_limit(node)
        if self._original_limits.get(node) != state:
            self._journal.save_original_limit(node, state)
            with self._lock:
                self._original_limits[node] = state
