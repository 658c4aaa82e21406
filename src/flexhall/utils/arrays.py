"""Type aliases and helper functions for NumPy arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.float64]
BoolArray: TypeAlias = NDArray[np.bool_]
IndexArray: TypeAlias = NDArray[np.intp]
StructuredArray: TypeAlias = NDArray[Any]  # NumPy has no static type for structured dtypes


def label_values(names: list[str], values: FloatArray) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))


def subsample_values(values: NDArray[Any], sample_count: int) -> NDArray[Any]:
    """Select roughly `sample_count` evenly spaced values, or all of them if there are fewer.

    The stride is odd, so that an alternating pattern in `values` does not bias the sample.
    """
    odd_stride = len(values) // sample_count | 1
    return values[::odd_stride]
