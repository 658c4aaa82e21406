"""In-memory implementations of the protocols in `flexhall.adapters.protocols`."""

import threading
import time

import numpy as np
import pandas as pd

from flexhall import FlexhallError
from flexhall.adapters.protocols import (
    PowerLimitState,
    RawReading,
    ReadingBatch,
    UnsafePowerCapError,
)
from support.closed_loop import make_snapshot


class FakeScheduler:
    """One-node jobs of job type 0. A released job runs at once, on a host named as the job."""

    def __init__(self, held_ids=(), running_ids=()):
        self.held_ids = list(held_ids)
        self.running_ids = list(running_ids)
        self._lock = threading.Lock()

    def get_snapshot(self):
        with self._lock:
            job_ids = pd.Series([*self.held_ids, *self.running_ids], dtype=str)
            is_held = np.arange(len(job_ids)) < len(self.held_ids)
        now_s = time.time()
        jobs = pd.DataFrame({"id": job_ids}).assign(
            type=0, nodes=1.0, limit_s=np.inf, submit_s=now_s, start_s=now_s, ready=False
        )
        return make_snapshot(now_s, jobs, is_held=is_held, is_running=~is_held)

    def apply_commands(self, commands):
        with self._lock:
            for command in commands:
                self.held_ids.remove(command.job_id)
                self.running_ids.append(command.job_id)

    def list_nodes(self):
        return [*self.held_ids, *self.running_ids]


class FakePowerActuator:
    """Keeps limits in `limits_w`, and lists each (node, limit) that is written in `writes`.

    Attributes:
        unsafe_nodes: Nodes that a cap could power off.
        unreachable_nodes: Nodes for which every call fails.
        write_unblock_events: By node, an event that a write waits for.
    """

    def __init__(self):
        self.limits_w = {}
        self.writes = []
        self.unsafe_nodes = set()
        self.unreachable_nodes = set()
        self.write_unblock_events = {}

    def get_power_limit(self, node):
        self._require_reachable(node)
        if node in self.unsafe_nodes:
            raise UnsafePowerCapError("unsafe")
        return PowerLimitState(self.limits_w.get(node))

    def set_power_limit(self, node, limit_w):
        self._require_reachable(node)
        if node in self.write_unblock_events:
            self.write_unblock_events[node].wait(30)
        self.limits_w[node] = limit_w
        self.writes.append((node, limit_w))

    def restore_power_limit(self, node, state):
        self.set_power_limit(node, state.limit_w)

    def _require_reachable(self, node):
        if node in self.unreachable_nodes:
            raise FlexhallError("unreachable")


class FakeStandbyActuator:
    def __init__(self):
        self.node_count = None

    def set_standby_node_count(self, node_count):
        self.node_count = node_count


class FakeTelemetrySource:
    """Delivers `batches` when it starts, and nothing afterwards."""

    def __init__(self, *batches):
        self._batches = batches

    def start(self, on_readings):
        for batch in self._batches:
            on_readings(batch)

    def stop(self):
        pass


def make_batch(point, value, timestamp=None, **overrides):
    """Return a batch with one reading, which is fresh unless `overrides` say otherwise."""
    batch = ReadingBatch(
        addressed_points=[point],
        readings=[RawReading(point, value, timestamp)],
        parse_error=None,
        is_retained=False,
        may_be_delayed=False,
        has_backpressure=True,
        acknowledge=lambda: None,
    )
    return batch._replace(**overrides)
