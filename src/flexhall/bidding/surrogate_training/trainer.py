"""Train the surrogate network, on a GPU if JAX has one."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax

from flexhall.bidding.simulation.chunks import validate_seed
from flexhall.bidding.surrogate.model import Model, resolve_model
from flexhall.bidding.surrogate.network import SurrogateNetwork, build_network
from flexhall.bidding.surrogate.training_domain import TrainingDomain, merge_parameter_ranges
from flexhall.bidding.surrogate_training.checkpoint import (
    Checkpoint,
    format_run_signature,
    read_checkpoint,
    write_checkpoint,
)
from flexhall.bidding.surrogate_training.dataset import Dataset, Example, load_datasets
from flexhall.bidding.surrogate_training.losses import LossFunction
from flexhall.bidding.surrogate_training.presets import TrainingPreset, resolve_training_preset
from flexhall.bidding.surrogate_training.shards import Directories
from flexhall.errors import InputError
from flexhall.utils.files import PathLike
from flexhall.utils.jax_cache import enable_jax_cache
from flexhall.utils.output_kinds import CHECKPOINT, MODEL
from flexhall.utils.outputs import validate_outputs
from flexhall.utils.progress import ProgressCallback

# Maps (network, optimizer state, batch) to the updated network and optimizer state.
_TrainingStep = Callable[[SurrogateNetwork, Any, Example], tuple[SurrogateNetwork, Any]]

# The energy estimate assumes typical powers for a busy server core and a data-center GPU.
_CORE_POWER_W = 10
_GPU_POWER_W = 300


@dataclass(frozen=True)
class TrainingResult:
    """A summary of a training run.

    Attributes:
        samples: Number of samples in the training set.
        held_out_samples: Number of samples in the holdout set.
        epochs: Total number of epochs.
        resumed_epochs: Number of those epochs that an earlier, interrupted run completed.
        loss: Mean loss on the training set.
        held_out_loss: Mean loss on the holdout set, or None if it is empty.
        device: The type of device that JAX used.
        seconds: Wall-clock time of all the epochs.
        energy_wh: Estimated energy of all the epochs, at 10 W for a busy core and 300 W for a GPU.
    """

    samples: int
    held_out_samples: int
    epochs: int
    resumed_epochs: int
    loss: float
    held_out_loss: float | None
    device: str
    seconds: float
    energy_wh: float


@dataclass(frozen=True)
class _TrainingRun:
    """The inputs that determine a trained model."""

    preset: TrainingPreset
    seed: int
    training_set: Dataset
    initial_model: Model | None

    def build_optimizer(self) -> optax.GradientTransformation:
        batch_count = self.training_set.count_batches(self.preset.batch_size)
        return self.preset.build_optimizer(batch_count * self.preset.epochs)


def train_model(
    folders: Directories,
    out: PathLike,
    *,
    preset: str = "default",
    epochs: int | None = None,
    start_from: Model | PathLike | None = None,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> TrainingResult:
    """Train a surrogate model on simulated samples.

    The checkpoint `{out}.checkpoint` is written after each epoch. Repeating an interrupted call
    resumes from it, and gives the same model as an uninterrupted run.

    Args:
        folders: One or more directories written by `generate_samples`.
        out: The model file to write. An earlier model is replaced, unless it is `start_from`.
        preset: "default", or "paper" for the CONDOR paper's loss and hyperparameters. A "paper"
            model predicts only that paper's three costs, so method "verified" does not use it.
        epochs: Number of epochs, from 1 to 100,000. The default is 60, or 150 for "paper".
        start_from: A `Model`, a path or "bundled", which supplies the initial weights. By default
            they are random.
        seed: Seed of the initial weights and of the batch order.
        progress: Called with the name of the current stage and its completed share.

    Returns:
        The sample counts, the final losses, and the time and energy used.

    Raises:
        InputError: If an argument or a file is invalid, the checkpoint is from another run, or the
            training diverges.
    """
    training_preset = resolve_training_preset(preset, epochs)
    checkpoint_path = Path(f"{Path(out)}.checkpoint")
    validate_outputs([(out, MODEL), (checkpoint_path, CHECKPOINT)], inputs=[start_from])
    validate_seed(seed)
    enable_jax_cache()
    initial_model = None if start_from is None else resolve_model(start_from)
    training_set, holdout_set = load_datasets(folders, training_preset.is_holdout, progress)
    if not training_set.sample_count:
        raise InputError("every sample is in the holdout set; generate more samples")

    run = _TrainingRun(training_preset, seed, training_set, initial_model)
    checkpoint = _load_or_create_checkpoint(run, checkpoint_path)
    resumed_epochs = checkpoint.completed_epochs
    checkpoint = _train_remaining_epochs(run, checkpoint, checkpoint_path, progress)
    _build_model(run, checkpoint.network).save(out)
    checkpoint_path.unlink()
    return _summarize_run(run, checkpoint, holdout_set, resumed_epochs)


def _load_or_create_checkpoint(run: _TrainingRun, checkpoint_path: Path) -> Checkpoint:
    model = run.initial_model
    run_signature = format_run_signature(
        preset=run.preset.name,
        epochs=run.preset.epochs,
        seed=run.seed,
        initial_model_digest=model.digest if model else None,
        dataset_digest=run.training_set.digest,
    )
    network = build_network(model.weights) if model else SurrogateNetwork(run.seed)
    initial = Checkpoint(run_signature, network, run.build_optimizer().init(network))
    return read_checkpoint(checkpoint_path, initial) if checkpoint_path.exists() else initial


def _train_remaining_epochs(
    run: _TrainingRun,
    checkpoint: Checkpoint,
    checkpoint_path: Path,
    progress: ProgressCallback | None,
) -> Checkpoint:
    """Train from `checkpoint` to the last epoch, writing `checkpoint_path` after each epoch."""
    write_checkpoint(checkpoint_path, checkpoint)  # an unwritable path fails before any training
    take_step = jax.jit(
        partial(_take_gradient_step, run.build_optimizer(), run.preset.loss_function)
    )
    for epoch in range(checkpoint.completed_epochs, run.preset.epochs):
        if progress:
            progress("Training", epoch / run.preset.epochs)
        rng = np.random.default_rng([run.seed, epoch])
        batches = run.training_set.iterate_batches(run.preset.batch_size, rng)
        checkpoint = _train_epoch(checkpoint, take_step, batches)
        if not all(np.isfinite(leaf).all() for leaf in checkpoint.get_leaves()):
            raise InputError(
                f"training diverged to non-finite values in epoch {epoch + 1}, so no model was "
                f"written; delete {checkpoint_path}, then train with another seed or other samples"
            )
        write_checkpoint(checkpoint_path, checkpoint)
    return checkpoint


def _train_epoch(
    checkpoint: Checkpoint, take_step: _TrainingStep, batches: Iterable[Example]
) -> Checkpoint:
    start_s = time.perf_counter()
    start_cpu_s = time.process_time()
    network = checkpoint.network
    optimizer_state = checkpoint.optimizer_state
    for batch in batches:
        network, optimizer_state = take_step(network, optimizer_state, batch)
    jax.block_until_ready((network, optimizer_state))  # so that the timers include every step

    elapsed_s = time.perf_counter() - start_s
    energy_j = _CORE_POWER_W * (time.process_time() - start_cpu_s)
    if jax.default_backend() != "cpu":
        energy_j += _GPU_POWER_W * elapsed_s
    return Checkpoint(
        run_signature=checkpoint.run_signature,
        network=network,
        optimizer_state=optimizer_state,
        completed_epochs=checkpoint.completed_epochs + 1,
        elapsed_s=checkpoint.elapsed_s + elapsed_s,
        energy_j=checkpoint.energy_j + energy_j,
    )


def _take_gradient_step(
    optimizer: optax.GradientTransformation,
    loss_function: LossFunction,
    network: SurrogateNetwork,
    optimizer_state: Any,
    batch: Example,
) -> tuple[SurrogateNetwork, Any]:
    gradients = eqx.filter_grad(_compute_total_loss)(network, loss_function, batch)
    gradients = jax.tree.map(lambda gradient: gradient / batch.bid_mask.size, gradients)
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, network)
    return eqx.apply_updates(network, updates), optimizer_state


@eqx.filter_jit
def _compute_total_loss(
    network: SurrogateNetwork, loss_function: LossFunction, batch: Example
) -> jax.Array:
    predictions = jax.vmap(network)(batch.features, batch.points)
    return (jax.vmap(loss_function)(predictions, batch) * batch.bid_mask).sum()


def _compute_mean_loss(
    network: SurrogateNetwork, preset: TrainingPreset, dataset: Dataset
) -> float:
    total_loss = sum(
        float(_compute_total_loss(network, preset.loss_function, batch))
        for batch in dataset.iterate_batches(preset.batch_size, np.random.default_rng(0))
    )
    return total_loss / dataset.sample_count


def _build_model(run: _TrainingRun, network: SurrogateNetwork) -> Model:
    """Combine the weights of `network` with the training domain and the job mixes of `run`.

    The training domain covers only the training set. The job mixes include those of the initial
    model, so that `evaluate_model` excludes every mix that has influenced the weights.
    """
    training_domain = TrainingDomain(
        policies=sorted(run.training_set.policies),
        ranges=merge_parameter_ranges(run.training_set.site_ranges),
        predicts_all_constraints=run.preset.trains_all_constraints,
    )
    mix_ids = np.array(sorted(run.training_set.mix_ids))
    if run.initial_model:
        mix_ids = np.union1d(mix_ids, run.initial_model.mix_ids)
    return Model(jax.device_get(network.get_weights()), training_domain, mix_ids)


def _summarize_run(
    run: _TrainingRun, checkpoint: Checkpoint, holdout_set: Dataset, resumed_epochs: int
) -> TrainingResult:
    compute_loss = partial(_compute_mean_loss, checkpoint.network, run.preset)
    return TrainingResult(
        samples=run.training_set.sample_count,
        held_out_samples=holdout_set.sample_count,
        epochs=run.preset.epochs,
        resumed_epochs=resumed_epochs,
        loss=compute_loss(run.training_set),
        held_out_loss=compute_loss(holdout_set) if holdout_set.sample_count else None,
        device=jax.devices()[0].device_kind,
        seconds=checkpoint.elapsed_s,
        energy_wh=checkpoint.energy_j / 3600,
    )
