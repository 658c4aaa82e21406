"""Time the commands, the Python API, the HTTP API and the simulator, on generated inputs.

Some rows use the output of an earlier row, which the pattern must then select too. For example,
`simulate` needs `bid`, and the other cooling rows need `cooling ingest` or `Campaign.ingest`.
"""

import argparse
import math
import re
import shlex
from collections import defaultdict
from contextlib import ExitStack
from functools import cached_property, partial
from tempfile import TemporaryDirectory

from bidding_inputs import override_cluster
from common import measure_flexhall_command, measure_median_s, print_header, print_row, time_call
from speed_inputs import INPUT_SEED, SITE, write_input_sets, write_service_site
from testbed import start_service

import flexhall
from flexhall.bidding.simulation.arrivals import PoissonArrivals
from flexhall.bidding.simulation.chunks import CHUNK_HOURS, count_ticks, split_ticks
from flexhall.bidding.simulation.cohort_engine.simulation import create_simulation
from flexhall.bidding.simulation.schedule import run_schedule
from flexhall.bidding.workload.job_types import build_workload

SIZES = (0.1, 1, 10)
TYPICAL_SIZE = 1
PLANT_CONTEXT = {"it_load_kw": 1500, "wet_bulb_c": 12}

# Arguments of `flexhall` by row label, in execution order. `run_command` fills the placeholders.
COMMANDS = {
    "--help": "--help",
    "init": "init new{run}",
    "bid": "bid site.toml --signal signal.csv --out bid.json",
    "bid --prices": "bid site.toml --signal signal.csv --prices prices.csv",
    "bid --state": "bid site.toml --signal signal.csv --state state.csv",
    "bid --report": "bid site.toml --signal signal.csv --report bid.html",
    "simulate": "simulate site.toml --bid bid.json --signal signal.csv",
    "simulate --trace": "simulate site.toml --bid bid.json --hours {hours} --trace trace",
    "settle --report": "settle trace --report run.html",
    "backtest --no-compare": "backtest site.toml --signal signal.csv --no-compare",
    "import": "import jobs.psv --out logged.toml --replace",
    "bid, on that log": "bid logged.toml --out logged.json",
    "bid --state, on that log": "bid logged.toml --state queue.txt",
    "simulate --jobs": "simulate logged.toml --bid logged.json --jobs logged.jobs.parquet",
    "surrogate generate": "surrogate generate samples{run} --samples {sample_count}",
    "surrogate evaluate": "surrogate evaluate samples0",
    "surrogate train, 2 epochs": "surrogate train samples0 --epochs 2 --out model{run}",
    "cooling ingest": "cooling ingest plant.toml history.csv --replace",
    "cooling suggest": "cooling suggest plant.toml {context}",
    "cooling record": "cooling record plant.toml {trial_readings}",
    "cooling status --report": "cooling status plant.toml --report status.html",
    "cooling savings": "cooling savings plant.toml",
    "cooling export": "cooling export plant.toml --out export",
    "bid --method condor": "bid site.toml --method condor",
    "demo": "demo",
    "cooling study --preset quick": "cooling study plant.toml --preset quick --out study{run}",
}
SINGLE_SIZE_COMMANDS = {
    "--help",
    "init",
    "bid --method condor",
    "demo",
    "cooling study --preset quick",
}
COLD_START_COMMANDS = {
    "bid",
    "bid --method condor",
    "simulate",
    "cooling ingest",
    "cooling suggest",
    "demo",
}

# By row label: a function that does the untimed setup on `Fixtures`, and returns the call to time.
CALL_FACTORIES = {
    "read_signal": lambda fixtures: partial(flexhall.read_signal, fixtures.path / "signal.csv"),
    "read_prices": lambda fixtures: partial(flexhall.read_prices, fixtures.path / "prices.csv"),
    "read_jobs": lambda fixtures: partial(flexhall.read_jobs, fixtures.path / "jobs.psv"),
    "bid": lambda fixtures: partial(flexhall.bid, SITE, fixtures.signal),
    "bid, from a state": lambda fixtures: partial(
        flexhall.bid, SITE, fixtures.signal, state=fixtures.path / "state.csv"
    ),
    "bid, condor unchecked": lambda fixtures: partial(
        flexhall.bid, SITE, flexhall.synthetic_signal(seed=INPUT_SEED), method="condor", check=False
    ),
    "simulate": lambda fixtures: partial(
        flexhall.simulate, SITE, flexhall.bid(SITE, fixtures.signal), fixtures.signal
    ),
    "Campaign.ingest": lambda fixtures: partial(
        fixtures.campaign.ingest, fixtures.path / "history.csv", replace=True
    ),
    "Campaign.suggest": lambda fixtures: partial(fixtures.campaign.suggest, PLANT_CONTEXT),
    "Campaign.record": lambda fixtures: partial(fixtures.campaign.record, fixtures.trial_readings),
    "Campaign.status": lambda fixtures: fixtures.campaign.status,
}

ENGINE_HOURS = 48
ENGINE_SERVER_COUNTS = (500, 100_000)
ENGINE_BIDS_W_PER_SERVER = {"deadline": (274, 84), "aqa": (312, 44), "priority": (312, 44)}  # P, R


class Fixtures:
    """The objects that the Python calls on one input set share. Each is created on first use."""

    def __init__(self, inputs, exit_stack):
        self.path = inputs.directory
        self.trial_readings = inputs.trial_readings
        self._exit_stack = exit_stack

    @cached_property
    def signal(self):
        return flexhall.read_signal(self.path / "signal.csv")

    @cached_property
    def campaign(self):
        return self._exit_stack.enter_context(flexhall.Campaign(self.path / "plant.toml"))


def format_sizes(input_sets):
    return [f"{inputs.size:g}x" for inputs in input_sets]


def format_assignments(values):
    return " ".join(f"{name}={value}" for name, value in values.items())


def run_command(label, inputs, run_index=0, environment=None):
    """Run a row of `COMMANDS`. Commands that do not overwrite put `run_index` in their output."""
    command_line = COMMANDS[label].format(
        run=run_index,
        hours=24 * inputs.size,
        sample_count=round(500 * inputs.size),
        context=format_assignments(PLANT_CONTEXT),
        trial_readings=format_assignments(inputs.trial_readings),
    )
    return measure_flexhall_command(shlex.split(command_line), inputs.directory, environment)


def measure_cold_start_s(label, inputs):
    """Time a command with empty Numba and JAX compilation caches."""
    with TemporaryDirectory() as cache_directory:
        environment = {"NUMBA_CACHE_DIR": cache_directory, "XDG_CACHE_HOME": cache_directory}
        return run_command(label, inputs, run_index=1, environment=environment).duration_s


def measure_single_size_s(label, inputs):
    # The first run of a cold-start command may still have to fill the default caches.
    run_count = 2 if label in COLD_START_COMMANDS else 1
    return min(run_command(label, inputs, run_index).duration_s for run_index in range(run_count))


def benchmark_commands(labels, input_sets):
    """Cold starts and single-size commands use the typical size, or the smallest without it."""
    reference = next(
        (inputs for inputs in input_sets if inputs.size == TYPICAL_SIZE), input_sets[0]
    )
    print_header(
        "Command, seconds",
        *format_sizes(input_sets),
        f"Memory at {input_sets[-1].size:g}x, MB",
        f"{reference.size:g}x, first run",
    )
    for label in labels:
        cold_start_cell = ""
        if label in COLD_START_COMMANDS:
            cold_start_cell = f"{measure_cold_start_s(label, reference):.1f}"
        if label in SINGLE_SIZE_COMMANDS:
            duration = f"{measure_single_size_s(label, reference):.1f}"
            duration_cells = [duration if inputs is reference else "" for inputs in input_sets]
            memory_cell = ""
        else:
            run_command(label, input_sets[0], run_index=1)  # fills the caches
            usages = [run_command(label, inputs) for inputs in input_sets]
            duration_cells = [f"{usage.duration_s:.1f}" for usage in usages]
            memory_cell = f"{usages[-1].peak_memory_mb:,.0f}"
        print_row(f"`{label}`", *duration_cells, memory_cell, cold_start_cell)


def print_milliseconds_row(label, durations_s):
    print_row(f"`{label}`", *(f"{1000 * duration_s:,.0f}" for duration_s in durations_s))


def benchmark_python_calls(labels, input_sets):
    """Print the shorter time of two calls, after a warm-up call at the smallest size."""
    print_header("Python, warm, ms", *format_sizes(input_sets))
    with ExitStack() as exit_stack:
        fixtures_by_size = [Fixtures(inputs, exit_stack) for inputs in input_sets]
        for label in labels:
            calls = [CALL_FACTORIES[label](fixtures) for fixtures in fixtures_by_size]
            calls[0]()
            durations_s = [min(time_call(call).duration_s for _ in range(2)) for call in calls]
            print_milliseconds_row(label, durations_s)


def send_request(client, method, path, body):
    client.request(method, path, json=body).raise_for_status()


def measure_endpoints_s(inputs):
    """Return the median time of each request, by row label."""
    scan = [{"point": point, "value": value} for point, value in inputs.trial_readings.items()]
    with start_service(write_service_site(inputs.directory)) as service:
        service.wait_for_first_bid()
        requests = [
            ("POST", "/readings", scan * round(20 * inputs.size)),
            ("POST", "/advice", {}),
            ("POST", "/bid", {}),
            ("POST", "/simulate", {"bid": service.client.get("/bid").json()}),
            ("GET", "/advice", None),
            ("GET", "/health", None),
            ("GET", "/metrics", None),
            ("GET", "/", None),
        ]
        return {
            f"{method} {path}": measure_median_s(
                partial(send_request, service.client, method, path, body), repeat_count=3
            )
            for method, path, body in requests
        }


def benchmark_endpoints(input_sets):
    print_header("HTTP, warm, ms", *format_sizes(input_sets))
    durations_by_label = defaultdict(list)
    for inputs in input_sets:
        for label, duration_s in measure_endpoints_s(inputs).items():
            durations_by_label[label].append(duration_s)
    for label, durations_s in durations_by_label.items():
        print_milliseconds_row(label, durations_s)


def measure_simulated_hour_ms(policy, server_count, signal):
    """Time W4 from an empty cluster to its metrics table, with the arrivals already sampled."""
    site = override_cluster(flexhall.load_site("W4"), servers=server_count)
    power_w, reserve_w = ENGINE_BIDS_W_PER_SERVER[policy]
    bid = flexhall.Bid(power_w * server_count / 1e3, reserve_w * server_count / 1e3, policy)
    workload = build_workload(site)
    arrivals = PoissonArrivals(workload, seed=(0,))
    tick_ranges = split_ticks([0, len(signal.values)], count_ticks(CHUNK_HOURS, signal.period_s))
    schedule = [(bid, arrivals.create_chunk(signal, ticks)) for ticks in tick_ranges]

    def run_simulation():
        simulation = create_simulation(
            site, workload, signal.period_s, flexhall.State(), arrival_window=(0, math.inf)
        )
        run_schedule(simulation, schedule)

    return 1000 * measure_median_s(run_simulation, repeat_count=41) / signal.hours


def benchmark_engine():
    print_header("A simulated hour, ms", *(f"{count:,} servers" for count in ENGINE_SERVER_COUNTS))
    signal = flexhall.synthetic_signal(ENGINE_HOURS, seed=INPUT_SEED)
    for policy in ENGINE_BIDS_W_PER_SERVER:
        durations_ms = [
            measure_simulated_hour_ms(policy, server_count, signal)
            for server_count in ENGINE_SERVER_COUNTS
        ]
        print_row(f"`{policy}`", *(f"{duration_ms:.2f}" for duration_ms in durations_ms))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern",
        nargs="?",
        default="",
        help="regular expression that selects rows by label; the HTTP table is selected as 'HTTP' "
        "and the simulator's as 'engine' (default: everything)",
    )
    parser.add_argument(
        "--size",
        type=float,
        choices=SIZES,
        action="append",
        help="input size, as a multiple of the typical size (repeatable; default: all three)",
    )
    arguments = parser.parse_args()

    is_selected = re.compile(arguments.pattern).search
    command_labels = list(filter(is_selected, COMMANDS))
    call_labels = list(filter(is_selected, CALL_FACTORIES))
    if command_labels or call_labels or is_selected("HTTP"):
        with TemporaryDirectory() as directory:
            input_sets = write_input_sets(directory, sorted(set(arguments.size or SIZES)))
            if command_labels:
                benchmark_commands(command_labels, input_sets)
            if call_labels:
                benchmark_python_calls(call_labels, input_sets)
            if is_selected("HTTP"):
                benchmark_endpoints(input_sets)
    if is_selected("engine"):
        benchmark_engine()


if __name__ == "__main__":
    main()
