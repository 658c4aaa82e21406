"""The models by name. Each imports its libraries only when it is first fitted."""

from importlib import import_module
from typing import Any

import numpy as np

from flexhall.errors import InputError
from flexhall.optimize.models.interface import Model, ModelFitter, TrainingData
from flexhall.utils.spelling import format_spelling_hint


def _create_lazy_fitter(module_name: str, function_name: str, **options: Any) -> ModelFitter:
    def import_and_fit(data: TrainingData) -> Model:
        module = import_module(f"{__package__}.{module_name}")
        return getattr(module, function_name)(data, **options)

    return import_and_fit


_GP_MODULE = "baselines.gaussian_processes"

MODEL_FITTERS = {
    "dmkl": _create_lazy_fitter("dmkl", "fit_dmkl"),
    "dmkl-paper": _create_lazy_fitter(_GP_MODULE, "fit_paper_dmkl"),
    "gp": _create_lazy_fitter(_GP_MODULE, "fit_constant_mean_gp", statistic=np.mean),
    "gp-max": _create_lazy_fitter(_GP_MODULE, "fit_constant_mean_gp", statistic=np.max),
    "gp-min": _create_lazy_fitter(_GP_MODULE, "fit_constant_mean_gp", statistic=np.min),
    "gp-forest": _create_lazy_fitter("baselines.random_forest", "fit_forest_mean_gp"),
    "dkl": _create_lazy_fitter("baselines.neural", "fit_deep_kernel"),
    "hmc": _create_lazy_fitter("baselines.neural", "fit_bayesian_network"),
    "ensemble": _create_lazy_fitter("baselines.neural", "fit_deep_ensemble"),
}


def cooling_model(function: ModelFitter) -> ModelFitter:
    """Register a model of cooling power under the name of the decorated function.

    The name is then valid in a study's `models`, and as the site file's `cooling.model`.

    Args:
        function: Takes a `flexhall.optimize.TrainingData` and returns the fitted model: a
            `jax.tree_util.Partial` that maps inputs of shape (row_count, input_count) to a
            `flexhall.optimize.Posterior`.

    Returns:
        `function`, unchanged.
    """
    MODEL_FITTERS[function.__name__] = function
    return function


def fit_model(name: str, data: TrainingData) -> Model:
    if name not in MODEL_FITTERS:
        hint = format_spelling_hint(name, MODEL_FITTERS)
        raise InputError(f"cooling.model must name a registered model, got {name!r}; {hint}")
    return MODEL_FITTERS[name](data)
