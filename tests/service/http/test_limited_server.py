"""Stalled clients neither block the server nor hold its resources."""

import asyncio
import gc
import http.client
import socket
import ssl
import subprocess
import threading
import time
import tracemalloc
from contextlib import ExitStack, closing, suppress

import pytest
from fastapi import FastAPI
from support.servers import require_programs, wait_until
from support.service import start_app_server

from flexhall.service.http.connection_pool import ConnectionLimits
from flexhall.service.http.errors import add_error_handlers

POST_HEAD = b"POST /count HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
STALLED_REQUESTS = [
    b"",
    b"GET /health HTTP/1.1\r\nHo",
    POST_HEAD + b"Content-Length: 100\r\n\r\n[1,",
    POST_HEAD + b"Transfer-Encoding: chunked\r\n\r\n1\r\n[\r\n",
    b"GET /health HTTP/1.1\r\nHost: x\r\n\r\nGET /hea",
]
STALLED_HANDSHAKES = [b"", b"\x16\x03\x01\x02\x00\x01"]


@pytest.fixture
def app():
    """An application whose route /wait responds only once `app.state.release` is set."""
    app = FastAPI()
    add_error_handlers(app)
    app.state.release = threading.Event()
    app.state.waiting_count = 0

    @app.get("/health")
    async def get_health():
        return "ok"

    @app.post("/count")
    async def count_values(values: list[int]):
        return len(values)

    @app.post("/wait")
    async def wait_for_release(values: list[int]):
        app.state.waiting_count += 1
        while not app.state.release.is_set():
            await asyncio.sleep(0.01)

    return app


@pytest.fixture
def connect():
    """A function that opens a connection to a port, sends bytes, and returns the socket."""
    with ExitStack() as stack:

        def connect_and_send(port, data):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=10))
            client.sendall(data)
            return client

        yield connect_and_send


def format_post(body, path=b"/count", declared_bytes=None):
    length_header = b"Content-Length: %d\r\n\r\n" % (declared_bytes or len(body))
    return POST_HEAD.replace(b"/count", path) + length_header + body


def read_response(client):
    with closing(http.client.HTTPResponse(client)) as response:
        response.begin()
        return response.status, response.read()


def is_closed_by_server(client):
    client.setblocking(False)
    try:
        while client.recv(10_000):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


def wait_until_closed(clients):
    wait_until(lambda: all(map(is_closed_by_server, clients)), "connections to close", timeout_s=4)


def test_stalled_connections_are_evicted_oldest_first(app, connect):
    with start_app_server(app, ConnectionLimits(max_connections=10)) as port:
        stalled = [connect(port, data) for data in STALLED_REQUESTS * 25]
        assert read_response(connect(port, format_post(b"[1,2]"))) == (200, b"2")
        wait_until(
            lambda: sum(not is_closed_by_server(client) for client in stalled) == 9, "evictions"
        )
        wait_until_closed(stalled[:100])


def test_stalled_tls_handshakes_are_evicted(app, connect, tmp_path):
    require_programs("openssl")
    command = (
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost "
        "-keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.create_default_context(cafile=tmp_path / "cert.pem")
    tls_paths = (tmp_path / "cert.pem", tmp_path / "key.pem")
    with start_app_server(app, ConnectionLimits(max_connections=5), *tls_paths) as port:
        stalled = [connect(port, data) for data in STALLED_HANDSHAKES * 10]
        with context.wrap_socket(connect(port, b""), server_hostname="localhost") as client:
            client.sendall(format_post(b"[1,2]"))
            assert read_response(client) == (200, b"2")
        wait_until_closed(stalled[:-4])


def test_stalled_connections_time_out_but_request_in_progress_does_not(app, connect):
    with start_app_server(app, ConnectionLimits(timeout_s=0.3)) as port:
        busy = connect(port, format_post(b"[]", b"/wait"))
        wait_until_closed([connect(port, data) for data in STALLED_REQUESTS])
        app.state.release.set()
        assert read_response(busy) == (200, b"null")


def test_only_sufficient_progress_restarts_timeout(app, connect):
    with start_app_server(app, ConnectionLimits(timeout_s=0.5, min_progress_bytes=100)) as port:
        steady = connect(port, format_post(b"[", declared_bytes=2002))
        trickling = connect(port, format_post(b"[", declared_bytes=2002))
        for _ in range(20):
            time.sleep(0.04)
            steady.sendall(b" " * 100)
            with suppress(ConnectionError):
                trickling.sendall(b" ")
        steady.sendall(b"]")
        assert read_response(steady) == (200, b"0")
        assert is_closed_by_server(trickling)


def test_incomplete_bodies_are_evicted_above_memory_limit(app, connect):
    with start_app_server(app, ConnectionLimits(max_buffered_bytes=2500)) as port:
        stalled = [connect(port, format_post(b" " * 1000, declared_bytes=2000)) for _ in range(5)]
        wait_until_closed(stalled[:3])
        for _ in range(10):  # an answered request no longer counts
            assert read_response(connect(port, format_post(b"[]".ljust(400)))) == (200, b"0")
        assert not any(map(is_closed_by_server, stalled[3:]))


def test_evicted_and_invalid_bodies_are_freed_without_garbage_collection(app, connect):
    body = b" " * 1_000_000
    with start_app_server(app, ConnectionLimits(max_buffered_bytes=1_500_000)) as port:
        read_response(connect(port, format_post(b"{")))  # the first error imports modules
        gc.disable()
        tracemalloc.start()
        try:
            stalled = [connect(port, format_post(body, declared_bytes=10**7)) for _ in range(8)]
            wait_until(lambda: sum(map(is_closed_by_server, stalled)) == 7, "evictions")
            for _ in range(8):
                assert read_response(connect(port, format_post(body)))[0] == 422
            wait_until_closed(stalled)
            allocated_bytes, _peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert allocated_bytes < 4 * len(body)


def test_overload_keeps_requests_in_progress_and_answers_health(app, connect):
    with start_app_server(app, ConnectionLimits(max_connections=4, max_busy_requests=2)) as port:
        busy = [connect(port, format_post(b"[]", b"/wait")) for _ in range(2)]
        wait_until(lambda: app.state.waiting_count == 2, "two requests in progress")
        for _ in range(10):
            connect(port, b"")
        assert read_response(connect(port, format_post(b"[]")))[0] == 503
        assert read_response(connect(port, b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"))[0] == 200
        app.state.release.set()
        assert [read_response(client) for client in busy] == [(200, b"null")] * 2
