"""Generate a synthetic job log, and write it in the output formats of `sacct` and `squeue`."""

import numpy as np
import pandas as pd

LOG_START_S = 1_735_689_600  # 2025-01-01 UTC
LOG_DURATION_S = 90 * 86_400
SERVER_COUNT = 4000
MAX_JOB_NODES = 128
CORES_PER_NODE = 64
NODE_POWER_W = 500
TIME_LIMITS_S = np.array([1800, 3600, 14_400, 43_200, 86_400])


def generate_jobs(job_count):
    """Return one row for each job. `submit_s` counts from the start of the log."""
    rng = np.random.default_rng(0)
    limit_s = rng.choice(TIME_LIMITS_S, job_count)
    return pd.DataFrame(
        {
            "job_id": np.arange(job_count) + 1,
            "partition": rng.choice(["cpu", "gpu", "debug", "himem"], job_count),
            "submit_s": np.sort(rng.integers(0, LOG_DURATION_S, job_count)),
            "wait_s": rng.exponential(600, job_count).astype(int),
            "run_s": 1 + (0.5 * limit_s * rng.random(job_count) ** 2).astype(int),
            "nodes": np.minimum(2 ** (rng.geometric(0.6, job_count) - 1), MAX_JOB_NODES),
            "limit_s": limit_s,
            "host": rng.integers(
                1, SERVER_COUNT - MAX_JOB_NODES, job_count
            ),  # the first of a range
        }
    )


def write_sacct_output(jobs, path):
    """Write each job, followed by its batch and extern steps."""
    last_host = jobs["host"] + jobs["nodes"] - 1
    job_rows = pd.DataFrame(
        {
            "JobID": jobs["job_id"].astype(str),
            "JobName": "a job's name",
            "Partition": jobs["partition"],
            "Submit": _format_timestamps(jobs["submit_s"]),
            "Start": _format_timestamps(jobs["submit_s"] + jobs["wait_s"]),
            "Elapsed": _format_durations(jobs["run_s"]),
            "Timelimit": _format_durations(jobs["limit_s"]),
            "NNodes": jobs["nodes"],
            "NCPUS": CORES_PER_NODE * jobs["nodes"],
            "NodeList": "n[" + jobs["host"].astype(str) + "-" + last_host.astype(str) + "]",
            "ConsumedEnergyRaw": NODE_POWER_W * jobs["nodes"] * jobs["run_s"],
        }
    )
    step_rows = [job_rows.assign(JobID=job_rows["JobID"] + step) for step in (".batch", ".extern")]
    all_rows = pd.concat([job_rows, *step_rows]).sort_index(kind="stable")
    all_rows.to_csv(path, sep="|", index=False)


def write_squeue_output(jobs, path):
    """Write the jobs that are running at the midpoint of the log."""
    elapsed_s = LOG_DURATION_S // 2 - jobs["submit_s"] - jobs["wait_s"]
    running_jobs = jobs.assign(TIME=elapsed_s, ST="R")[elapsed_s.between(0, jobs["run_s"])]
    squeue_names = {
        "job_id": "JOBID",
        "partition": "PARTITION",
        "nodes": "NODES",
        "limit_s": "TIME_LIMIT",
    }
    running_jobs.rename(columns=squeue_names).to_csv(path, sep="|", index=False)


def _format_timestamps(offsets_s):
    return (LOG_START_S + offsets_s).to_numpy().astype("datetime64[s]").astype(str)


def _format_durations(durations_s):
    """Format as Slurm's D-HH:MM:SS."""
    # The log starts at midnight, so an offset's time of day is the duration modulo one day.
    times_of_day = [timestamp.partition("T")[2] for timestamp in _format_timestamps(durations_s)]
    return (durations_s // 86_400).astype(str) + "-" + times_of_day
