"""Padding of training rows to a fixed count, so that a model compiles once for any data size."""

import numpy as np

from flexhall.utils.arrays import BoolArray, FloatArray


def pad_rows(values: FloatArray | BoolArray, row_count: int) -> FloatArray:
    """Convert `values` to floats, and append rows of zeros up to `row_count`."""
    padded = np.zeros((row_count, *values.shape[1:]))
    padded[: len(values)] = values
    return padded
