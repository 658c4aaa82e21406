"""Reject requests that lack the token, are cross-origin writes, or are too large."""

import base64
import ipaddress
import secrets
from dataclasses import dataclass
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MAX_BODY_MB = 16
_MAX_BODY_BYTES = _MAX_BODY_MB * 1_000_000
_READ_ONLY_METHODS = ("GET", "HEAD")


@dataclass
class SecurityMiddleware:
    """ASGI middleware. Without a `token`, it accepts only requests for a loopback host name."""

    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        try:
            self._validate_token_or_host(headers)
            if scope["method"] not in _READ_ONLY_METHODS:
                _validate_write_request(headers)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await response(scope, receive, send)
            return
        await self.app(scope, _limit_body_size(receive), send)

    def _validate_token_or_host(self, headers: Headers) -> None:
        if self.token:
            if not secrets.compare_digest(_extract_token(headers), self.token.encode()):
                raise HTTPException(
                    HTTPStatus.UNAUTHORIZED,
                    "send FLEXHALL_TOKEN as Authorization: Bearer, or as the password in a browser",
                    headers={"WWW-Authenticate": 'Basic realm="flexhall"'},
                )
        # With DNS rebinding, another site's name resolves to this machine, which gives that
        # site's pages the same origin as this service.
        elif not is_loopback(_strip_port(headers.get("host", ""))):
            raise HTTPException(
                HTTPStatus.FORBIDDEN,
                "without FLEXHALL_TOKEN, the Host header must be localhost or a loopback address",
            )


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _strip_port(host: str) -> str:
    has_port = ":" in host and host[-1].isdigit()  # an IPv6 address without a port ends in "]"
    return host.rpartition(":")[0] if has_port else host


def _extract_token(headers: Headers) -> bytes:
    """Return the bearer token, or the password of HTTP Basic authentication."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.encode()
    try:
        _username, _, password = base64.b64decode(credentials).partition(b":")
    except ValueError:
        return b""
    return password


def _validate_write_request(headers: Headers) -> None:
    """Guard against cross-site request forgery and oversized bodies."""
    _scheme, _, origin_host = headers.get("origin", "").partition("://")
    if "origin" in headers and origin_host != headers.get("host", ""):
        raise HTTPException(
            HTTPStatus.FORBIDDEN, "cross-origin writes are not allowed: Origin must match Host"
        )
    # A web page can send forms and plain text to any site, but JSON only after a CORS preflight.
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/json":
        raise HTTPException(
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
            f"Content-Type must be application/json, got {media_type[:100]!r}",
        )
    _validate_body_size(int(headers.get("content-length", 0)))


def _limit_body_size(receive: Receive) -> Receive:
    """Wrap `receive` to reject an oversized chunked body, which has no Content-Length."""
    received_bytes = 0

    async def receive_message() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        _validate_body_size(received_bytes)
        return message

    return receive_message


def _validate_body_size(size_bytes: int) -> None:
    if size_bytes > _MAX_BODY_BYTES:
        raise HTTPException(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"the body must be at most {_MAX_BODY_MB} MB; split it into several requests",
        )
