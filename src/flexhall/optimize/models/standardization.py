"""Standardize the trials for the DMKL paper's models, with inputs in [0, 1]."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flexhall.optimize.models.interface import Posterior, TrainingData
from flexhall.optimize.models.padding import pad_rows
from flexhall.utils.arrays import FloatArray

_MIN_TRIALS = 3  # with fewer, the rows from the log are used too


class Scaler(NamedTuple):
    """The affine maps between the original units and the standardized ones.

    Attributes:
        input_low: The value of each input that maps to 0.
        input_span: The range of each input that maps to a length of 1.
        target_mean: The target that maps to 0.
        target_sd: The change of the target that maps to 1.
    """

    input_low: Any
    input_span: Any
    target_mean: Any
    target_sd: Any

    def scale_inputs(self, inputs: Any) -> Any:
        return (inputs - self.input_low) / self.input_span

    def unscale_inputs(self, scaled_inputs: Any) -> Any:
        return self.input_low + scaled_inputs * self.input_span

    def unscale_posterior(self, posterior: Posterior) -> Posterior:
        return Posterior(
            mean=self.target_mean + self.target_sd * posterior.mean,
            sd=self.target_sd * posterior.sd,
            noise_sd=self.target_sd * posterior.noise_sd,
            change_sd=self.target_sd * posterior.change_sd,
        )


class PaddedData(NamedTuple):
    """Standardized rows, followed by zeros. `mask` is 1 for an observed row and 0 for padding."""

    inputs: Any
    targets: Any
    mask: Any


@dataclass(frozen=True)
class StandardizedData:
    """The result of `standardised`.

    Attributes:
        scaler: Converts from and to the original units.
        inputs: Shape (row_count, input_count), with each input's range mapped to [0, 1].
        targets: Shape (row_count,), with mean 0 and variance 1.
    """

    scaler: Scaler
    inputs: FloatArray
    targets: FloatArray


def standardised(data: TrainingData) -> StandardizedData:
    """Select the trials that have a target, and standardize them.

    Args:
        data: The observations. Its rows from the log are kept only if it has under three trials.

    Returns:
        The rows as `inputs` in [0, 1], and `targets` with mean 0 and variance 1.
    """
    has_target = np.isfinite(data.targets)
    is_selected = has_target & ~data.logged
    if is_selected.sum() < _MIN_TRIALS:
        is_selected = has_target
    if is_selected.any():
        inputs = data.inputs[is_selected]
        targets = data.targets[is_selected]
    else:  # one placeholder row, whose NaN mean makes every prediction NaN
        inputs = data.inputs[:1]
        targets = np.full(1, np.nan)
    scaler = Scaler(
        input_low=data.low,
        input_span=data.high - data.low,
        target_mean=targets.mean(),
        target_sd=targets.std() or data.unit,
    )
    scaled_targets = np.nan_to_num((targets - scaler.target_mean) / scaler.target_sd)
    return StandardizedData(scaler, scaler.scale_inputs(inputs), scaled_targets)


def pad_data(data: StandardizedData, block_size: int, dtype: Any = float) -> PaddedData:
    """Pad the rows to the next multiple of `block_size`."""
    row_count = block_size * math.ceil(len(data.targets) / block_size)
    return PaddedData(
        inputs=pad_rows(data.inputs, row_count).astype(dtype),
        targets=pad_rows(data.targets, row_count).astype(dtype),
        mask=pad_rows(np.ones(len(data.targets)), row_count).astype(dtype),
    )
