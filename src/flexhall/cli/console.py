"""Console output of the commands: results on stdout, and progress and logs on stderr."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flexhall.errors import InputError
from flexhall.utils.text import format_list

if TYPE_CHECKING:
    from flexhall.utils.progress import ProgressCallback

PROGRESS_LINE_INTERVAL_S = 30


def format_json(result: Any) -> str:
    """Format a result dataclass for `--json`. Its field names are the documented keys."""
    return json.dumps(asdict(result), indent=2)


def format_written_paths(paths: list[str]) -> str:
    return f"Wrote {format_list(paths, max_count=len(paths))}"


def print_written_paths(*paths: Path | str | None) -> None:
    """List the paths that are not None on stderr, after everything printed to stdout."""
    if written_paths := [str(path) for path in paths if path]:
        sys.stdout.flush()
        print(format_written_paths(written_paths), file=sys.stderr)


@contextmanager
def show_progress() -> Iterator["ProgressCallback"]:
    """Yield a callback that draws a progress bar on a terminal, or else prints periodic lines."""
    if not sys.stderr.isatty():
        yield _create_progress_printer()
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task_id = bar.add_task("Starting (the first run compiles the simulator)", total=1)
        yield lambda stage, share: bar.update(task_id, description=stage, completed=share)


def _create_progress_printer() -> "ProgressCallback":
    last_print_s = time.monotonic()

    def print_progress(stage: str, completed_share: float) -> None:
        nonlocal last_print_s
        if time.monotonic() > last_print_s + PROGRESS_LINE_INTERVAL_S:
            last_print_s = time.monotonic()
            print(f"{stage}: {completed_share:.0%}", file=sys.stderr)

    return print_progress


def configure_logging() -> None:
    """Send the `flexhall` logger's messages to stderr, for long-running commands."""
    import logging

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("flexhall").setLevel(logging.INFO)


@contextmanager
def explain_missing_live_extra() -> Iterator[None]:
    """Translate a failed import in the block into the command that installs the `live` extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this command requires {error.name}; in flexhall's source directory, run: "
            "pip install '.[live]'"
        ) from error
