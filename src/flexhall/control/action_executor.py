"""Apply the controller's decisions to the cluster, and undo them at the end."""

import logging
import threading
from typing import Protocol

import pandas as pd

from flexhall.adapters.protocols import ClusterAdapters, ReleaseJob
from flexhall.config import Site
from flexhall.control.cap_reconciler import CapReconciler
from flexhall.control.controller import Decision
from flexhall.control.journal import Journal
from flexhall.control.queue_monitor import QueueMonitor
from flexhall.control.startup_validation import require_actuators, validate_nodes
from flexhall.errors import FlexhallError
from flexhall.utils.periodic_task import PeriodicTask

logger = logging.getLogger(__name__)

_TASK_INTERVAL_S = 1
_DELAY_SAVE_INTERVAL_S = 10


class Executor(Protocol):
    """The control loop's access to the cluster: an `ActionExecutor` or a `DryRunExecutor`."""

    queue_monitor: QueueMonitor

    def recover_from_crash(self) -> None:
        """Undo what an earlier follower left behind."""

    def start(self) -> None:
        """Check the cluster, take the first snapshot and start the background tasks."""

    def submit_decision(self, decision: Decision) -> None:
        """Hand a decision to the background tasks, without blocking."""

    def submit_capping_delays(self, running_jobs: pd.DataFrame) -> None:
        """Have a background task journal each job's `capping_delay_s`, without blocking."""

    def stop(self) -> None:
        """Stop the background tasks, and undo all actions."""

    def close(self) -> None:
        """Free the worker threads."""


class ActionExecutor:
    """An `Executor` that releases jobs, caps nodes and runs standby jobs.

    Each kind of action has its own background task, so a slow one delays neither the control loop
    nor the other actions.
    """

    def __init__(self, site: Site, adapters: ClusterAdapters, journal: Journal) -> None:
        self.queue_monitor = QueueMonitor(
            adapters.scheduler,
            poll_s=site.follow.poll_s,
            released_job_ids=journal.get_released_job_ids(),
            on_released_change=journal.update_released_job_ids,
        )
        self._site = site
        self._adapters = adapters
        self._journal = journal
        self._release_lock = threading.Lock()
        self._job_ids_to_release: list[str] = []
        self._desired_standby_count = 0
        self._applied_standby_count: int | None = None  # None while unknown
        self._running_jobs: pd.DataFrame | None = None

        self._release_task = PeriodicTask(
            "Releasing jobs", self._release_queued_jobs, _TASK_INTERVAL_S
        )
        self._standby_task = PeriodicTask(
            "Setting standby jobs", self._reconcile_standby_jobs, _TASK_INTERVAL_S
        )
        self._tasks = [
            PeriodicTask(
                "Saving capping delays", self._save_capping_delays, _DELAY_SAVE_INTERVAL_S
            ),
            self.queue_monitor.task,
            self._release_task,
            self._standby_task,
        ]
        self._cap_reconciler: CapReconciler | None = None
        if adapters.power_actuator:
            self._cap_reconciler = CapReconciler(adapters.power_actuator, journal)
            self._tasks.append(self._cap_reconciler.task)

    def recover_from_crash(self) -> None:
        if self._journal.is_active():
            logger.warning(
                "The last follower did not exit cleanly. Lifting its caps and releasing its jobs"
            )
            self.restore_cluster()

    def start(self) -> None:
        require_actuators(self._site, self._adapters)
        self.queue_monitor.refresh_snapshot()
        if self._adapters.power_actuator:
            validate_nodes(self._adapters.power_actuator, self._adapters.scheduler.list_nodes())
        self._journal.set_active(True)
        for task in self._tasks:
            task.start()
        logger.info("Following the bid")

    def submit_decision(self, decision: Decision) -> None:
        if self._cap_reconciler:
            self._cap_reconciler.set_desired_caps(decision.hosts, decision.host_cap_w.tolist())
        if decision.release_job_ids:
            with self._release_lock:
                self._job_ids_to_release += decision.release_job_ids
            self._release_task.request_run()
        self._desired_standby_count = decision.standby_node_count
        self._standby_task.request_run()

    def submit_capping_delays(self, running_jobs: pd.DataFrame) -> None:
        self._running_jobs = running_jobs

    def stop(self) -> None:
        try:
            for task in self._tasks:
                task.stop()
        finally:
            self.restore_cluster()

    def close(self) -> None:
        if self._cap_reconciler:
            self._cap_reconciler.close()

    def restore_cluster(self) -> None:
        """Lift all caps, stop the standby jobs and release all held jobs.

        Raises:
            FlexhallError: At least one of these steps failed. The others were still attempted, and
                the journal stays active.
        """
        self._desired_standby_count = 0
        error_messages = []
        for step in (self._lift_all_caps, self._reconcile_standby_jobs, self._release_all_jobs):
            try:
                step()
            except FlexhallError as error:
                error_messages.append(str(error))
        if error_messages:
            raise FlexhallError("; ".join(error_messages))
        self._journal.set_active(False)

    def _lift_all_caps(self) -> None:
        if self._cap_reconciler:
            self._cap_reconciler.restore_all_limits()
        elif self._journal.get_original_limits():
            raise FlexhallError(
                "the journal lists nodes that may still be capped, but [follow] has neither "
                "redfish_url nor lift_command"
            )

    def _release_all_jobs(self) -> None:
        snapshot = self.queue_monitor.refresh_snapshot()
        try:
            self._release_jobs(snapshot.held_jobs["id"].tolist())
        except FlexhallError:
            # A job that has ended since the snapshot fails the command, so retry once.
            snapshot = self.queue_monitor.refresh_snapshot()
            self._release_jobs(snapshot.held_jobs["id"].tolist())

    def _release_queued_jobs(self) -> None:
        with self._release_lock:
            job_ids = self._job_ids_to_release
            self._job_ids_to_release = []
        self._release_jobs(job_ids)

    def _release_jobs(self, job_ids: list[str]) -> None:
        if unreleased_ids := self.queue_monitor.select_unreleased_jobs(job_ids):
            commands = [ReleaseJob(job_id) for job_id in unreleased_ids]
            self._adapters.scheduler.apply_commands(commands)
            self.queue_monitor.mark_jobs_released(unreleased_ids)

    def _reconcile_standby_jobs(self) -> None:
        actuator = self._adapters.standby_actuator
        node_count = self._desired_standby_count
        if actuator and node_count != self._applied_standby_count:
            self._applied_standby_count = None  # a call that fails may still have taken effect
            actuator.set_standby_node_count(node_count)
            self._applied_standby_count = node_count

    def _save_capping_delays(self) -> None:
        jobs = self._running_jobs
        if jobs is not None:
            delays_s = jobs.set_index("id")["capping_delay_s"]
            self._journal.replace_capping_delays(delays_s[delays_s > 0].to_dict())
