"""The `flexhall surrogate` commands: `generate`, `train` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

import flexhall
from flexhall.cli import options
from flexhall.cli.console import format_json, print_written_paths, show_progress
from flexhall.cli.options import define_argument, define_option

app = typer.Typer(
    no_args_is_help=True, help="Train and evaluate the surrogate model of the simulator."
)

SampleDirectoriesArgument = Annotated[
    list[Path], define_argument("DIR...", "Directories of samples written by `generate`.")
]
PresetOption = Annotated[
    str, define_option("--preset", "NAME", "default, or paper for the CONDOR paper's settings.")
]


@app.command("generate")
def generate_samples(
    output_directory: Annotated[Path, define_argument("DIR", "Output directory for the samples.")],
    sample_count: Annotated[
        int | None,
        define_option(
            "--samples", "N", "Number of samples. Default: 10,000, or 80,809 for preset paper."
        ),
    ] = None,
    preset: PresetOption = "default",
    site_source: Annotated[
        str | None, define_option("--site", "SITE", "Sample variations of this site.")
    ] = None,
    signal_path: Annotated[
        Path | None,
        define_option("--signal", "FILE", "With --site: sample variations of this signal."),
    ] = None,
    guide_model_source: Annotated[
        str | None,
        define_option("--guide", "MODEL", "Sample near this model's bids: a file, or bundled."),
    ] = None,
    seed: options.SeedOption = 0,
    threads: options.ThreadsOption = None,
    scheduler: options.SchedulerOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Simulate bids to generate training samples. Run it again to resume."""
    with show_progress() as report_progress:
        result = flexhall.generate_samples(
            output_directory,
            samples=sample_count,
            preset=preset,
            site=flexhall.load_site(site_source) if site_source else None,
            signal=signal_path,
            guide=guide_model_source,
            seed=seed,
            threads=threads,
            scheduler=scheduler,
            progress=report_progress,
        )
    from flexhall.reports.bidding.surrogate import format_generation_summary

    if print_json:
        print(format_json(result))
    else:
        print(format_generation_summary(output_directory, result))


@app.command("train")
def train_model(
    sample_directories: SampleDirectoriesArgument,
    output_path: Annotated[Path, define_option("--out", "MODEL", "Safetensors file to write.")],
    preset: PresetOption = "default",
    epoch_count: Annotated[
        int | None,
        define_option("--epochs", "N", "Number of epochs. Default: 60, or 150 for preset paper."),
    ] = None,
    initial_model_source: Annotated[
        str | None,
        define_option(
            "--start-from", "MODEL", "Initialize with this model's weights: a file, or bundled."
        ),
    ] = None,
    seed: options.SeedOption = 0,
    print_json: options.JsonFlag = False,
) -> None:
    """Train a model on samples. Run it again to resume."""
    with show_progress() as report_progress:
        result = flexhall.train_model(
            sample_directories,
            output_path,
            preset=preset,
            epochs=epoch_count,
            start_from=initial_model_source,
            seed=seed,
            progress=report_progress,
        )
    from flexhall.reports.bidding.surrogate import format_training_summary

    print(format_json(result) if print_json else format_training_summary(result))
    print_written_paths(output_path)


@app.command("evaluate")
def evaluate_model(
    sample_directories: SampleDirectoriesArgument,
    model_source: options.ModelOption = None,
    print_json: options.JsonFlag = False,
) -> None:
    """Evaluate a model on the job mixes that it was not trained on."""
    with show_progress() as report_progress:
        result = flexhall.evaluate_model(sample_directories, model_source, progress=report_progress)
    from flexhall.reports.bidding.surrogate import format_evaluation_summary

    print(format_json(result) if print_json else format_evaluation_summary(result))
