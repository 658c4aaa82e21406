"""Mutual exclusion between long-running processes that share a site's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from flexhall.errors import InputError


@contextmanager
def acquire_process_lock(protected_path: Path, process_name: str) -> Iterator[None]:
    """Hold an exclusive lock on the file `<protected_path>.lock`, without waiting for it.

    The operating system releases the lock when the process exits, even after a crash.

    Raises:
        InputError: Another `process_name` holds the lock, or the lock file cannot be written.
    """
    lock_path = protected_path.with_name(f"{protected_path.name}.lock")
    lock = filelock.FileLock(lock_path, timeout=0, thread_local=False)
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"another {process_name} is running for this site and holds {lock_path}; stop it first"
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot write the lock file {lock_path}: {error.strerror}; choose a writable directory"
        ) from error
    try:
        yield
    finally:
        lock.release()
