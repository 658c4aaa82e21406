"""The service's entry point: listen on a socket, and run until a stop signal."""

import logging
import os
import resource
import signal
import socket
from contextlib import suppress

from starlette.types import ASGIApp

from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.service.application import Service
from flexhall.service.http.app import create_app
from flexhall.service.http.connection_pool import ConnectionLimits
from flexhall.service.http.limited_server import LimitedServer
from flexhall.service.http.security_middleware import is_loopback

logger = logging.getLogger(__name__)

_MIN_TOKEN_LENGTH = 16
_LISTEN_BACKLOG = 4096


def serve(site: Site, host: str = "127.0.0.1", port: int = 8321) -> None:
    """Take readings, give cooling advice and bid for each block, until SIGINT or SIGTERM.

    Serves the HTTP API and the operator's page, over HTTPS if `FLEXHALL_TLS_CERT` and
    `FLEXHALL_TLS_KEY` are set. Messages go to the logger `flexhall`. Needs the extra `live`, and
    must be called from the main thread.

    Args:
        site: The site. Advice needs its `[cooling]` table, and bids need its `[cluster]`.
        host: The address to listen on. Any but a loopback address needs a secret of at least 16
            characters in the environment variable `FLEXHALL_TOKEN`.
        port: The TCP port, or 0 for any free one.

    Raises:
        InputError: The token is missing or too short, the address cannot be used, or another
            service is running for this site.
    """
    token = _read_and_validate_token(host)
    certificate_path = os.environ.get("FLEXHALL_TLS_CERT")
    service = Service(site)
    with _create_listener(host, port) as listener:
        server = _create_server(create_app(service, token), listener, certificate_path)
        # uvicorn re-raises SIGTERM once it stops. Convert it to KeyboardInterrupt, so that the
        # service still closes.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), service:
            scheme = "https" if certificate_path else "http"
            url_host = f"[{host}]" if listener.family == socket.AF_INET6 else host
            _address, bound_port, *_ = listener.getsockname()
            logger.info("Serving %s at %s://%s:%d/", site.name, scheme, url_host, bound_port)
            server.run()


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_LISTEN_BACKLOG)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from error
    # Nagle's algorithm would delay each response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _create_server(
    app: ASGIApp, listener: socket.socket, certificate_path: str | None
) -> LimitedServer:
    key_path = os.environ.get("FLEXHALL_TLS_KEY")
    if key_path and not certificate_path:
        raise InputError("FLEXHALL_TLS_KEY requires FLEXHALL_TLS_CERT; set both, or neither")
    # Leave half of the file descriptors for the database, the bids and the broker.
    descriptor_limit, _hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    limits = ConnectionLimits(min(ConnectionLimits.max_connections, descriptor_limit // 2))
    try:
        return LimitedServer(app, listener, limits, certificate_path, key_path)
    except OSError as error:
        raise InputError(
            f"cannot load FLEXHALL_TLS_CERT ({certificate_path}) and FLEXHALL_TLS_KEY "
            f"({key_path}): {error}; set them to a PEM certificate and its private key"
        ) from error


def _read_and_validate_token(host: str) -> str | None:
    token = os.environ.get("FLEXHALL_TOKEN", "")
    if not is_loopback(host) and len(token) < _MIN_TOKEN_LENGTH:
        raise InputError(
            f"host {host} is reachable from other machines; set FLEXHALL_TOKEN to a secret of at "
            f"least {_MIN_TOKEN_LENGTH} characters, such as the output of `openssl rand -hex 16`"
        )
    return token or None
