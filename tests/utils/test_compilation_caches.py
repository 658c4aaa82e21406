"""Compiled code runs uncached, and without warnings, where no cache directory is writable."""

import os
from pathlib import Path

import jax
import numba
import pytest

import flexhall
from flexhall.utils.jax_cache import enable_jax_cache
from flexhall.utils.jit import jit_compile


@pytest.fixture
def block_user_cache(tmp_path, monkeypatch, write_file):
    """Put a file at the user's cache directory, which stops even root from writing in it."""
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(write_file("", "home")))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")


@pytest.fixture
def increment(write_file):
    """A function whose source file is in `tmp_path`."""
    path = write_file("def increment(value): return value + 1", "module.py")
    namespace = {"__name__": __name__}
    exec(compile(path.read_text(), path, "exec"), namespace)
    return namespace["increment"]


def test_numba_compiles_without_writable_cache(increment, block_user_cache, write_file):
    write_file("", "__pycache__")
    assert jit_compile(increment)(1) == 2


def test_numba_caches_in_writable_directory(increment, block_user_cache, tmp_path):
    assert jit_compile(increment).stats.cache_path == str(tmp_path / "__pycache__")


def test_numba_does_not_cache_in_working_directory(increment, tmp_path, monkeypatch, write_file):
    """The installation is read-only, and the user has no home directory."""
    write_file("", "__pycache__")
    monkeypatch.setattr(os, "access", lambda _path, _mode: False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.chdir(tmp_path)
    jit_compile(increment)
    assert not (tmp_path / "~").exists()


def test_only_jit_module_enables_numba_cache_unconditionally():
    paths = Path(flexhall.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if b"cache=True" in path.read_bytes()] == ["jit.py"]


def test_jax_cache_stays_disabled_without_writable_directory(block_user_cache):
    original_directory = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        enable_jax_cache.__wrapped__()
        assert jax.config.values["jax_compilation_cache_dir"] is None
    finally:
        jax.config.update("jax_compilation_cache_dir", original_directory)
