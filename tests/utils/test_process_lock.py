import fcntl

import pytest

from flexhall import InputError
from flexhall.utils.process_lock import acquire_process_lock


def test_lock_is_refused_while_another_holder_has_flock(tmp_path):
    with (tmp_path / "site.db.lock").open("a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        with (
            pytest.raises(InputError, match="another service is running"),
            acquire_process_lock(tmp_path / "site.db", "service"),
        ):
            pass


def test_lock_excludes_flock_until_it_is_released(tmp_path):
    with (tmp_path / "site.db.lock").open("a") as lock_file:
        with acquire_process_lock(tmp_path / "site.db", "service"), pytest.raises(BlockingIOError):
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_unwritable_lock_path_is_an_input_error(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(InputError, match="cannot write the lock file"),
        acquire_process_lock(tmp_path / "file" / "site.db", "service"),
    ):
        pass
