import queue
from unittest.mock import Mock

from flexhall import FlexhallError
from flexhall.utils.periodic_task import PeriodicTask


def test_last_error_is_set_by_a_failure_and_cleared_by_a_success():
    task = PeriodicTask("Testing", Mock(side_effect=[FlexhallError("failed"), None]), interval_s=1)
    task.run_once()
    assert task.last_error == "failed"
    task.run_once()
    assert task.last_error is None


def test_request_run_does_not_wait_for_the_interval():
    calls = queue.Queue()
    task = PeriodicTask("Testing", lambda: calls.put("called"), interval_s=3600)
    task.start()
    calls.get(timeout=30)
    task.request_run()
    assert calls.get(timeout=30) == "called"
    task.stop()
