"""The training presets "default" and "paper"."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import optax

from flexhall.bidding.surrogate_training.losses import (
    LossFunction,
    compute_default_loss,
    compute_paper_loss,
)
from flexhall.bidding.surrogate_training.shards import SampleGroup
from flexhall.errors import InputError
from flexhall.utils.spelling import format_spelling_hint

MAX_EPOCHS = 100_000


@dataclass(frozen=True)
class TrainingPreset:
    """The hyperparameters, loss and holdout split of a training run."""

    name: str
    epochs: int
    batch_size: int  # in samples
    build_optimizer: Callable[[int], optax.GradientTransformation]  # takes the total step count
    loss_function: LossFunction
    is_holdout: Callable[[SampleGroup], bool]
    trains_all_constraints: bool  # whether the loss covers every constraint output of the network


def _build_default_optimizer(step_count: int) -> optax.GradientTransformation:
    """Return AdamW with gradient clipping, a linear warm-up and a cosine decay."""
    learning_rate = optax.warmup_cosine_decay_schedule(
        init_value=0, peak_value=4e-3, warmup_steps=step_count // 30, decay_steps=step_count
    )
    adamw = optax.adamw(learning_rate, b2=0.99, weight_decay=0.1)
    return optax.chain(optax.clip_by_global_norm(1), adamw)


def _build_paper_optimizer(step_count: int) -> optax.GradientTransformation:
    """Return AdamW with a constant learning rate, whatever `step_count` is."""
    return optax.adamw(learning_rate=1e-4, weight_decay=0.01)


def _is_holdout_mix(group: SampleGroup) -> bool:
    """Hold out 5% of the job mixes."""
    return group.mix_id % 20 == 0


def _is_holdout_signal(group: SampleGroup) -> bool:
    """Hold out 30% of the groups, as the CONDOR paper does. Every job mix is in both sets."""
    return zlib.crc32(group.signal_statistics.quantile_means.tobytes()) % 10 < 3


TRAINING_PRESETS = {
    "default": TrainingPreset(
        name="default",
        epochs=60,
        batch_size=256,
        build_optimizer=_build_default_optimizer,
        loss_function=compute_default_loss,
        is_holdout=_is_holdout_mix,
        trains_all_constraints=True,
    ),
    "paper": TrainingPreset(
        name="paper",
        epochs=150,
        batch_size=512,
        build_optimizer=_build_paper_optimizer,
        loss_function=compute_paper_loss,
        is_holdout=_is_holdout_signal,
        trains_all_constraints=False,
    ),
}


def resolve_training_preset(name: str, epochs: int | None) -> TrainingPreset:
    """Return the preset called `name`, with its number of epochs overridden by `epochs`."""
    if name not in TRAINING_PRESETS:
        raise InputError(f"unknown preset {name!r}; {format_spelling_hint(name, TRAINING_PRESETS)}")
    if epochs is None:
        return TRAINING_PRESETS[name]
    if not 1 <= epochs <= MAX_EPOCHS:
        raise InputError(f"epochs must be in [1, {MAX_EPOCHS}], got {epochs}")
    return replace(TRAINING_PRESETS[name], epochs=epochs)
