"""Training checkpoints, so that an interrupted run loses at most one epoch.

A checkpoint is a safetensors file. Each tensor is named by its index among the leaves of
(network, optimizer_state).
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from flexhall.bidding.surrogate.network import SurrogateNetwork
from flexhall.errors import InputError
from flexhall.utils.output_kinds import CHECKPOINT
from flexhall.utils.outputs import write_output

_METADATA_KEY = "flexhall"


@dataclass(frozen=True)
class Checkpoint:
    """The state of a training run, and the time and energy it has used, after an epoch."""

    run_signature: str  # only a run with the same signature may resume
    network: SurrogateNetwork
    optimizer_state: Any
    completed_epochs: int = 0
    elapsed_s: float = 0
    energy_j: float = 0

    def get_leaves(self) -> list[jax.Array]:
        """Return the arrays of the network and of the optimizer state, in the stored order."""
        return jax.tree.leaves((self.network, self.optimizer_state))


def format_run_signature(
    *, preset: str, epochs: int, seed: int, initial_model_digest: str | None, dataset_digest: str
) -> str:
    """Identify the settings and the samples of a run. The text is part of the file format."""
    return f"({preset!r}, {epochs!r}, {seed!r}, {initial_model_digest!r}, {dataset_digest!r})"


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    metadata = {
        "plan": checkpoint.run_signature,
        "epochs": checkpoint.completed_epochs,
        "seconds": checkpoint.elapsed_s,
        "joules": checkpoint.energy_j,
    }
    leaves = jax.device_get(checkpoint.get_leaves())
    tensors = {str(index): leaf for index, leaf in enumerate(leaves)}
    content = safetensors.numpy.save(tensors, metadata={_METADATA_KEY: json.dumps(metadata)})
    write_output(path, CHECKPOINT, content)


def read_checkpoint(path: Path, initial: Checkpoint) -> Checkpoint:
    """Read a checkpoint of the run that starts at `initial`, which supplies the tree structure.

    Raises:
        InputError: If the file is invalid, or has another run signature.
    """
    structure: Any = jax.tree.structure((initial.network, initial.optimizer_state))
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = json.loads(file.metadata()[_METADATA_KEY])
            if metadata["plan"] != initial.run_signature:
                raise InputError(
                    f"{path} is from a run with other samples or settings; "
                    "pass the same ones to resume, or delete it to restart"
                )
            leaves = [file.get_tensor(str(index)) for index in range(structure.num_leaves)]
        network, optimizer_state = jax.tree.unflatten(structure, leaves)
        return Checkpoint(
            run_signature=metadata["plan"],
            network=network,
            optimizer_state=optimizer_state,
            completed_epochs=metadata["epochs"],
            elapsed_s=metadata["seconds"],
            energy_j=metadata["joules"],
        )
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a valid checkpoint; delete it to restart") from error
