"""Commands import only the libraries that they need, which keeps their start-up fast."""

import subprocess
import sys


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "flexhall", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


def test_default_bid_imports_no_jax_optimizer_or_plotting_library():
    modules = list_imported_modules("bid", "W6")
    assert "flexhall.bidding.surrogate.layers" in modules
    assert not modules & {"jax", "scipy.optimize", "matplotlib"}


def test_help_imports_no_heavy_library():
    modules = list_imported_modules("--help")
    assert "typer" in modules
    assert not modules & {"numpy", "pandas", "numba", "pydantic", "matplotlib", "scipy", "jax"}
