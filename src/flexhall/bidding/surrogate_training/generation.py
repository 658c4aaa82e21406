"""Generate training samples by simulating bids, in resumable shards."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from flexhall.bidding.readers.signal import resolve_signal
from flexhall.bidding.search.signal_split import validate_splittable_signal
from flexhall.bidding.simulation.chunks import validate_seed
from flexhall.bidding.surrogate.model import Model, resolve_model
from flexhall.bidding.surrogate.training_domain import diagnose_unsupported_site
from flexhall.bidding.surrogate_training.samplers import BoundarySampler, PaperSampler, Sampler
from flexhall.bidding.surrogate_training.shards import (
    FORMAT_VERSION,
    ShardRow,
    build_shard_row,
    format_shard_name,
    serialize_shard,
)
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.tables import TableSource
from flexhall.utils.batch import run_batch
from flexhall.utils.files import PathLike
from flexhall.utils.parallel import resolve_thread_count
from flexhall.utils.progress import ProgressCallback, ignore_progress
from flexhall.utils.spelling import format_spelling_hint

DEFAULT_SAMPLE_COUNTS = {"default": 10_000, "paper": 80_809}  # by preset
MAX_SAMPLES = 2_000_000
SAMPLES_PER_SHARD = 256


@dataclass(frozen=True)
class SamplingSettings:
    """Every setting that determines the content of the samples."""

    sample_count: int
    preset: str
    seed: int
    base_site: Site | None = None  # sampled sites are perturbations of it; None for random sites
    base_signal: Signal | None = None  # likewise for signals
    guide_model: Model | None = None  # bids are sampled near this surrogate's optima


@dataclass(frozen=True)
class GenerationResult:
    """A summary of a run of `generate_samples`.

    Attributes:
        samples: Total number of samples in the directory.
        shards: Total number of shards in the directory.
        shards_kept: Number of those shards that an earlier run wrote.
        seconds: Wall-clock time of this run.
    """

    samples: int
    shards: int
    shards_kept: int
    seconds: float


def generate_samples(
    folder: PathLike,
    *,
    samples: int | None = None,
    preset: str = "default",
    site: Site | None = None,
    signal: Signal | TableSource | None = None,
    guide: Model | PathLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> GenerationResult:
    """Simulate bids, and write them as samples for `train_model` and `evaluate_model`.

    Shards of 256 samples are written atomically, and do not depend on the number of threads or
    workers. Repeating an interrupted call resumes it.

    Args:
        folder: The output directory. It must be empty or from a run with the same settings.
        samples: Number of samples, up to 2,000,000. The default is 10,000, or 80,809 for "paper".
        preset: "default", or "paper" for the sites and bids of section 2.4 of the CONDOR paper.
        site: Sample perturbations of this site. By default, sites are random.
        signal: Sample perturbations of this signal: a `Signal`, a path or a DataFrame. It requires
            `site`. By default, signals are random.
        guide: Sample near the optimal bids of this model, where its errors matter most: a `Model`,
            a path or "bundled". With `site`, the default is the bundled model.
        seed: Seed of all random draws.
        threads: Number of threads. The default is the number of available cores.
        scheduler: The address of a Dask scheduler, such as "tcp://host:8786", whose workers run the
            shards. It requires the `cluster` extra.
        progress: Called with the name of the current stage and its completed share.

    Returns:
        The numbers of samples and shards, and the elapsed time.

    Raises:
        InputError: If an argument is invalid, or `folder` contains the files of another run.
    """
    output_directory = Path(folder)
    sample_count = _resolve_sample_count(preset, samples)
    _validate_site_and_guide(preset, site, guide)
    validate_seed(seed)
    settings = SamplingSettings(
        sample_count=sample_count,
        preset=preset,
        seed=seed,
        base_site=site,
        base_signal=None if signal is None else _resolve_base_signal(site, signal, seed),
        guide_model=resolve_model(guide) if site or guide else None,
    )
    return _generate_missing_shards(
        output_directory,
        settings,
        thread_count=resolve_thread_count(threads),
        scheduler_address=scheduler,
        report_progress=progress or ignore_progress,
    )


def _generate_missing_shards(
    output_directory: Path,
    settings: SamplingSettings,
    thread_count: int,
    scheduler_address: str | None,
    report_progress: ProgressCallback,
) -> GenerationResult:
    sampler = _create_sampler(settings)
    start_s = time.perf_counter()
    sample_indices_by_shard = _split_into_shards(settings.sample_count)
    new_shard_count = run_batch(
        output_directory,
        build_run_manifest(settings),
        partial(_generate_shard, sampler, settings.seed),
        sample_indices_by_shard,
        threads=thread_count,
        scheduler=scheduler_address,
        report_progress=partial(report_progress, "Simulating"),
    )
    existing_shard_count = len(sample_indices_by_shard) - new_shard_count
    return GenerationResult(
        samples=settings.sample_count,
        shards=len(sample_indices_by_shard),
        shards_kept=existing_shard_count,
        seconds=time.perf_counter() - start_s,
    )


def _create_sampler(settings: SamplingSettings) -> Sampler:
    if settings.preset == "paper":
        return PaperSampler()
    return BoundarySampler(settings.base_site, settings.base_signal, settings.guide_model)


def build_run_manifest(settings: SamplingSettings) -> dict[str, Any]:
    """Return the content of plan.json.

    A run only resumes if the text is identical, so the keys and their order must not change.
    """
    site = settings.base_site
    return {
        "format_version": FORMAT_VERSION,
        "samples": settings.sample_count,
        "preset": settings.preset,
        "seed": settings.seed,
        "site": site.model_dump(include={"cluster", "job_types", "market"}) if site else None,
        "signal": _format_signal_digest(settings.base_signal) if settings.base_signal else None,
        "guide": settings.guide_model.digest if settings.guide_model else None,
    }


def _format_signal_digest(signal: Signal) -> str:
    return f"{hashlib.sha256(signal.values.data).hexdigest()[:16]}/{signal.period_s}"


def _resolve_sample_count(preset: str, samples: int | None) -> int:
    if preset not in DEFAULT_SAMPLE_COUNTS:
        hint = format_spelling_hint(preset, DEFAULT_SAMPLE_COUNTS)
        raise InputError(f"unknown preset {preset!r}; {hint}")
    if samples is None:
        return DEFAULT_SAMPLE_COUNTS[preset]
    if not 1 <= samples <= MAX_SAMPLES:
        raise InputError(f"samples must be in [1, {MAX_SAMPLES}], got {samples}")
    return samples


def _validate_site_and_guide(
    preset: str, site: Site | None, guide: Model | PathLike | None
) -> None:
    if preset == "paper" and (site or guide):
        raise InputError("preset 'paper' defines its own sites and bids; omit site and guide")
    if site and (reason := diagnose_unsupported_site(site)):
        raise InputError(f"cannot generate samples for this site: {reason}")


def _resolve_base_signal(site: Site | None, signal: Signal | TableSource, seed: int) -> Signal:
    if site is None:
        raise InputError("signal requires site, whose settings determine how the signal is read")
    base_signal = resolve_signal(site, signal, seed)
    validate_splittable_signal(base_signal)  # before the output directory is created
    return base_signal


def _split_into_shards(sample_count: int) -> dict[str, range]:
    """Return the sample indices of each shard, by file name."""
    return {
        format_shard_name(shard_index): range(start, min(start + SAMPLES_PER_SHARD, sample_count))
        for shard_index, start in enumerate(range(0, sample_count, SAMPLES_PER_SHARD))
    }


def _generate_shard(sampler: Sampler, seed: int, sample_indices: range) -> bytes:
    """Simulate one shard and return its content, which is the same on every worker."""
    rows = _generate_rows(sampler, seed, first_group_id=sample_indices.start)
    return serialize_shard(islice(rows, len(sample_indices)))


def _generate_rows(sampler: Sampler, seed: int, first_group_id: int) -> Iterator[ShardRow]:
    for group_id in count(first_group_id):
        rng = np.random.default_rng([seed, group_id])
        problem = sampler.sample_problem(rng)
        for evaluation in sampler.simulate_bids(problem, rng):
            yield build_shard_row(group_id, problem.site, problem.signal_statistics, evaluation)
