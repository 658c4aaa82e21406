"""Detection of setpoints whose effect on power cannot be identified from the log."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.data.observations import Observations
from flexhall.diagnostics import Diagnostic
from flexhall.utils.arrays import BoolArray, FloatArray
from flexhall.utils.datetimes import DAY_S
from flexhall.utils.text import format_list

_MIN_HOURS = 24
_MONTH_S = 30 * DAY_S
_MAX_MOVE_LIMIT_TO_SD_RATIO = 100  # a setpoint that varies less counts as constant
_COLLINEAR_CORRELATION = 0.8

# Thresholds on the share of a setpoint's variance that the month and the context explain.
_CONFOUNDED_SHARE = 0.5
_CONFOUNDED_SHARE_IF_REVERSED = 0.2  # applies if removing that share reverses the apparent effect
_UNLEARNABLE_SHARE = 0.9


class IdentifiabilityIssue(StrEnum):
    """Why an effect is not identifiable.

    The values are public: they appear in `Effect.doubts`, and in cached log summaries.
    """

    CONSTANT = "still"
    COLLINEAR = "together"
    CONFOUNDED = "season"


@dataclass(frozen=True)
class IdentifiabilityWarning:
    issue: IdentifiabilityIssue
    setpoints: list[str]

    def is_internal_to_group(self, group_members: set[str]) -> bool:
        """Return whether the warning only says that the members of one group move together."""
        return self.issue is IdentifiabilityIssue.COLLINEAR and set(self.setpoints) <= group_members

    def to_diagnostic(self) -> Diagnostic:
        names = format_list(self.setpoints)
        is_single = len(self.setpoints) == 1
        match self.issue:
            case IdentifiabilityIssue.CONSTANT:
                code = "constant_setpoints"
                message = (
                    f"{names} never moved in the log, so no effect or saving can be estimated for "
                    f"{'it' if is_single else 'them'}."
                )
            case IdentifiabilityIssue.COLLINEAR:
                code = "collinear_setpoints"
                message = f"{names} move together in the log, so their effects cannot be separated."
            case IdentifiabilityIssue.CONFOUNDED:
                code = "confounded_setpoints"
                message = (
                    f"{names} moved with the season, the weather or the load, so "
                    f"{'its' if is_single else 'their'} apparent effect is confounded: only "
                    "changes within a month are used."
                )
        return Diagnostic(code, message, setpoints=tuple(self.setpoints))


class Identifiability(NamedTuple):
    warnings: list[IdentifiabilityWarning]
    is_unlearnable: BoolArray  # for each setpoint: it has too little independent variation


def check_identifiability(cooling: CoolingConfig, hourly: Observations) -> Identifiability:
    """Find the setpoints that are constant, collinear or confounded in the log's hourly rows."""
    names = np.array(cooling.setpoint_names)
    if len(hourly) < _MIN_HOURS or not len(names):
        return Identifiability([], is_unlearnable=np.ones(len(names), bool))

    setpoints, contexts = np.split(hourly.inputs, [len(names)], axis=1)
    min_sds = [setpoint.move_limit / _MAX_MOVE_LIMIT_TO_SD_RATIO for setpoint in cooling.setpoints]
    is_constant = setpoints.std(axis=0) < min_sds
    standardized = _standardize_columns(setpoints) * ~is_constant
    residuals, explained_share = _remove_confounders(
        standardized, hourly.times_s, _standardize_columns(contexts)
    )
    # Confounders can reverse an effect's sign: colder air looks cheaper if it was used in winter.
    centered_power = np.ma.masked_invalid(hourly.log_power).anom().filled(0)
    is_reversed = (centered_power @ standardized) * (centered_power @ residuals) < 0
    is_confounded = explained_share > np.where(
        is_reversed, _CONFOUNDED_SHARE_IF_REVERSED, _CONFOUNDED_SHARE
    )

    masks = [
        *((IdentifiabilityIssue.COLLINEAR, mask) for mask in _find_collinear_groups(standardized)),
        (IdentifiabilityIssue.CONFOUNDED, is_confounded),
        (IdentifiabilityIssue.CONSTANT, is_constant),
    ]
    return Identifiability(
        warnings=[
            IdentifiabilityWarning(issue, names[mask].tolist())
            for issue, mask in masks
            if mask.any()
        ],
        is_unlearnable=is_constant | (explained_share > _UNLEARNABLE_SHARE),
    )


def compute_learnable_spans(
    cooling: CoolingConfig, hourly: Observations, is_unlearnable: BoolArray
) -> FloatArray:
    """Compute the width of each input's range, or infinity if a network should exclude it."""
    spans = np.ptp(hourly.inputs, axis=0) if len(hourly) else np.zeros(len(cooling.input_names))
    setpoint_spans = [setpoint.high - setpoint.low for setpoint in cooling.setpoints]
    spans[: len(setpoint_spans)] = np.where(is_unlearnable, 0, setpoint_spans)
    return np.where(spans > 0, spans, np.inf)


def _standardize_columns(values: FloatArray) -> FloatArray:
    sd = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(sd > 0, sd, 1)


def _remove_confounders(
    setpoints: FloatArray, times_s: FloatArray, contexts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Regress the standardized setpoints on the month and on a quadratic in each context value.

    Returns:
        The residuals, with the shape of `setpoints`, and each setpoint's explained variance. The
        latter is adjusted for degrees of freedom, since a short log fits regressors by chance.
    """
    _, month_indices = np.unique((times_s[-1] - times_s) // _MONTH_S, return_inverse=True)
    month_indicators = np.eye(month_indices.max() + 1, dtype=bool)[month_indices]
    regressors = np.column_stack([month_indicators, contexts, contexts**2])
    residuals = setpoints - regressors @ np.linalg.lstsq(regressors, setpoints)[0]
    degrees_of_freedom = max(len(regressors) - regressors.shape[1], 1)
    return residuals, setpoints.var(axis=0) - (residuals**2).sum(axis=0) / degrees_of_freedom


def _find_collinear_groups(standardized: FloatArray) -> list[BoolArray]:
    """Return a mask of the columns in each connected component of strongly correlated columns."""
    row_count, column_count = standardized.shape
    is_correlated = np.abs(standardized.T @ standardized) / row_count > _COLLINEAR_CORRELATION
    components = np.unique(np.linalg.matrix_power(is_correlated, column_count), axis=0)
    return [component for component in components if component.sum() > 1]
