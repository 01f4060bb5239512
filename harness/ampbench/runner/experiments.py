"""The experiments that `explain` makes in a worker after timing it, and after auditing it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ampbench.collectors.sampler import Sampler
from ampbench.runner.participant import Participant
from ampbench.runner.process import TICK_SECONDS
from ampbench.store.records import Record

SECONDS = 1.0  # for each side of each experiment, unless the cell itself is timed for less
IDLE_SECONDS = 0.6


class Experiments:
    def __init__(self, participant: Participant) -> None:
        self._participant = participant
        self.seconds = min(SECONDS, participant.plan.seconds)
        self.record: Record = {"failures": {}}

    def make(self, which: str) -> bool:
        """A worker that dies here has been timed already, so its cell keeps its figures."""
        participant, before = self._participant, self._participant.record
        if not participant.worker:
            return False
        participant.record = dict(before)
        stage = f"in the experiment {which.replace('_', ' ')}"
        reply = participant.ask("experiment", stage, which=which, seconds=self.seconds)
        failure = reply.pop("failure", None) if participant.worker else participant.record["reason"]
        participant.record = before
        self.record |= reply
        if failure:
            self.record["failures"][which] = failure
        return not failure


@contextmanager
def _recorded(participant: Participant) -> Iterator[Experiments]:
    experiments = Experiments(participant)
    yield experiments
    participant.write("experiment", experiments.record)


def after_timing(participant: Participant, sampler: Sampler) -> None:
    device = participant.plan.devices[participant.cell.device]
    with _recorded(participant) as experiments:
        make = experiments.make
        if participant.record["live_data"] and make("drain_loader"):
            started, before = time.monotonic(), sampler.snapshot().get("cpu_seconds")
            make("loader_alone")
            after = sampler.snapshot().get("cpu_seconds")
            if before is not None and after is not None:
                experiments.record["loader_cores"] = (after - before) / (time.monotonic() - started)
        stepped = make("cached")
        experiments.record |= _while_idle(sampler, device.sensor_lag_seconds, experiments.seconds)
        make("peaks")
        if stepped:
            make("profile")
            if not device.accelerator:
                make("threads")
            # Last, since it may run out of memory.
            if not make("double_batch") and participant.cell.batch_size > 1 and make("halve_batch"):
                del experiments.record["failures"]["double_batch"]


def after_audit(participant: Participant) -> None:
    with _recorded(participant) as experiments:
        experiments.make("padding")
        if participant.cell.mode == "train":
            experiments.make("memory")


def _while_idle(sampler: Sampler, lag_seconds: float, seconds: float) -> Record:
    """Whatever keeps the device busy while every worker waits is somebody else's."""
    time.sleep(1.2 * lag_seconds)
    started, samples = time.monotonic(), [sampler.snapshot()]
    while time.monotonic() - started < min(IDLE_SECONDS, seconds):
        time.sleep(TICK_SECONDS)
        samples.append(sampler.snapshot())
    found: Record = {}
    if loads := [sample["gpu_util"] for sample in samples if "gpu_util" in sample]:
        found["idle_gpu_util"] = sum(loads) / len(loads)
    if all("others_cpu_seconds" in sample for sample in samples):
        used = samples[-1]["others_cpu_seconds"] - samples[0]["others_cpu_seconds"]
        found["idle_others_cores"] = max(used, 0) / (time.monotonic() - started)
    return found
