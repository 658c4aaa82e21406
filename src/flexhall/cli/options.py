"""Declarations of the arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_PORT = 8321


def define_option(name: str, metavar: str, description: str) -> Any:
    return typer.Option(name, metavar=metavar, help=description)


def define_flag(name: str, description: str) -> Any:
    return typer.Option(name, help=description)


def define_argument(metavar: str, description: str) -> Any:
    return typer.Argument(metavar=metavar, help=description)


SiteArgument = Annotated[
    str, define_argument("SITE", "Site file, or the name of a bundled example such as W4.")
]
SignalOption = Annotated[
    Path | None,
    define_option("--signal", "FILE", "Regulation signal. Default: a synthetic signal like RegD."),
]
StateOption = Annotated[
    Path | None,
    define_option("--state", "FILE", "Running and waiting jobs: squeue output, or a table."),
]
PricesOption = Annotated[
    list[Path] | None,
    define_option("--prices", "FILE", "Prices from PJM, NYISO or a plain table. May be repeated."),
]
JobsOption = Annotated[
    Path | None, define_option("--jobs", "LOG", "Replay the arrivals and sizes of this job log.")
]
ContextOption = Annotated[
    list[str] | None,
    define_option(
        "--context",
        "NAME=VALUE",
        "Context, such as the weather, for a cooling model at the meter. May be repeated.",
    ),
]
TraceOption = Annotated[
    Path | None, define_option("--trace", "DIR", "Write every tick and job as CSV files.")
]
ModelOption = Annotated[
    str | None,
    define_option("--model", "FILE", "Trained surrogate model. Default: the bundled model."),
]
SeedOption = Annotated[int, define_option("--seed", "N", "Random seed.")]
ThreadsOption = Annotated[
    int | None,
    define_option(
        "--threads", "N", "Number of threads, which does not affect the result. Default: all cores."
    ),
]
SchedulerOption = Annotated[
    str | None, define_option("--scheduler", "ADDRESS", "Run on this Dask scheduler's workers.")
]
PortOption = Annotated[
    int, define_option("--port", "N", "Port to listen on; 0 selects any free port.")
]
JsonFlag = Annotated[bool, define_flag("--json", "Print only the result, as JSON.")]
ReportOption = Annotated[
    Path | None, define_option("--report", "FILE.html", "Write a self-contained HTML report.")
]
