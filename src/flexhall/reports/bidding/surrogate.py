"""Terminal summaries of sample generation, and of training and evaluating a surrogate model."""

from pathlib import Path
from typing import TYPE_CHECKING

from flexhall.reports.terminal import format_percent, format_summary
from flexhall.utils.text import format_count

if TYPE_CHECKING:  # training and evaluation import JAX, which sample generation may not need
    from flexhall.bidding.surrogate_training.evaluation import ModelEvaluation
    from flexhall.bidding.surrogate_training.generation import GenerationResult
    from flexhall.bidding.surrogate_training.trainer import TrainingResult


def format_generation_summary(output_directory: Path, result: "GenerationResult") -> str:
    shards = f"{result.shards:,}"
    if result.shards_kept:
        shards += f", including {result.shards_kept:,} reused from an earlier run"
    fields = {"Shards": shards, "Time": f"{result.seconds:,.1f} s"}
    return format_summary(f"{format_count(result.samples, 'sample')} in {output_directory}", fields)


def format_training_summary(result: "TrainingResult") -> str:
    epochs = str(result.epochs)
    if result.resumed_epochs:
        epochs += f", resumed after {result.resumed_epochs}"
    loss = f"{result.loss:.4g}"
    if result.held_out_loss is not None:
        holdout_size = format_count(result.held_out_samples, "holdout sample")
        loss += f", and {result.held_out_loss:.4g} on {holdout_size}"
    fields = {
        "Epochs": epochs,
        "Loss": loss,
        "Time": f"{result.seconds:,.1f} s on {result.device}",
        "Energy": f"about {result.energy_wh:.2g} Wh, estimated from processor time",
    }
    return format_summary(f"Trained on {format_count(result.samples, 'sample')}", fields)


def format_evaluation_summary(evaluation: "ModelEvaluation") -> str:
    """Summarize the error rates and mean absolute errors (MAE) on unseen job mixes."""
    metrics = {
        "Infeasible bids predicted feasible": evaluation.false_feasible_share,
        "Feasible bids predicted infeasible": evaluation.false_infeasible_share,
        "MAE of a job type's late share": evaluation.late_share_error,
        "MAE of the tracking miss share": evaluation.tracking_miss_share_error,
        "MAE of the tracking error, relative to R": evaluation.tracking_error_share_error,
        "MAE of the jobs' power": evaluation.power_share_error,
    }
    table = [
        f"  {label:42}{format_percent(share):>7}"
        for label, share in metrics.items()
        if share is not None
    ]
    mixes = format_count(evaluation.mixes, "job mix", "job mixes")
    title = f"{format_count(evaluation.samples, 'sample')} of {mixes} not used in training"
    fields = {"Feasible": f"{format_percent(evaluation.feasible_share)} of the samples"}
    return format_summary(title, fields, table)
