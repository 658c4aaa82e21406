"""Bound the time, memory and file descriptors that clients can hold without completing a request.

A connection is busy from the end of a request until its response starts, and is then never closed.
At all other times the server waits for the client: for a TLS handshake, headers or a body, or to
read a response. A waiting connection is closed at its deadline. When a limit is exceeded, the one
with the earliest deadline is evicted, so that stalled clients cannot lock out a new one.
"""

import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter


@dataclass(frozen=True)
class ConnectionLimits:
    """Limits on a server's clients.

    Attributes:
        max_connections: Open connections, including those in a TLS handshake.
        max_busy_requests: Complete requests that wait for their response.
        max_buffered_bytes: Total size of the bodies of all unanswered requests.
        timeout_s: Time to send the headers, to send the next `min_progress_bytes` of the body, or
            to read the response.
        min_progress_bytes: Amount of a body that restarts the timeout.
    """

    max_connections: int = 500
    max_busy_requests: int = 100
    max_buffered_bytes: int = 256_000_000
    timeout_s: float = 20
    min_progress_bytes: int = 16_000


@dataclass(eq=False)
class Connection:
    """A client's socket, with its deadline on the `time.monotonic` clock."""

    client_socket: socket.socket
    deadline_s: float
    body_bytes: int = 0


class ConnectionPool:
    """The open connections of a server. Use it only from the event loop's thread."""

    def __init__(self, limits: ConnectionLimits) -> None:
        self.limits = limits
        self._connections: set[Connection] = set()
        self._busy_connections: set[Connection] = set()  # even if the client has disconnected
        self._buffered_bytes = 0

    @property
    def is_overloaded(self) -> bool:
        return len(self._busy_connections) >= self.limits.max_busy_requests

    def add_connection(self, client_socket: socket.socket) -> Connection:
        """Register a new connection, and evict one if there are then too many."""
        connection = Connection(client_socket, time.monotonic() + self.limits.timeout_s)
        self._connections.add(connection)
        if len(self._connections) > self.limits.max_connections:
            self._remove_closed_connections()
        if len(self._connections) > self.limits.max_connections:
            self._close_connection(min(self._list_waiting(), key=attrgetter("deadline_s")))
        return connection

    def mark_busy(self, connection: Connection) -> None:
        self._busy_connections.add(connection)

    def mark_waiting(self, connection: Connection) -> None:
        self._busy_connections.discard(connection)

    def restart_timeout(self, connection: Connection) -> None:
        connection.deadline_s = time.monotonic() + self.limits.timeout_s

    def add_body_bytes(self, connection: Connection, byte_count: int) -> None:
        """Record part of a body, and evict incomplete bodies if too much is then buffered."""
        if connection not in self._connections:
            return
        step_bytes = self.limits.min_progress_bytes
        if connection.body_bytes % step_bytes + byte_count >= step_bytes:
            self.restart_timeout(connection)
        connection.body_bytes += byte_count
        self._buffered_bytes += byte_count
        while self._buffered_bytes > self.limits.max_buffered_bytes and (
            uploads := [waiting for waiting in self._list_waiting() if waiting.body_bytes]
        ):
            self._close_connection(min(uploads, key=attrgetter("deadline_s")))

    def finish_request(self, connection: Connection) -> None:
        """Wait for the client to read the response, and to send its next request."""
        self._release_body(connection)
        self.restart_timeout(connection)
        self.mark_waiting(connection)

    def close_expired_connections(self, now_s: float) -> None:
        """Close the waiting connections whose deadline is before the monotonic time `now_s`."""
        for connection in self._list_waiting():
            if connection.deadline_s < now_s:
                self._close_connection(connection)

    def _list_waiting(self) -> set[Connection]:
        return self._connections - self._busy_connections

    def _release_body(self, connection: Connection) -> None:
        self._buffered_bytes -= connection.body_bytes
        connection.body_bytes = 0

    def _remove_closed_connections(self) -> None:
        self._connections = {
            connection for connection in self._connections if connection.client_socket.fileno() >= 0
        }

    def _close_connection(self, connection: Connection) -> None:
        self._connections.remove(connection)
        self._release_body(connection)
        # The event loop owns the socket. It reads end-of-file, in any state, and closes it.
        with suppress(OSError):  # the connection is already closed
            connection.client_socket.shutdown(socket.SHUT_RDWR)
