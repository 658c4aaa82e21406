"""The `flexhall` command. Each command's module parses arguments, calls the library and prints.

The modules import the library inside their functions, so that `flexhall --help` does not load
NumPy, pandas, pydantic, Numba or JAX.
"""

import atexit
import gc
import sys
from typing import Annotated

import typer

from flexhall.cli import (
    backtest,
    bid,
    cooling,
    demo,
    follow,
    init,
    serve,
    settle,
    simulate,
    site_import,
    surrogate,
)
from flexhall.errors import FlexhallError

# Imports allocate many long-lived objects, which the default threshold of 700 scans repeatedly.
_GC_ALLOCATION_THRESHOLD = 50_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help avoids the slow import of Rich
)
app.command("demo")(demo.run_demo)
app.command("init")(init.write_example_site)
app.command("bid")(bid.create_bid)
app.command("simulate")(simulate.simulate_bid)
app.command("backtest")(backtest.run_backtest)
app.command("settle")(settle.settle_trace)
app.command("serve")(serve.run_service)
app.command("follow")(follow.follow_bid)
app.command("import")(site_import.import_site)
app.add_typer(cooling.app, name="cooling")
app.add_typer(surrogate.app, name="surrogate")


def _print_version_and_exit(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("flexhall"))
        raise typer.Exit


@app.callback()
def declare_global_options(
    print_version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version_and_exit)
    ] = False,
) -> None:
    """Cut a data center's power bill with validated demand-response bids and safe cooling advice.

    Exit status: 0 success, 2 invalid input, 3 no feasible solution.
    """


def main() -> None:
    """Run the `flexhall` command with the arguments in `sys.argv`, and exit.

    A script that registers a policy, program or cooling model and then calls this function is the
    `flexhall` command with those additions.
    """
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)  # skips half a second of garbage collection at exit after Numba
    try:
        app(prog_name="flexhall")
    except FlexhallError as error:
        print(f"flexhall: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
