"""A digital twin: a network that replaces the plant as the objective of a study."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.identifiability import check_identifiability, compute_learnable_spans
from flexhall.cooling.data.cleaning import clean_readings
from flexhall.cooling.data.observations import Observations, aggregate_hourly
from flexhall.cooling.data.readings import ReadingTable
from flexhall.errors import InputError
from flexhall.optimize.models.mean_network import MeanNetwork, train_mean_network
from flexhall.optimize.runtime import configure_model_runtime
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S

_TRAINING_SEED = 1  # the optimizer's mean network uses seed 0, and must be independent


@dataclass(frozen=True)
class Twin:
    """Power as a function of the setpoints at one context. Outside the log it extrapolates."""

    setpoint_names: list[str]
    network: MeanNetwork  # maps the setpoints, then the context, to the logarithm of power
    context: FloatArray
    error_share: float  # the mean absolute relative error on the holdout days

    def __call__(self, setpoints: Mapping[str, float]) -> float:
        inputs = np.append([setpoints[name] for name in self.setpoint_names], self.context)
        return float(np.exp(self.network(inputs, np)))


def train_twin(
    cooling: CoolingConfig, log: ReadingTable, context: FloatArray
) -> tuple[Twin, ReadingTable]:
    """Train a twin on every other day, and return it with the other days as the optimizer's log.

    Raises:
        InputError: If the log is too short, or no setpoint moved in it.
    """
    _, day_indices = np.unique(log.times_s // DAY_S, return_inverse=True)
    holdout_log = log.select_rows(day_indices % 2 == 1)
    training = _aggregate_hours_with_power(cooling, log.select_rows(day_indices % 2 == 0))
    holdout = _aggregate_hours_with_power(cooling, holdout_log)

    is_unlearnable = check_identifiability(cooling, training).is_unlearnable
    input_spans = compute_learnable_spans(cooling, training, is_unlearnable)
    with configure_model_runtime():
        network = train_mean_network(
            training.times_s, training.inputs, training.log_power, input_spans, _TRAINING_SEED
        )
    if not (len(holdout) and network.is_input_used[: len(cooling.setpoints)].any()):
        raise InputError(
            "a twin needs a log of at least 100 hours in which the setpoints moved, got "
            f"{len(training) + len(holdout):,} hours with a power reading; "
            "`flexhall cooling status` shows which setpoints moved"
        )

    mean_residual = np.mean(training.log_power - network(training.inputs, np))
    network = network._replace(output_bias=network.output_bias + mean_residual)
    relative_errors = np.expm1(network(holdout.inputs, np) - holdout.log_power)
    error_share = float(np.abs(relative_errors).mean())
    return Twin(cooling.setpoint_names, network, context, error_share), holdout_log


def _aggregate_hours_with_power(cooling: CoolingConfig, log: ReadingTable) -> Observations:
    hourly = aggregate_hourly(cooling, clean_readings(cooling, log))
    return hourly.select_rows(np.isfinite(hourly.log_power))
