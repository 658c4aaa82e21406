"""The trained networks and sample rows that replace the log when advice is computed."""

import io
import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.context_range import ContextHistory, summarize_context_history
from flexhall.cooling.advisor.identifiability import (
    IdentifiabilityIssue,
    IdentifiabilityWarning,
    check_identifiability,
    compute_learnable_spans,
)
from flexhall.cooling.advisor.regions import get_fallback_setpoints
from flexhall.cooling.data.cleaning import CleanedReadings
from flexhall.cooling.data.limit_bounds import list_limit_bounds
from flexhall.cooling.data.observations import Observations, aggregate_hourly
from flexhall.cooling.data.readings import ReadingTable
from flexhall.optimize.models.mean_network import MeanNetwork, train_mean_network
from flexhall.optimize.runtime import configure_model_runtime
from flexhall.optimize.sampling import sample_farthest_points
from flexhall.utils.arrays import FloatArray, IndexArray
from flexhall.utils.datetimes import DAY_S

_REFERENCE_COUNT = 128
_RECENT_PERIOD_S = 30 * DAY_S
_EVEN_SAMPLE_COUNT = 192
_RECENT_SAMPLE_COUNT = 96


class FallbackCounts(NamedTuple):
    """The observations at the fallback setpoints, and how many of them violated a limit bound."""

    observation_count: int
    violation_count: int


@dataclass(frozen=True)
class LogSummary:
    """What is learned from the log at each ingest, and cached in the database.

    Attributes:
        networks: The prior mean of the logarithm of power, then that of each limit bound.
        reference_observations: Hours of the log that show the models how accurate the networks are.
        sample_readings: Raw rows of the log, against which to detect an invalid sensor in a trial.
        identifiability_warnings: The setpoints whose effects the log cannot identify.
        fallback_counts: For each limit bound, the log's hours and violations at the fallback.
        context_history: How far the context moves while an advice is valid.
    """

    networks: list[MeanNetwork]
    reference_observations: Observations
    sample_readings: ReadingTable
    identifiability_warnings: list[IdentifiabilityWarning]
    fallback_counts: list[FallbackCounts]
    context_history: ContextHistory

    def to_bytes(self) -> bytes:
        """Serialize to an .npz archive, for a cache whose key includes the package version."""
        metadata = [
            list(self.sample_readings.columns),
            [
                {"kind": warning.issue.value, "setpoints": warning.setpoints}
                for warning in self.identifiability_warnings
            ],
            [[counts.observation_count, counts.violation_count] for counts in self.fallback_counts],
        ]
        buffer = io.BytesIO()
        np.savez(
            buffer,
            metadata=json.dumps(metadata),
            sample_readings=np.array(
                [self.sample_readings.times_s, *self.sample_readings.columns.values()]
            ),
            times_s=self.reference_observations.times_s,
            inputs=self.reference_observations.inputs,
            targets=self.reference_observations.targets,
            is_logged=self.reference_observations.is_logged,
            first_weights=np.array([network.first_weights for network in self.networks]),
            first_bias=np.array([network.first_bias for network in self.networks]),
            second_weights=np.array([network.second_weights for network in self.networks]),
            second_bias=np.array([network.second_bias for network in self.networks]),
            output_weights=np.array([network.output_weights for network in self.networks]),
            output_bias=np.array([network.output_bias for network in self.networks]),
            context_statistics=np.array(self.context_history[:-1]),
            context_row_count=self.context_history.row_count,
        )
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "LogSummary":
        arrays = dict(np.load(io.BytesIO(data)))
        column_names, warnings, fallback_counts = json.loads(str(arrays["metadata"]))
        times_s, *columns = arrays["sample_readings"]
        networks = [
            MeanNetwork(
                first_weights=arrays["first_weights"][index],
                first_bias=arrays["first_bias"][index],
                second_weights=arrays["second_weights"][index],
                second_bias=arrays["second_bias"][index],
                output_weights=arrays["output_weights"][index],
                output_bias=arrays["output_bias"][index],
            )
            for index in range(len(arrays["first_weights"]))
        ]
        return cls(
            networks=networks,
            reference_observations=Observations(
                times_s=arrays["times_s"],
                inputs=arrays["inputs"],
                targets=arrays["targets"],
                is_logged=arrays["is_logged"],
            ),
            sample_readings=ReadingTable(times_s, dict(zip(column_names, columns, strict=True))),
            identifiability_warnings=[
                IdentifiabilityWarning(IdentifiabilityIssue(warning["kind"]), warning["setpoints"])
                for warning in warnings
            ],
            fallback_counts=[FallbackCounts(*counts) for counts in fallback_counts],
            context_history=ContextHistory._make(
                [*arrays["context_statistics"], int(arrays["context_row_count"])]
            ),
        )


def build_log_summary(
    cooling: CoolingConfig, log: ReadingTable, cleaned_log: CleanedReadings
) -> LogSummary:
    """Train the mean networks on the log, and select the rows that represent it."""
    hourly = aggregate_hourly(cooling, cleaned_log)
    identifiability = check_identifiability(cooling, hourly)
    input_spans = compute_learnable_spans(cooling, hourly, identifiability.is_unlearnable)
    with configure_model_runtime():
        networks = [
            train_mean_network(hourly.times_s, hourly.inputs, targets, input_spans)
            for targets in hourly.targets.T
        ]
    return LogSummary(
        networks=networks,
        reference_observations=_select_reference_observations(hourly),
        sample_readings=log.select_rows(_select_sample_indices(cooling, cleaned_log)),
        identifiability_warnings=identifiability.warnings,
        fallback_counts=count_fallback_violations(cooling, hourly),
        context_history=summarize_context_history(cooling, hourly),
    )


def count_fallback_violations(
    cooling: CoolingConfig, observations: Observations
) -> list[FallbackCounts]:
    """Count, for each limit bound, the rows within half a move limit of the fallback."""
    setpoints = observations.inputs[:, : len(cooling.setpoints)]
    distances = np.abs(setpoints - get_fallback_setpoints(cooling))
    tolerances = [setpoint.move_limit / 2 for setpoint in cooling.setpoints]
    fallback_levels = observations.levels[(distances < tolerances).all(axis=1)]
    return [
        FallbackCounts(
            observation_count=int(np.isfinite(levels).sum()),
            violation_count=int((levels > bound.ceiling).sum()),
        )
        for levels, bound in zip(fallback_levels.T, list_limit_bounds(cooling), strict=True)
    ]


def _select_reference_observations(hourly: Observations) -> Observations:
    """Select half of the references from the last month, and the rest from the whole log.

    Each part starts with hours that are evenly spaced in time, and then adds the most diverse.
    """
    if not len(hourly):
        return hourly
    recent_start = int(np.searchsorted(hourly.times_s, hourly.times_s[-1] - _RECENT_PERIOD_S))
    recent_indices = recent_start + sample_farthest_points(
        hourly.inputs[recent_start:],
        _space_indices_evenly(recent_start, len(hourly), _REFERENCE_COUNT // 4) - recent_start,
        _REFERENCE_COUNT // 2,
    )
    even_indices = _space_indices_evenly(0, len(hourly), _REFERENCE_COUNT // 8)
    indices = sample_farthest_points(
        hourly.inputs, np.union1d(recent_indices, even_indices), _REFERENCE_COUNT
    )
    indices = np.random.default_rng(0).permutation(indices)  # makes any prefix a fair sample
    references = hourly.select_rows(indices)
    references.log_power[indices < recent_start] = np.nan  # older power is biased by its season
    return references


def _select_sample_indices(cooling: CoolingConfig, cleaned_log: CleanedReadings) -> IndexArray:
    """Select evenly spaced rows, extra recent rows, each input's extremes, and the last changes."""
    row_count = len(cleaned_log.times_s)
    if not row_count:
        return np.arange(0)
    offsets_from_end = np.geomspace(1, row_count, _RECENT_SAMPLE_COUNT).round().astype(np.intp)
    columns = cleaned_log.inputs.T
    index_arrays = [
        _space_indices_evenly(0, row_count, _EVEN_SAMPLE_COUNT),
        row_count - offsets_from_end,
        *map(_find_extreme_indices, columns),
        *map(_find_last_change_indices, columns[: len(cooling.setpoints)]),
    ]
    return np.unique(np.concatenate(index_arrays))


def _find_extreme_indices(values: FloatArray) -> IndexArray:
    """Find the minimum and the maximum, ignoring NaN."""
    return np.argsort(values)[[0, np.isfinite(values).sum() - 1]]


def _find_last_change_indices(values: FloatArray) -> IndexArray:
    """Find the readings just before and after the last change, and the last reading."""
    valid_indices = np.flatnonzero(~np.isnan(values))
    last_change = np.flatnonzero(np.diff(values[valid_indices]))[-1:]
    return np.concatenate(
        [valid_indices[last_change], valid_indices[last_change + 1], valid_indices[-1:]]
    )


def _space_indices_evenly(start: int, stop: int, max_count: int) -> IndexArray:
    return np.unique(np.linspace(start, stop - 1, max_count).round().astype(np.intp))
