"""The HTTP API's error responses. Each has a JSON body with the field `detail`."""

import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import TypeVar

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from flexhall.errors import FlexhallError, InfeasibleError, InputError

_MAX_REPORTED_ERRORS = 5
_MAX_FIELD_PATH_LENGTH = 200

_T = TypeVar("_T")


def add_error_handlers(app: FastAPI) -> None:
    app.exception_handler(FlexhallError)(_handle_library_error)
    app.exception_handler(RequestValidationError)(_handle_validation_error)


def require_resource(resource: _T | None, description: str) -> _T:
    """Return `resource`, or respond with status 404 if it is None."""
    if resource is None:
        raise HTTPException(HTTPStatus.NOT_FOUND, f"this site has no {description}")
    return resource


@contextmanager
def limit_concurrency(semaphore: threading.Semaphore) -> Iterator[None]:
    """Hold `semaphore`, or respond with status 429 if that would mean waiting."""
    if not semaphore.acquire(blocking=False):
        raise HTTPException(
            HTTPStatus.TOO_MANY_REQUESTS,
            "too many concurrent requests of this type; retry later",
            headers={"Retry-After": "2"},
        )
    try:
        yield
    finally:
        semaphore.release()


def _handle_library_error(_request: Request, error: FlexhallError) -> JSONResponse:
    if isinstance(error, InputError):
        status = HTTPStatus.UNPROCESSABLE_ENTITY
    elif isinstance(error, InfeasibleError):
        status = HTTPStatus.CONFLICT
    else:
        status = HTTPStatus.SERVICE_UNAVAILABLE
    # The message may quote a request's lone surrogate, which UTF-8 cannot encode.
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, status)


async def _handle_validation_error(
    _request: Request, error: RequestValidationError
) -> JSONResponse:
    """List the first invalid fields. FastAPI's default would echo the whole request body."""
    # The frames hold the body in a reference cycle. On a worker thread, this would end a coroutine.
    traceback.clear_frames(error.__traceback__)
    messages = []
    for field_error in error.errors()[:_MAX_REPORTED_ERRORS]:
        field_path = ".".join(map(str, field_error["loc"]))[:_MAX_FIELD_PATH_LENGTH]
        messages.append(f"{field_path}: {field_error['msg']}")
    return JSONResponse({"detail": "; ".join(messages)}, HTTPStatus.UNPROCESSABLE_ENTITY)
