"""The routes `/readings` and `/advice`."""

import asyncio
import threading
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi.concurrency import run_in_threadpool

from flexhall.adapters.protocols import RawReading
from flexhall.cooling.advisor.advice import Advice
from flexhall.cooling.data.readings import Reading
from flexhall.errors import InputError
from flexhall.service.application import Service, serialize_timestamped_advice
from flexhall.service.http.errors import limit_concurrency, require_resource
from flexhall.service.http.schemas import AdviceBody, ReadingsBody, Receipt, StampedAdvice
from flexhall.service.reading_buffer import (
    MAX_PENDING_READINGS,
    MAX_POINT_NAME_LENGTH,
    ReadingBuffer,
)

_MAX_CONCURRENT_PREVIEWS = 4
_STORE_TIMEOUT_S = 30
_MAX_REPORTED_UNUSED_POINTS = 100


def add_cooling_routes(app: FastAPI, service: Service) -> None:
    semaphore = threading.Semaphore(_MAX_CONCURRENT_PREVIEWS)

    @app.post("/readings")
    async def store_readings(body: ReadingsBody) -> Receipt:
        """Respond once all readings are on disk. One invalid reading rejects the whole request.

        The request is idempotent if every reading has a `time`.
        """
        buffer = require_resource(service.reading_buffer, "[cooling]")
        if buffer.pending_count + len(body) > MAX_PENDING_READINGS:
            raise HTTPException(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"at most {MAX_PENDING_READINGS:,} readings may wait to be stored; retry later",
                headers={"Retry-After": "1"},
            )
        readings, unused_points = await run_in_threadpool(_accept_readings, buffer, body)
        await _store_and_wait(buffer, readings)
        return Receipt(len(readings), unused_points[:_MAX_REPORTED_UNUSED_POINTS])

    @app.get("/advice", response_model=StampedAdvice)
    async def get_latest_advice() -> dict[str, Any]:
        """The advice that the service last published."""
        advice_task = require_resource(service.advice_task, "[cooling]")
        advice = require_resource(advice_task.advice, "advice yet")
        return serialize_timestamped_advice(advice, advice_task.advice_time_s)

    @app.post("/advice")
    def preview_advice(body: AdviceBody) -> Advice:
        """Advice for the context in the request. It is neither stored nor published."""
        with limit_concurrency(semaphore):
            advice_task = require_resource(service.advice_task, "[cooling]")
            campaign = require_resource(service.campaign, "[cooling]")
            return advice_task.preview_advice(campaign, body.context, body.current)


def _accept_readings(buffer: ReadingBuffer, body: ReadingsBody) -> tuple[list[Reading], list[str]]:
    """Return the readings to store, and the points that the site file does not name."""
    distinct_points = dict.fromkeys(entry.point for entry in body)
    unused_points = [point for point in distinct_points if not buffer.is_known_point(point)]
    readings = [
        reading
        for entry in body
        if (reading := buffer.accept_reading(RawReading(entry.point, entry.value, entry.time)))
    ]
    if unused_points and not readings:
        raise InputError(
            "the site file names none of these points, such as "
            f"{unused_points[0][:MAX_POINT_NAME_LENGTH]!r}"
        )
    return readings, unused_points


async def _store_and_wait(buffer: ReadingBuffer, readings: list[Reading]) -> None:
    loop = asyncio.get_running_loop()
    stored = asyncio.Event()

    def notify_stored() -> None:
        if not loop.is_closed():  # the buffer's final flush comes after the server has stopped
            loop.call_soon_threadsafe(stored.set)

    buffer.enqueue_readings(readings, on_stored=notify_stored)
    try:
        await asyncio.wait_for(stored.wait(), _STORE_TIMEOUT_S)
    except TimeoutError:
        raise HTTPException(
            HTTPStatus.SERVICE_UNAVAILABLE,
            f"the readings were not stored within {_STORE_TIMEOUT_S} s; send them again",
        ) from None
