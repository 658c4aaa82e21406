"""The files of a trace directory, and which of them a new run may replace."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from flexhall.errors import InputError
from flexhall.utils.files import PathLike, read_bytes
from flexhall.utils.outputs import OutputKind, remove_unlocked_temporary_files, validate_outputs
from flexhall.utils.temporary_directories import remove_abandoned_directories

METADATA_FILE_NAME = "run.json"
MAX_METADATA_MB = 50

_TABLE_HEADERS = {
    "power.csv": b"time_s,bid_power_kw,bid_reserve_kw,signal,target_kw,power_kw,standby_kw",
    "types.csv": b"time_s,job_type,running_jobs,cap_w",
    "jobs.csv": b"job_type,arrival_s,start_s,end_s,work",
}
_METADATA_KEYS = {"format_version", "version", "hours", "warmup_hours", "seed", "site", "bid"}

TABLE_FILE_NAMES = tuple(_TABLE_HEADERS)
TRACE_FILE_NAMES = (METADATA_FILE_NAME, *TABLE_FILE_NAMES)


def is_recording(metadata: dict[str, Any]) -> bool:
    """Return whether run.json is from `follow`, which writes it before the first tick."""
    return "metered" in metadata


def _read_metadata_if_present(directory: Path) -> dict[str, Any]:
    """Return the contents of run.json if flexhall wrote it, and otherwise an empty dictionary."""
    path = directory / METADATA_FILE_NAME
    with suppress(InputError, ValueError, RecursionError):
        metadata = json.loads(read_bytes(path, MAX_METADATA_MB)) if path.is_file() else None
        if isinstance(metadata, dict) and metadata.keys() >= _METADATA_KEYS:
            return metadata
    return {}


def _is_simulated_trace_file(path: Path) -> bool:
    path = Path(os.path.realpath(path))  # a link may point into another trace
    metadata = _read_metadata_if_present(path.parent)
    if not metadata or is_recording(metadata) or path.name not in TRACE_FILE_NAMES:
        return False
    header = _TABLE_HEADERS.get(path.name, b"")
    with path.open("rb") as file:
        return file.read(len(header)) == header


SIMULATED_TRACE_FILE = OutputKind(
    _is_simulated_trace_file,
    refusal="already exists and is not part of a trace that flexhall simulated; a recording of "
    "follow or a file of your own is never replaced, so choose another trace directory",
)
RECORDING_METADATA = OutputKind(
    lambda path: is_recording(_read_metadata_if_present(path.parent)),
    refusal="already exists and is not part of this recording; choose another trace directory",
)


def list_trace_outputs(directory: PathLike | None) -> list[tuple[Path, OutputKind]]:
    """Return the files that a simulation would write to `directory`."""
    if directory is None:
        return []
    return [(Path(directory, name), SIMULATED_TRACE_FILE) for name in TRACE_FILE_NAMES]


def validate_trace_directory(directory: PathLike | None) -> None:
    """Raise `InputError` unless a simulation can write its trace there with no loss of data."""
    validate_outputs(list_trace_outputs(directory))


def remove_temporary_files(directory: Path) -> None:
    """Remove what killed runs left in a trace directory."""
    remove_abandoned_directories(directory)
    for name in TRACE_FILE_NAMES:
        remove_unlocked_temporary_files(directory / name)
