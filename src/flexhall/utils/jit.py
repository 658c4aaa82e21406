"""Numba decorators with the project's compilation options."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.misc.appdirs import user_cache_dir

_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])

# Code that runs on every tick allocates nothing, so Numba's reference counting (NRT) is disabled.
TICK_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}


def can_cache(function: Callable[..., Any]) -> bool:
    """Return whether Numba has a writable cache directory for `function`.

    Without one, `cache=True` raises an exception. The temporary directory is no substitute, since
    Numba executes what it finds in its cache.
    """
    # For a user with no home directory, Numba's last choice is "~" in the working directory.
    has_user_cache = numba.config.CACHE_DIR or Path(user_cache_dir()).is_absolute()
    if not has_user_cache and not os.access(Path(function.__code__.co_filename).parent, os.W_OK):
        return False
    try:
        numba.njit(cache=True)(function)  # compiles nothing, since there is no signature
    except RuntimeError:
        return False
    return True


def compile_for_signature(signature: Any, **options: Any) -> Callable[[_FunctionT], _FunctionT]:
    """Return a decorator that compiles for `signature` at once, and caches the code on disk."""

    def compile_function(function: _FunctionT) -> _FunctionT:
        decorator = numba.njit(signature, cache=can_cache(function), **options)
        return cast(_FunctionT, decorator(function))

    return compile_function


def jit_compile(function: _FunctionT) -> _FunctionT:
    """Compile `function` on its first call, cache it on disk, and release the GIL while it runs."""
    return cast(_FunctionT, numba.njit(cache=can_cache(function), nogil=True)(function))


def jit_inline(function: _FunctionT) -> _FunctionT:
    """Inline `function` into its compiled callers.

    Define it in the same file as its callers: Numba invalidates a cached function only when that
    function's own source file changes.
    """
    return cast(_FunctionT, numba.njit(forceinline=True, **TICK_OPTIONS)(function))
