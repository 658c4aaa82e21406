"""The sensitivity of the plant's power to one context variable, such as the IT load."""

from dataclasses import dataclass

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.log_summary import LogSummary
from flexhall.cooling.advisor.plant_models import fit_plant_models
from flexhall.cooling.advisor.plant_state import PlantState
from flexhall.errors import InputError
from flexhall.optimize.model_set import OBJECTIVE_COLUMN
from flexhall.optimize.runtime import configure_model_runtime
from flexhall.utils.arrays import label_values

_CENTRAL_DIFFERENCE_SHARE = 0.1


@dataclass(frozen=True)
class PowerResponse:
    """A linearization of the power model at the current setpoints and at `context`."""

    context: dict[str, float]
    power: float
    slope: float  # the change in power for each unit of the context variable
    logged_range: tuple[float, float]  # that variable's minimum and maximum in the training data


def linearize_power(
    cooling: CoolingConfig, log_summary: LogSummary, state: PlantState, context_name: str
) -> PowerResponse:
    """Estimate the slope in `context_name` by a central difference within its logged range.

    Raises:
        InputError: If neither the log nor the trials have a power reading.
    """
    observations = log_summary.reference_observations.append_rows(state.trials)
    if not np.isfinite(observations.log_power).any():
        raise InputError(
            f"{cooling.power_column_names[0]} has no reading to learn from; ingest a log first"
        )
    column = cooling.input_names.index(context_name)
    low = observations.inputs[:, column].min()
    high = observations.inputs[:, column].max()

    current_inputs = np.append(state.setpoints, state.context)
    value = current_inputs[column]
    factors = 1 + _CENTRAL_DIFFERENCE_SHARE * np.array([-1, 1])
    value_below, value_above = np.clip(value * factors, low, high)
    inputs = np.tile(current_inputs, (3, 1))
    inputs[:, column] = [value, value_below, value_above]
    with configure_model_runtime():
        model_set = fit_plant_models(
            cooling, log_summary, state.trials, state.context[None], state.now_s
        )
        log_power = model_set.predict(inputs).mean[:, OBJECTIVE_COLUMN]
    power, power_below, power_above = np.exp(log_power).tolist()
    span = float(value_above - value_below)
    return PowerResponse(
        context=label_values(cooling.context, state.context),
        power=power,
        slope=(power_above - power_below) / span if span else 0.0,
        logged_range=(low, high),
    )
