"""What Slurm's own commands say of a cluster and its jobs. None of it needs an accounting database."""

import shutil
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

from ampbench.errors import UsageError

ANSWER_SECONDS = 60
ENDINGS = {
    "COMPLETED": "ended without its results",
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was pre-empted",
    "TIMEOUT": "ran out of time (raise --time)",
    "DEADLINE": "missed its deadline",
    "OUT_OF_MEMORY": "ran out of memory (raise it with --sbatch mem=SIZE)",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
    "FAILED": "failed",
}
# A job that waits for one of these reasons would wait for ever.
HOPELESS = {
    "PartitionTimeLimit": "lower --time",
    "PartitionNodeLimit": "lower --nodes, or resume later if some of the partition's nodes are drained",
    "PartitionConfig": "it asks for more than the partition has",
    "BadConstraints": "no node meets its constraints",
    "InvalidAccount": "check --sbatch account=NAME",
    "InvalidQOS": "check --sbatch qos=NAME",
}


class NoAnswer(OSError):
    pass


class JobState(NamedTuple):
    state: str
    reason: str

    @property
    def hopeless(self) -> str | None:
        """Says why it will never start."""
        if self.state != "PENDING":
            return None
        meaning = "it passes a limit on each job" if "PerJob" in self.reason else HOPELESS.get(self.reason)
        return meaning and f"{self.reason}: {meaning}"


def has_gpus(partition: str | None) -> bool:
    """It also checks that there is such a partition."""
    try:
        partitions = _ask("sinfo", "--noheader", "--all", "--format=%P|%G")
    except NoAnswer as error:
        raise UsageError(f"--launcher slurm: {error}") from None
    lines = [line.split("|") for line in partitions.splitlines()]
    known = dict.fromkeys(name.rstrip("*") for name, _ in lines)
    wanted = partition.split(",") if partition else [name.rstrip("*") for name, _ in lines if "*" in name]
    if not wanted or set(wanted) - set(known):
        fault = f"no partition {partition}" if partition else "no default partition"
        raise UsageError(f"Slurm has {fault}. For --partition, choose from: {', '.join(known)}.")
    return any(name.rstrip("*") in wanted and "gpu" in resources for name, resources in lines)


def jobs_named(name: str) -> dict[str, JobState]:
    """Gives each job's state by its id. Slurm forgets a job some minutes after its end."""
    listed = _ask("squeue", "--noheader", "--all", "--states=all", f"--name={name}", "--format=%i|%T|%r")
    return {job: JobState(*rest) for job, *rest in (line.split("|", 2) for line in listed.splitlines())}


def cancel(jobs: Iterable[str]) -> None:
    if jobs := list(jobs):
        _ask("scancel", "--quiet", *jobs)


def _ask(*command: str) -> str:
    if not shutil.which(command[0]):
        raise NoAnswer(f"{command[0]} is not on the PATH. Run this on a cluster's login node.")
    try:
        # In a session of its own, so that a second Ctrl-C does not stop a cancellation.
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=ANSWER_SECONDS, start_new_session=True
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{command[0]} gave no answer in {ANSWER_SECONDS} s.") from None
    if done.returncode:
        raise NoAnswer(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout
