"""The unconstrained minimization problem that every run of a study solves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.log_summary import LogSummary
from flexhall.cooling.advisor.plant_models import LOG_POWER_UNIT, fit_plant_models
from flexhall.cooling.advisor.regions import build_global_region, get_fallback_setpoints
from flexhall.cooling.data.observations import Observations
from flexhall.cooling.study.protocol import StudyProtocol
from flexhall.errors import InputError
from flexhall.optimize.candidates import CandidateEvaluator, append_context
from flexhall.optimize.search_space import FeasibleRegion
from flexhall.utils.arrays import FloatArray, label_values

Objective: TypeAlias = Callable[[Mapping[str, float]], float]


@dataclass(frozen=True)
class StudyProblem:
    """The inputs of a run, which are sent to each worker."""

    cooling: CoolingConfig  # without limits
    objective: Objective  # the function to minimize
    log_summary: LogSummary
    context: FloatArray  # the fixed value of each context variable
    protocol: StudyProtocol

    def build_region(self, center: FloatArray | None = None) -> FeasibleRegion:
        """Build the whole range of the setpoints about `center`, by default the fallback."""
        if center is None:
            center = get_fallback_setpoints(self.cooling)
        return build_global_region(self.cooling, center)

    def evaluate_objective(self, points: FloatArray) -> FloatArray:
        """Call the objective once for each row of `points`."""
        values = []
        for point in points:
            setpoints = label_values(self.cooling.setpoint_names, point)
            value = float(self.objective(setpoints))
            if not np.isfinite(value):
                raise InputError(
                    f"objective must return a finite number, got {value} at {setpoints}"
                )
            values.append(value)
        return np.array(values)

    def fit_evaluator(
        self, model: str, points: FloatArray, values: FloatArray
    ) -> CandidateEvaluator:
        """Fit the named model to the log and to the objective's `values` at `points`."""
        references = self.log_summary.reference_observations
        if len(references) and values.min() <= 0:
            raise InputError(
                "objective must be positive for a site with a log, because it is modeled as that "
                f"log's power, got {values.min():g}"
            )
        now_s = references.times_s.max(initial=0)
        trials = Observations(
            times_s=np.full(len(values), now_s),
            inputs=append_context(points, self.context),
            targets=convert_to_targets(values)[:, None],
            is_logged=np.zeros(len(values), bool),
        )
        cooling = self.cooling.model_copy(update={"model": model})
        model_set = fit_plant_models(
            cooling,
            self.log_summary,
            trials,
            self.context[None],
            now_s,
            training_step_share=self.protocol.training_step_share,
        )
        return CandidateEvaluator(model_set, self.context, margin_sigmas=0.0)


def convert_to_targets(values: FloatArray) -> FloatArray:
    """Convert objective values to model targets.

    Positive values are modeled by their logarithm, as power is. Others are scaled to vary as much
    as that logarithm typically does.
    """
    if values.min() > 0:
        return np.log(values)
    return LOG_POWER_UNIT * values / (values.std() or 1)


def convert_to_objective_values(predictions: FloatArray, values: FloatArray) -> FloatArray:
    """Apply the inverse of `convert_to_targets(values)` to a model's `predictions`."""
    if values.min() > 0:
        return np.exp(predictions)
    return 1 / LOG_POWER_UNIT * predictions * values.std()
