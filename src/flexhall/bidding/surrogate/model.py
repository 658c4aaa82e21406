"""A trained surrogate model and its safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from flexhall.bidding.search_space import LOG_WEIGHT_RATIOS
from flexhall.bidding.surrogate import layers
from flexhall.bidding.surrogate.signal_statistics import SignalStatistics, compute_signal_statistics
from flexhall.bidding.surrogate.site_features import build_site_features
from flexhall.bidding.surrogate.training_domain import (
    ParameterRanges,
    TrainingDomain,
    compute_parameter_ranges,
    diagnose_unsupported_site,
    find_out_of_range_parameter,
)
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.workload.job_types import Workload, build_workload
from flexhall.config import Site, load_site
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.files import PathLike, validate_format_version
from flexhall.utils.output_kinds import MODEL
from flexhall.utils.outputs import write_output

# The format includes the features in `site_features` and `fluid_model`, and the forward pass.
FORMAT_VERSION = 1

BUNDLED = "bundled"
BUNDLED_MODEL_PATH = Path(__file__).with_name("bundled.safetensors")

_METADATA_KEY = "flexhall"
_MIX_IDS_TENSOR = "mixes"

# The components of a weight's name that differ between `network` and the file.
_STORED_NAME_BY_ATTRIBUTE = {
    "qkv_projection": "project",
    "output_projection": "merge",
    "feed_forward": "feed",
    "hidden_layer": "up",
    "output_layer": "down",
    "conditioning": "tell",
}
_ATTRIBUTE_BY_STORED_NAME = {stored: name for name, stored in _STORED_NAME_BY_ATTRIBUTE.items()}


class _StoredMetadata(BaseModel):
    """The JSON metadata of a model file. The names and the order of the fields are the format."""

    policies: list[str]
    ranges: ParameterRanges
    every_limit: bool
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True, eq=False)
class Model:
    """A trained surrogate of the simulator, as `load_model` returns it.

    Attributes:
        weights: The network's weights, by name.
        scope: The policies and parameter ranges that the model was trained on. Outside
            `scope.ranges`, method "verified" searches the simulator alone and method "condor"
            raises an error.
        mix_ids: The identifier of each job mix in the training set. `evaluate_model` excludes them.
        digest: A hash of the model file's content, as 16 hexadecimal digits.
    """

    weights: layers.Weights
    scope: TrainingDomain
    mix_ids: NDArray[np.int64]

    @property
    def digest(self) -> str:
        return hashlib.sha256(_serialize_model(self)).hexdigest()[:16]

    def save(self, path: PathLike) -> None:
        """Write the model atomically.

        Args:
            path: The safetensors file to write. An earlier model is replaced.

        Raises:
            InputError: If `path` is another kind of file, or cannot be written.
        """
        write_output(path, MODEL, _serialize_model(self))

    def get_unsupported_reason(
        self, site: Site, workload: Workload, signal_statistics: SignalStatistics, policy: str
    ) -> Diagnostic | None:
        """Return why a search problem is outside the training domain, or None if it is inside.

        :meta private:
        """
        if policy not in self.scope.policies:
            return Diagnostic(
                "untrained_policy", f"the model was not trained on policy {policy!r}", policy=policy
            )
        if reason := diagnose_unsupported_site(site):
            return reason
        site_ranges = compute_parameter_ranges(site, workload, signal_statistics)
        return find_out_of_range_parameter(site_ranges, self.scope.ranges)


def load_model(path: PathLike = BUNDLED) -> Model:
    """Read a surrogate model. Passing the result to `bid` avoids reading the file for each bid.

    Args:
        path: A file from `train_model`, or "bundled" for the model that ships with flexhall.

    Returns:
        The model.

    Raises:
        InputError: If `path` is not a valid model file, or has a newer format version.
    """
    if path == BUNDLED:
        return _load_bundled_model()
    hint = "pass a file written by flexhall surrogate train"
    if not Path(path).is_file():
        raise InputError(f"model {path} is not a file; {hint}")
    try:
        model = _read_model_file(path)
        _validate_model(model)
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a valid flexhall model; {hint}") from error
    return model


def resolve_model(model: Model | PathLike | None) -> Model:
    """Return `model`, loading it if it is a path. None selects the bundled model."""
    return model if isinstance(model, Model) else load_model(model or BUNDLED)


@cache
def _load_bundled_model() -> Model:
    return _read_model_file(BUNDLED_MODEL_PATH)


def _serialize_model(model: Model) -> bytes:
    metadata = _StoredMetadata(
        policies=model.scope.policies,
        ranges=model.scope.ranges,
        every_limit=model.scope.predicts_all_constraints,
    )
    tensors = _rename_weights(model.weights, _STORED_NAME_BY_ATTRIBUTE)
    return safetensors.numpy.save(
        {**tensors, _MIX_IDS_TENSOR: model.mix_ids},
        metadata={_METADATA_KEY: metadata.model_dump_json()},
    )


def _read_model_file(path: PathLike) -> Model:
    with safe_open(path, framework="numpy") as file:
        metadata_json = file.metadata()[_METADATA_KEY]
        validate_format_version(json.loads(metadata_json), FORMAT_VERSION, path)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    metadata = _StoredMetadata.model_validate_json(metadata_json)
    mix_ids = tensors.pop(_MIX_IDS_TENSOR)
    return Model(
        weights=_rename_weights(tensors, _ATTRIBUTE_BY_STORED_NAME),
        scope=TrainingDomain(
            policies=metadata.policies,
            ranges=metadata.ranges,
            predicts_all_constraints=metadata.every_limit,
        ),
        mix_ids=mix_ids,
    )


def _rename_weights(weights: layers.Weights, new_names: Mapping[str, str]) -> layers.Weights:
    """Apply `new_names` to each dot-separated component of each weight's name."""
    return {
        ".".join(new_names.get(component, component) for component in name.split(".")): weight
        for name, weight in weights.items()
    }


def _validate_model(model: Model) -> None:
    """Run one prediction, so that an invalid weight or range fails here and not in a search."""
    site = load_site("W6")
    workload = build_workload(site)
    signal = Signal(np.sin(np.arange(100)), period_s=2)
    signal_statistics = compute_signal_statistics(signal, response_delay_s=2)
    model.get_unsupported_reason(site, workload, signal_statistics, model.scope.policies[0])

    features = build_site_features(site, workload, signal_statistics, "deadline")
    points = np.ones((1, LOG_WEIGHT_RATIOS.start + len(features.type_mask)), np.float32)
    with np.errstate(all="ignore"):
        prediction = layers.run_network(model.weights, features, points)
    if not all(np.isfinite(output).all() for output in prediction):
        raise ValueError("the model's predictions are not finite")
