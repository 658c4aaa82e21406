"""Fixtures and settings for the whole test suite."""

import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from flexhall.cli import main

# JAX compilation dominates the tests' run time, so trade execution speed for compilation speed.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
)

# JAX and Numba keep millions of live objects, which each full garbage collection must traverse.
gc.set_threshold(50_000)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _isolate_jax_cache(tmp_path_factory, worker_id):
    """Replace the user's cache directory with a temporary one that all xdist workers share."""
    worker_directory = tmp_path_factory.getbasetemp()
    session_directory = worker_directory if worker_id == "master" else worker_directory.parent
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(session_directory / "cache"))
        yield


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """A function that runs a `flexhall` command in `tmp_path` and asserts its exit status.

    The function returns the command's stdout, or its stderr if the expected status is not 0.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(command, expected_status=0):
        monkeypatch.setattr(sys, "argv", ["flexhall", *command.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert exit_info.value.code == expected_status, output.err
        return output.out if expected_status == 0 else output.err

    return run_command


@pytest.fixture
def real_data_directory():
    """The directory of third-party data, which is not distributed with the repository."""
    data_directory = Path(__file__).parents[2] / "shared" / "data"
    if not data_directory.is_dir():
        pytest.skip("requires the third-party files in ../shared/data")
    return data_directory


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text to a file in `tmp_path` and returns its path."""

    def write_text_file(text, name="file", encoding="utf-8"):
        path = tmp_path / name
        path.write_text(text, encoding=encoding)
        return path

    return write_text_file
