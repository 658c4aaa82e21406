"""Thread-based parallelism, which suffices because the compiled code releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from flexhall.errors import InputError

MAX_PENDING_ITEMS_PER_THREAD = 2

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def resolve_thread_count(threads: int | None) -> int:
    """Validate `threads`, which defaults to the number of cores available to this process."""
    if threads is None:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if threads < 1:
        raise InputError(f"threads must be at least 1, got {threads}")
    return threads


def map_parallel(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Iterator[_Result]:
    """Apply `function` to `items` on a pool of `threads` threads, and yield the results in order.

    Unlike `Executor.map`, this submits only a few items ahead of the consumer, so that memory use
    stays bounded.
    """
    if threads == 1:
        yield from map(function, items)
        return
    pending_futures: deque[Future[_Result]] = deque()
    executor = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending_futures.append(executor.submit(function, item))
            if len(pending_futures) > MAX_PENDING_ITEMS_PER_THREAD * threads:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
