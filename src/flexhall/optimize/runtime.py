"""The precision and threading under which the models run."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import jax
import scipy.linalg  # noqa: F401  (JAX factorizes with SciPy's BLAS, which must be loaded to be limited)
from threadpoolctl import ThreadpoolController

from flexhall.utils.jax_cache import enable_jax_cache

_get_threadpool_controller = cache(ThreadpoolController)


@contextmanager
def configure_model_runtime() -> Iterator[None]:
    """Enable the JAX compilation cache, and run the block in float64 on one BLAS thread.

    The matrices are so small that more threads only add overhead.
    """
    enable_jax_cache()
    with jax.enable_x64(True), _get_threadpool_controller().limit(limits=1, user_api="blas"):
        yield
