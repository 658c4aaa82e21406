"""Poll the scheduler's queue, and keep track of which holds the follower may release."""

import logging
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace

from flexhall.adapters.protocols import ClusterSnapshot, SchedulerBackend
from flexhall.utils.periodic_task import PeriodicTask
from flexhall.utils.text import format_list

logger = logging.getLogger(__name__)

_MAX_LOGGED_JOB_IDS = 20


class QueueMonitor:
    """Keeps the latest snapshot, without the jobs that were held again after being released.

    The follower may release only a hold that was made at submission. A waiting job counts as
    *released* once it has been without a hold, so the follower leaves any later hold in place.

    Args:
        released_job_ids: The released jobs that an earlier follower recorded.
        on_released_change: Called with the ids added to, and those removed from, the released jobs.

    Attributes:
        snapshot: None before the first poll.
        task: Polls in the background. The owner starts and stops it.
    """

    def __init__(
        self,
        scheduler: SchedulerBackend,
        poll_s: float,
        released_job_ids: set[str],
        on_released_change: Callable[[set[str], set[str]], None] | None = None,
    ) -> None:
        self.snapshot: ClusterSnapshot | None = None
        self.task = PeriodicTask("Polling the queue", self.refresh_snapshot, poll_s)
        self._scheduler = scheduler
        self._released_ids = released_job_ids  # replaced, never modified, so reads need no lock
        self._on_released_change = on_released_change
        self._lock = threading.Lock()

    def refresh_snapshot(self) -> ClusterSnapshot:
        """Query the scheduler, update the set of released jobs, and store the snapshot."""
        # A job that is released during the query may appear held in the result. It has not been
        # held again, so only earlier releases count.
        previously_released_ids = self._released_ids
        snapshot = self._scheduler.get_snapshot()
        held_ids = snapshot.held_jobs["id"]
        is_held_again = held_ids.isin(previously_released_ids)
        released_ids = {*snapshot.pending_jobs["id"].tolist(), *held_ids[is_held_again].tolist()}
        self._update_released_ids(released_ids, previously_released_ids - released_ids)
        self._log_new_owner_held_jobs(snapshot)
        snapshot = replace(snapshot, held_jobs=snapshot.held_jobs[~is_held_again])
        self.snapshot = snapshot
        return snapshot

    def select_unreleased_jobs(self, job_ids: Iterable[str]) -> list[str]:
        return [job_id for job_id in job_ids if job_id not in self._released_ids]

    def mark_jobs_released(self, job_ids: Iterable[str]) -> None:
        self._update_released_ids(added_ids=set(job_ids), removed_ids=set())

    def _update_released_ids(self, added_ids: set[str], removed_ids: set[str]) -> None:
        with self._lock:
            new_ids = added_ids - self._released_ids
            self._released_ids = (self._released_ids | new_ids) - removed_ids
        if self._on_released_change and (new_ids or removed_ids):
            self._on_released_change(new_ids, removed_ids)

    def _log_new_owner_held_jobs(self, snapshot: ClusterSnapshot) -> None:
        logged_ids = self.snapshot.owner_held_job_ids if self.snapshot else ()
        if new_ids := set(snapshot.owner_held_job_ids).difference(logged_ids):
            logger.warning(
                "Leaving jobs held that were eligible before their hold, or have a --begin: %s",
                format_list(sorted(new_ids), _MAX_LOGGED_JOB_IDS),
            )
