"""Temporary directories that a later run removes if their process was killed.

Each directory holds a lock file. The operating system releases the lock when the process ends, for
any reason, so a free lock marks an abandoned directory.
"""

import os
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PREFIX = ".flexhall-"
_SUFFIX = ".tmp"
_LOCK_FILE_NAME = ".flexhall-lock"

# Some shared file systems keep each host's locks to that host, so a lock that appears free may be
# held on another host.
_MIN_OTHER_HOST_AGE_S = 7 * 24 * 3600


@contextmanager
def open_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new private directory, and remove it on exit. Remove abandoned ones first.

    Args:
        parent: Directory in which to create it. The default is the system's temporary directory.
    """
    parent = parent or Path(tempfile.gettempdir())
    remove_abandoned_directories(parent)
    directory = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, parent))
    try:
        with (directory / _LOCK_FILE_NAME).open("xb", buffering=0) as lock_file:
            with suppress(OSError):  # without locks, no directory is ever considered abandoned
                _acquire_lock(lock_file, blocking=True)
                # Written only now, so that no other process removes the directory before the lock.
                lock_file.write(_get_hostname())
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_abandoned_directories(parent: Path) -> None:
    for directory in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        if _is_abandoned(directory):
            shutil.rmtree(directory, ignore_errors=True)


def _is_abandoned(directory: Path) -> bool:
    lock_path = directory / _LOCK_FILE_NAME
    try:
        with lock_path.open("r+b") as lock_file:
            _acquire_lock(lock_file, blocking=False)
            age_s = time.time() - lock_path.stat().st_mtime
            return lock_file.read(1000) == _get_hostname() or age_s > _MIN_OTHER_HOST_AGE_S
    except OSError:  # the lock is held, or the directory is not this user's
        return False


def _acquire_lock(file: BinaryIO, blocking: bool) -> None:
    """Lock `file` until it is closed, or raise `OSError`. The lock also excludes other threads."""
    if sys.platform == "win32":
        raise OSError("flock is not available on Windows")
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)


def _get_hostname() -> bytes:
    return os.fsencode(f"{platform.node()}\n")
