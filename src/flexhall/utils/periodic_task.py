"""A background task that repeats on its own thread and survives exceptions."""

import logging
import threading
from collections.abc import Callable

from flexhall.errors import FlexhallError

logger = logging.getLogger(__name__)


class PeriodicTask:
    """Call a function on a daemon thread every `interval_s`, or sooner after `request_run`.

    `last_error` is the message of the latest call's exception, or None if that call succeeded.
    """

    def __init__(self, name: str, function: Callable[[], object], interval_s: float) -> None:
        self.name = name
        self.last_error: str | None = None
        self._function = function
        self._interval_s = interval_s
        self._run_requested = threading.Event()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run_until_stopped, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def request_run(self) -> None:
        """Trigger the next call without waiting for the rest of the interval."""
        self._run_requested.set()

    def stop(self, timeout_s: float | None = None) -> None:
        """Stop repeating, and wait up to `timeout_s` for a call in progress to return."""
        self._is_stopping = True
        self._run_requested.set()
        if self._thread.is_alive():
            self._thread.join(timeout_s)

    def run_once(self) -> None:
        """Call the function on the current thread. An error that repeats is logged only once."""
        try:
            self._function()
            self.last_error = None
        except Exception as error:
            if str(error) != self.last_error:
                is_unexpected = not isinstance(error, FlexhallError)
                logger.error("%s: %s", self.name, error, exc_info=is_unexpected)
            self.last_error = str(error)

    def _run_until_stopped(self) -> None:
        while not self._is_stopping:
            self._run_requested.clear()
            self.run_once()
            if not self._is_stopping:
                self._run_requested.wait(self._interval_s)
