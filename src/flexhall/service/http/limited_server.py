"""A uvicorn server that accepts its connections into a `ConnectionPool`.

uvicorn has no timeout for headers or bodies, and does not see a connection until its TLS handshake
has finished. Its own `limit_concurrency` rejects new clients, and keeps the stalled ones.
"""

import asyncio
import math
import socket
import time
import traceback
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

import uvicorn
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from flexhall.service.http.connection_pool import Connection, ConnectionLimits, ConnectionPool

_CONNECTION_KEY = "flexhall.connection"  # in the ASGI scope's `state`
_ACCEPT_RETRY_DELAY_S = 0.1
_SHUTDOWN_TIMEOUT_S = 10


class LimitedServer(uvicorn.Server):
    """Serve `app` on `listener` within `limits`, over TLS if there is a `certificate_path`.

    Raises:
        OSError: If the certificate or the key cannot be loaded.
    """

    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        limits: ConnectionLimits,
        certificate_path: str | None = None,
        key_path: str | None = None,
    ) -> None:
        self._listener = listener
        self._pool = ConnectionPool(limits)
        self._tasks: set[asyncio.Task[None]] = set()
        config = uvicorn.Config(
            _RequestTracker(app, self._pool),
            loop="asyncio",  # the pool relies on this loop to close the socket objects
            http=H11Protocol,  # unlike httptools, it limits the size of the headers
            ws="none",
            log_config=None,
            log_level="warning",
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
            ssl_certfile=certificate_path,
            ssl_keyfile=key_path,
        )
        config.load()
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        self._listener.setblocking(False)
        self._accept_task = asyncio.create_task(self._accept_connections())

    async def on_tick(self, counter: int) -> bool:
        self._pool.close_expired_connections(time.monotonic())
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accept_task.cancel()
        await asyncio.wait([self._accept_task])
        self._pool.close_expired_connections(now_s=math.inf)
        await super().shutdown(sockets=[self._listener])

    async def _accept_connections(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client_socket, _address = await loop.sock_accept(self._listener)
            except OSError:  # the client has reset the connection, or no descriptor is free
                await asyncio.sleep(_ACCEPT_RETRY_DELAY_S)
                continue
            connection = self._pool.add_connection(client_socket)
            task = asyncio.create_task(self._start_protocol(connection))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            await asyncio.sleep(0)  # `sock_accept` does not yield while more clients are queued

    async def _start_protocol(self, connection: Connection) -> None:
        app_state = {_CONNECTION_KEY: connection}
        create_protocol = partial(H11Protocol, self.config, self.server_state, app_state)
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                create_protocol, connection.client_socket, ssl=self.config.ssl
            )
        except OSError as error:  # the TLS handshake failed, and the event loop closes the socket
            # A reference cycle would keep the TLS buffers until the next full garbage collection.
            traceback.clear_frames(error.__traceback__)


@dataclass
class _RequestTracker:
    """ASGI middleware that reports the progress of each request to the pool."""

    app: ASGIApp
    pool: ConnectionPool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        pool = self.pool
        connection = scope["state"][_CONNECTION_KEY]
        has_response = False

        async def receive_message() -> Message:
            pool.mark_waiting(connection)
            message = await receive()
            if message["type"] == "http.disconnect":
                # FastAPI's own handling would keep the partial body in a reference cycle.
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT)
            if not message.get("more_body"):
                pool.mark_busy(connection)
            pool.add_body_bytes(connection, len(message.get("body", b"")))
            return message

        async def send_message(message: Message) -> None:
            nonlocal has_response
            has_response = True
            pool.finish_request(connection)
            await send(message)

        is_rejected = pool.is_overloaded and scope["path"] != "/health"
        app = self._create_overload_response() if is_rejected else self.app
        pool.restart_timeout(connection)
        pool.mark_busy(connection)
        try:
            await app(scope, receive_message, send_message)
        finally:
            if not has_response:  # otherwise the connection may have started its next request
                pool.finish_request(connection)

    def _create_overload_response(self) -> JSONResponse:
        detail = f"{self.pool.limits.max_busy_requests} requests are in progress; retry later"
        return JSONResponse(
            {"detail": detail}, HTTPStatus.SERVICE_UNAVAILABLE, headers={"Retry-After": "1"}
        )
