"""A synthetic job log with known parameters, and its rendering in Slurm's formats."""

import numpy as np
import pandas as pd

DAY_S = 86_400
CORES_PER_NODE = 32
LOG_START = pd.Timestamp("2025-03-13")
SQUEUE_OUTPUT = """\
JOBID|PARTITION|ST|TIME|TIME_LIMIT|NODES|CPUS|SUBMIT_TIME|START_TIME|REASON|NODELIST
1|gpu|R|10:00|1-00:00:00|8|256|2025-04-01T09:00:00|2025-04-01T09:50:00|None|n[01-08]
2|gpu|R|30:00|1-00:00:00|8|256|2025-04-01T09:30:00|2025-04-01T09:30:00|None|n[09-16]
3|gpu|R|20:00|1-00:00:00|8|256|2025-04-01T09:40:00|2025-04-01T09:40:00|None|n[17-24]
4_[1-3]|short|PD|0:00|1:00:00|1|32|2025-04-01T09:59:00|N/A|Priority|
5|gpu|PD|0:00|1-00:00:00|8|256|2025-04-01T08:00:00|N/A|Dependency|
"""


def generate_jobs(days=10, seed=0):
    """Generate two job types that never use more than 40 nodes together.

    Four 8-node "gpu" jobs run in each daytime, and a 1-node "short" job arrives every half hour.
    """
    rng = np.random.default_rng(seed)
    gpu_submit_s = (DAY_S * np.arange(days)[:, None] + [21_600, 23_400, 25_200, 27_000]).ravel()
    gpu_jobs = pd.DataFrame(
        {
            "submit_s": gpu_submit_s,
            "run_s": rng.integers(20_000, 30_000, len(gpu_submit_s)),
            "nodes": 8,
            "partition": "gpu",
            "limit_s": DAY_S,
            "power_w": 900,
            "wait_s": 3000,
        }
    )
    short_submit_s = 1800 * np.arange(48 * days)
    short_jobs = pd.DataFrame(
        {
            "submit_s": short_submit_s,
            "run_s": rng.integers(100, 900, len(short_submit_s)),
            "nodes": 1,
            "partition": "short",
            "limit_s": 3600,
            "power_w": 400,
            "wait_s": 5,
        }
    )
    return pd.concat([gpu_jobs, short_jobs]).sort_values(["submit_s", "run_s"], ignore_index=True)


def format_sacct(jobs):
    """Return the result of `generate_jobs` as a table of sacct's fields."""
    return pd.DataFrame(
        {
            "JobID": (jobs.index + 1).astype(str),
            "JobName": "job",
            "Partition": jobs["partition"],
            "Submit": _format_timestamps(jobs["submit_s"]),
            "Start": _format_timestamps(jobs["submit_s"] + jobs["wait_s"]),
            "Elapsed": jobs["run_s"].map(_format_slurm_duration),
            "Timelimit": jobs["limit_s"].map(_format_slurm_duration),
            "NNodes": jobs["nodes"],
            "NCPUS": CORES_PER_NODE * jobs["nodes"],
            "NodeList": np.where(jobs["nodes"] > 1, "n[01-39]", "n40"),
            "ConsumedEnergyRaw": jobs["power_w"] * jobs["nodes"] * jobs["run_s"],
        }
    )


def _format_timestamps(offsets_s):
    return (LOG_START + pd.to_timedelta(offsets_s, unit="s")).dt.strftime("%Y-%m-%dT%H:%M:%S")


def _format_slurm_duration(duration_s):
    days, remainder_s = divmod(int(duration_s), DAY_S)
    clock = f"{remainder_s // 3600:02}:{remainder_s // 60 % 60:02}:{remainder_s % 60:02}"
    return f"{days}-{clock}" if days else clock
