"""JAX's persistent compilation cache."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

import jax
from platformdirs import user_cache_path

MIN_CACHED_COMPILE_TIME_S = 0.05


@cache
def enable_jax_cache() -> None:
    """Cache compiled code in the user's cache directory, unless a cache is already configured."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    if cache_directory := _create_cache_directory():
        jax.config.update("jax_compilation_cache_dir", str(cache_directory))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", MIN_CACHED_COMPILE_TIME_S)


def _create_cache_directory() -> Path | None:
    """Return the cache directory, or None if it is not writable."""
    try:
        directory = user_cache_path("flexhall").expanduser() / "jax"
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except (OSError, RuntimeError):  # `expanduser` fails if the user has no home directory
        return None
    return directory
