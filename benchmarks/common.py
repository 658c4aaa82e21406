"""Timers and Markdown table output for all benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# A child inherits its parent's peak RSS, so a small intermediate process starts the command.
_LAUNCHER_SOURCE = """
import resource, subprocess, sys, time
start_s = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start_s, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024  # `ru_maxrss` is in KiB on Linux


class TimedCall(NamedTuple):
    result: Any
    duration_s: float


class ProcessUsage(NamedTuple):
    duration_s: float
    peak_memory_mb: float


def time_call(function, *arguments, **options):
    """Call `function` once, and return its result and wall-clock time."""
    start_s = time.perf_counter()
    result = function(*arguments, **options)
    return TimedCall(result, time.perf_counter() - start_s)


def measure_median_s(function, repeat_count):
    """Return the median time of `repeat_count` calls, after one warm-up call."""
    function()
    return np.median([time_call(function).duration_s for _ in range(repeat_count)])


def measure_flexhall_command(arguments, working_directory, environment=None):
    """Run `flexhall` once in a new process, with `environment` added to the current one."""
    executable = Path(sys.executable).with_name("flexhall")
    output = subprocess.check_output(
        [sys.executable, "-c", _LAUNCHER_SOURCE, executable, *arguments],
        cwd=working_directory,
        env=os.environ | (environment or {}),
    )
    duration_s, max_rss = map(float, output.split())
    return ProcessUsage(duration_s, peak_memory_mb=max_rss * _MAXRSS_UNIT_BYTES / 1e6)


def print_header(*column_names):
    print()
    print_row(*column_names)
    print("|---" * len(column_names) + "|")


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def format_true_count(flags):
    """Format booleans as, for example, "17 of 18". `None`, for no verdict, counts as false."""
    return f"{sum(map(bool, flags))} of {len(flags)}"
