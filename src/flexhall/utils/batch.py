"""Resumable batches of tasks, run on local threads or on a Dask cluster.

The process that starts the batch writes each task's result atomically to its own file. A task whose
file exists is complete, so an interrupted batch neither loses nor duplicates a result, and workers
need no shared file system.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import call
from pathlib import Path
from typing import Any, TypeAlias

from flexhall.errors import InputError
from flexhall.utils.files import read_bytes, validate_format_version
from flexhall.utils.outputs import OutputKind, write_output
from flexhall.utils.parallel import map_parallel

TaskFunction: TypeAlias = Callable[[Any], bytes]

PLAN_FILE = "plan.json"
MAX_PLAN_MB = 1
_CONNECT_TIMEOUT_S = 10

# A batch writes only files that were missing, so one that exists is from a concurrent run of it.
_BATCH_FILE = OutputKind(
    matches=lambda path: path.with_name(PLAN_FILE).exists(),
    refusal=f"is in a directory without {PLAN_FILE}; choose an empty directory",
)


def run_batch(
    output_directory: Path,
    plan: dict[str, Any],
    run_task: TaskFunction,
    tasks: Mapping[str, Any],
    *,
    threads: int,
    scheduler: str | None,
    report_progress: Callable[[float], None],
) -> int:
    """Run every task whose result file is missing from `output_directory`, and return their count.

    Args:
        plan: The JSON-serializable settings that determine the results, with a `format_version`.
        run_task: Computes the contents of a result file from a task.
        tasks: The tasks, keyed by the name of their result file.
        threads: Number of local threads. Unused with a `scheduler`.
        scheduler: Address of a Dask scheduler, or None to run locally.
        report_progress: Receives the completed share of all tasks, from 0 to 1.

    Raises:
        InputError: If `output_directory` holds unrelated files or a different plan, or if the Dask
            cluster is unreachable or fails.
    """
    _write_or_validate_plan(output_directory, plan)
    pending_tasks = {
        name: task for name, task in tasks.items() if not (output_directory / name).exists()
    }
    completed_count = len(tasks) - len(pending_tasks)
    report_progress(completed_count / len(tasks))
    if scheduler is None:
        results = _run_on_threads(run_task, pending_tasks, threads)
    else:
        results = _run_on_dask(run_task, pending_tasks, scheduler)
    for name, result in results:
        write_output(output_directory / name, _BATCH_FILE, result)
        completed_count += 1
        report_progress(completed_count / len(tasks))
    return len(pending_tasks)


def _write_or_validate_plan(output_directory: Path, plan: dict[str, Any]) -> None:
    """Write the plan of a new batch, or check that a resumed batch has the same plan."""
    plan_path = output_directory / PLAN_FILE
    plan_json = json.dumps(plan, indent=2) + "\n"
    if not plan_path.exists():
        if any(output_directory.glob("[!.]*")):
            raise InputError(
                f"{output_directory} already contains other files; choose an empty directory"
            )
        write_output(plan_path, _BATCH_FILE, plan_json)
        return
    stored_json = read_bytes(plan_path, MAX_PLAN_MB)
    if stored_json.splitlines() != plan_json.encode().splitlines():
        with suppress(json.JSONDecodeError, UnicodeError):
            validate_format_version(json.loads(stored_json), plan["format_version"], plan_path)
        raise InputError(
            f"{output_directory} was started with other settings, listed in {plan_path}; "
            "use the same settings to resume, or choose an empty directory"
        )


def _run_on_threads(
    run_task: TaskFunction, tasks: Mapping[str, Any], thread_count: int
) -> Iterator[tuple[str, bytes]]:
    return map_parallel(lambda name: (name, run_task(tasks[name])), tasks, thread_count)


def _run_on_dask(
    run_task: TaskFunction, tasks: Mapping[str, Any], scheduler: str
) -> Iterator[tuple[str, bytes]]:
    """Yield each task's name and result on completion. Dask reassigns a lost worker's tasks."""
    try:
        from distributed import Client, KilledWorker, as_completed
        from distributed.client import FutureCancelledError
    except ImportError as error:
        raise InputError("scheduler requires Dask: pip install 'flexhall[cluster]'") from error

    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot connect to a Dask scheduler at {scheduler!r}; "
            "specify its address, such as tcp://host:8786"
        ) from error
    with client:
        # Send the function only once, since it may hold megabytes of data.
        remote_function = client.submit(partial, run_task, pure=False)
        names_by_future = {
            client.submit(call, remote_function, task, pure=False): name
            for name, task in tasks.items()
        }
        try:
            for future in as_completed(names_by_future, loop=client.loop):
                yield names_by_future.pop(future), future.result()
                future.release()
        except (KilledWorker, FutureCancelledError) as error:
            raise InputError(
                f"the Dask cluster failed to run a task: {error} Run the command again to resume"
            ) from error
