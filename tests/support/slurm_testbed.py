"""A real Slurm cluster on loopback, with its own munge key and state directory."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from support.servers import (
    find_free_port,
    require_programs,
    skip_or_fail_test,
    start_process,
    wait_until,
)


@dataclass(frozen=True)
class SlurmTestbed:
    config_path: Path

    @property
    def environment(self):
        return {"SLURM_CONF": str(self.config_path)}

    def run_command(self, *arguments):
        result = subprocess.run(
            arguments,
            cwd=self.config_path.parent,
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
        )
        return result.stdout.strip()

    def submit_job(self, *options, runtime_s=300):
        """Return the new job's id."""
        return self.run_command(
            "sbatch", "--parsable", "-o/dev/null", "-t30", *options, f"--wrap=sleep {runtime_s}"
        )

    def get_job_reasons(self):
        """Return squeue's reason for every job in the queue, by job id."""
        return dict(
            line.split() for line in self.run_command("squeue", "-h", "-o%i %r").splitlines()
        )

    def get_held_job_ids(self):
        return {job_id for job_id, reason in self.get_job_reasons().items() if "Held" in reason}

    def get_running_job_ids(self):
        return set(self.run_command("squeue", "-h", "-tR", "-o%i").split())

    def get_job_node(self, job_id):
        return self.run_command("squeue", "-h", "-j", job_id, "-o%N")

    def cancel_all_jobs(self):
        self.run_command("scancel", "--me", "--signal=KILL", "--full")
        self.run_command("scancel", "--me")
        wait_until(lambda: not self.run_command("squeue", "-h"), "the queue to empty")


@contextmanager
def start_slurm(node_count):
    """Yield a `SlurmTestbed` with the one-core nodes n1, n2 and so on."""
    require_programs("munged", "slurmctld", "slurmd", "sbatch")
    if os.geteuid() != 0:
        skip_or_fail_test("needs root, to run slurmd")
    nodes = [f"n{index + 1}" for index in range(node_count)]
    with TemporaryDirectory() as directory_name, ExitStack() as stack:
        directory = Path(directory_name)
        directory.chmod(0o755)
        stack.enter_context(_start_munge(directory))
        testbed = SlurmTestbed(directory / "slurm.conf")
        testbed.config_path.write_text(_format_slurm_config(directory, nodes))
        for arguments in [("slurmctld", "-D"), *(("slurmd", "-D", "-N", node) for node in nodes)]:
            stack.enter_context(start_process(*arguments, environment=testbed.environment))
        wait_until(
            lambda: testbed.run_command("sinfo", "-h", "-o%D %t") == f"{node_count} idle",
            "all nodes to be idle",
        )
        stack.callback(testbed.cancel_all_jobs)
        yield testbed


@contextmanager
def _start_munge(directory):
    key_path = directory / "key"
    key_path.write_bytes(os.urandom(64))
    key_path.chmod(0o600)
    with start_process(
        "munged",
        "--foreground",
        "--force",
        f"--key-file={key_path}",
        f"--socket={directory}/munge",
        f"--pid-file={directory}/munge.pid",
        f"--seed-file={directory}/munge.seed",
    ):
        wait_until((directory / "munge").exists, "munged to create its socket")
        yield


def _format_slurm_config(directory, nodes):
    hostname = socket.gethostname().partition(".")[0]
    lines = [
        "ClusterName=test",
        f"SlurmctldHost={hostname}(127.0.0.1)",
        f"SlurmctldPort={find_free_port()}",
        f"AuthInfo=socket={directory}/munge",
        "SlurmUser=root",
        f"StateSaveLocation={directory}/state",
        f"SlurmdSpoolDir={directory}/%n",
        f"SlurmctldPidFile={directory}/pid",
        f"SlurmdPidFile={directory}/%n.pid",
        "ProctrackType=proctrack/linuxproc",
        "TaskPlugin=task/none",
        "SelectType=select/cons_tres",
        "SlurmdParameters=config_overrides",
        "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny",
        "SchedulerParameters=sched_min_interval=0,batch_sched_delay=0,sched_interval=1",
        *(
            f"NodeName={node} NodeHostname={hostname} NodeAddr=127.0.0.1 Port={find_free_port()}"
            for node in nodes
        ),
        "PartitionName=main Nodes=ALL Default=YES",
    ]
    return "\n".join(lines) + "\n"
