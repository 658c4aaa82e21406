"""Write output files atomically, replacing only flexhall's earlier output of the same kind.

A command calls `validate_outputs` before it computes anything, so that a refusal loses no result.
Every writer then goes through `open_output`, which applies the same rule.
"""

import glob
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from flexhall.errors import InputError
from flexhall.utils.files import PathLike
from flexhall.utils.temporary_directories import open_temporary_directory

_STANDARD_STREAM_DESCRIPTORS = (1, 2)


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that flexhall writes.

    Attributes:
        matches: Whether an existing, non-empty file is an earlier output that may be replaced.
        refusal: Why any other file is not replaced, and the remedy. It follows the file's path.
    """

    matches: Callable[[Path], bool]
    refusal: str


Output: TypeAlias = tuple[PathLike | None, OutputKind]


def validate_outputs(outputs: Iterable[Output], inputs: Iterable[object] = ()) -> None:
    """Check that every output can be written without loss of data.

    Args:
        outputs: The path and kind of each output. A path of None is skipped.
        inputs: The inputs of the same command. Those that are not paths are skipped.

    Raises:
        InputError: If an output collides with an input or another output, or fails
            `validate_output`.
    """
    input_paths = [_resolve_path(path) for path in inputs if isinstance(path, str | os.PathLike)]
    output_paths: list[Path] = []
    for path, kind in outputs:
        if path is None:
            continue
        target_path = _resolve_path(path)
        if target_path in input_paths or any(
            _do_paths_overlap(target_path, other) for other in output_paths
        ):
            raise InputError(f"{path} is already used by this command; choose another output path")
        validate_output(path, kind)
        output_paths.append(target_path)


def validate_output(path: PathLike, kind: OutputKind) -> None:
    """Raise `InputError` unless `path` is writable, and is absent, empty or a file of `kind`."""
    target_path = _resolve_path(path)
    with _translate_os_errors(path):
        with suppress(FileNotFoundError):
            _validate_existing_file(path, kind)
        directory = next(parent for parent in target_path.parents if parent.exists())
        if not os.access(directory, os.W_OK | os.X_OK):
            raise InputError(f"cannot write {path}: {directory} is read-only; choose another path")


@contextmanager
def open_output(path: PathLike, kind: OutputKind) -> Iterator[Path]:
    """Yield a temporary path, and rename that file to `path` if the block succeeds.

    Symbolic links are followed, missing parent directories are created, and a replaced file's
    permissions are kept.

    Raises:
        InputError: If `path` fails `validate_output`, or an `OSError` occurs in the block.
    """
    validate_output(path, kind)
    target_path = _resolve_path(path)
    with _translate_os_errors(path):
        target_path.parent.mkdir(parents=True, exist_ok=True)
        with open_temporary_directory(target_path.parent) as temporary_directory:
            temporary_path = temporary_directory / target_path.name
            yield temporary_path
            with temporary_path.open("ab") as file:
                os.fsync(file.fileno())
            validate_output(target_path, kind)  # a file may have appeared during the block
            with suppress(OSError):  # the file is new, or its file system has no permissions
                shutil.copymode(target_path, temporary_path)
            temporary_path.replace(target_path)
    remove_unlocked_temporary_files(target_path)


def write_output(path: PathLike, kind: OutputKind, content: str | bytes) -> None:
    """Write a whole file with `open_output`. Text is encoded as UTF-8."""
    with open_output(path, kind) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_unlocked_temporary_files(target_path: Path) -> None:
    """Remove the partial copies of `target_path` that a killed run of version 0.4.0 left."""
    pattern = f".{glob.escape(target_path.name)}.{'[0-9a-f]' * 8}.tmp"
    with suppress(OSError):
        for temporary_path in target_path.parent.glob(pattern):
            temporary_path.unlink()


def _validate_existing_file(path: PathLike, kind: OutputKind) -> None:
    existing_path = Path(path)
    file_status = existing_path.stat()
    if existing_path.is_dir():
        raise InputError(f"cannot write {path}: it is a directory; specify a file name")
    # Replacing the file that a stream is redirected to would discard all that is printed later.
    if _is_standard_stream(file_status):
        raise InputError(
            f"cannot write {path}: it is this program's standard output or error; "
            "specify another file, or print the result with --json"
        )
    if not existing_path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file; specify a file name")
    if file_status.st_size > 0 and not kind.matches(existing_path):
        raise InputError(f"{path} {kind.refusal}")
    if not os.access(existing_path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only; choose another path")


def _is_standard_stream(file_status: os.stat_result) -> bool:
    for descriptor in _STANDARD_STREAM_DESCRIPTORS:
        with suppress(OSError):  # the stream is closed
            if os.path.samestat(file_status, os.fstat(descriptor)):
                return True
    return False


def _do_paths_overlap(first_path: Path, second_path: Path) -> bool:
    """Return whether the paths are equal, or one would have to be a directory of the other."""
    return first_path.is_relative_to(second_path) or second_path.is_relative_to(first_path)


def _resolve_path(path: PathLike) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises `RuntimeError` on a symlink loop


@contextmanager
def _translate_os_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another path") from error
