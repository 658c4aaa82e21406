"""A later run removes the temporary files of a killed process, and never those of a live one."""

import os
import platform
import subprocess
import sys
import tempfile

import pytest

from flexhall.utils.output_kinds import BID_REPORT
from flexhall.utils.outputs import write_output
from flexhall.utils.temporary_directories import open_temporary_directory

WRITER_SCRIPT = """
import sys
from flexhall.utils.output_kinds import BID_REPORT
from flexhall.utils.outputs import open_output
with open_output(sys.argv[1], BID_REPORT) as temporary_path:
    temporary_path.write_text("complete")
    print(flush=True)
    input()
"""


@pytest.fixture
def writer_process(tmp_path):
    """A process that is in the middle of writing first.html, until it reads a line."""
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path / "first.html"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def kill_process(process):
    process.kill()
    process.wait()


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_write_removes_temporary_file_of_killed_process(tmp_path, writer_process):
    kill_process(writer_process)
    assert len(list(tmp_path.glob(".*/first.html"))) == 1
    write_output(tmp_path / "second.html", BID_REPORT, "text")
    assert list_names(tmp_path) == ["second.html"]


def test_write_keeps_temporary_file_of_live_process(tmp_path, writer_process):
    (lock_path,) = tmp_path.glob(".*/.*")
    os.utime(lock_path, (0, 0))
    write_output(tmp_path / "second.html", BID_REPORT, "text")
    writer_process.communicate(b"\n")
    assert (tmp_path / "first.html").read_text() == "complete"
    assert list_names(tmp_path) == ["first.html", "second.html"]


def test_directory_of_other_host_is_kept_until_old(tmp_path, writer_process, monkeypatch):
    kill_process(writer_process)
    monkeypatch.setattr(platform, "node", lambda: "other-host")
    with open_temporary_directory(tmp_path):
        pass
    (lock_path,) = tmp_path.glob(".*/.*")
    os.utime(lock_path, (0, 0))
    with open_temporary_directory(tmp_path):
        pass
    assert list_names(tmp_path) == []


def test_directory_of_same_process_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with open_temporary_directory() as first, open_temporary_directory() as second:
        assert set(tmp_path.iterdir()) == {first, second}


def test_user_files_with_similar_names_are_kept(tmp_path):
    (tmp_path / ".flexhall-directory.tmp").mkdir()
    (tmp_path / ".flexhall-file.tmp").write_text("notes")
    with open_temporary_directory(tmp_path):
        pass
    assert list_names(tmp_path) == [".flexhall-directory.tmp", ".flexhall-file.tmp"]


def test_write_removes_only_its_own_temporary_file_of_version_0_4(tmp_path):
    kept_names = [".[a].html.my-notes.tmp", ".a.html.0123abcd.tmp"]
    for name in [*kept_names, ".[a].html.0123abcd.tmp"]:
        (tmp_path / name).write_text("partial")
    write_output(tmp_path / "[a].html", BID_REPORT, "text")
    assert list_names(tmp_path) == [*kept_names, "[a].html"]
