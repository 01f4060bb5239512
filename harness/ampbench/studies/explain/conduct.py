"""The experiments that are made in a lone worker after timing it, and after auditing it."""

import time

from ampbench.collectors.sampler import Sampler
from ampbench.options.declared.devices import RANKS
from ampbench.plan.cell import Plan
from ampbench.plan.planner import make_plan
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.runner.procedure import Procedure
from ampbench.runner.processes.process import TICK_SECONDS, command
from ampbench.store.records import fields_of
from ampbench.worker.experiments.commands import experiment

SECONDS = 1.0  # for each side of each experiment, unless the cell itself is timed for less
IDLE_SECONDS = 0.6


class Experimenter:
    """Makes one worker's experiments. If one kills the worker, its cell keeps the figures that it has."""

    def __init__(self, runner: WorkerRunner) -> None:
        self._runner, self._outcome = runner, runner.outcome
        self.seconds = min(SECONDS, runner.plan.seconds)
        self.measured: dict[str, object] = {}
        self.failures: dict[str, str | None] = {}

    def make(self, which: str) -> bool:
        if not self._runner.running:
            return False
        stage = f"in the experiment {which.replace('_', ' ')}"
        made = self._runner.ask(command(experiment, which=which, seconds=self.seconds), stage)
        if made is None or made.failure:
            self.failures[which] = made.failure if made else self._runner.outcome.reason
            return False
        self.measured |= {name: value for name, value in fields_of(made).items() if value is not None}
        return True

    def record(self) -> None:
        self._runner.write("experiment", {"failures": self.failures}, self.measured)
        self._runner.outcome = self._outcome


class ExplainProcedure(Procedure):
    def plan(self) -> Plan:
        ranks = self.request[RANKS]  # only communication is tested among them, so a lone worker is added
        return make_plan(self.request.changed(ranks=ranks and (1, *ranks)), for_speed=True)

    def after_timing(self, runner: WorkerRunner) -> None:
        if runner.cell.devices:
            return
        experimenter, device = Experimenter(runner), runner.plan.devices[runner.cell.device]
        make, sampler = experimenter.make, runner.local.samplers[0]
        if runner.built and runner.built.live_data and make("drain_loader"):
            started, before = time.monotonic(), sampler.snapshot().get("cpu_seconds")
            after = make("loader_alone") and sampler.snapshot().get("cpu_seconds")
            if before is not None and after:
                experimenter.measured["loader_cores"] = (after - before) / (time.monotonic() - started)
        stepped = make("cached")
        if runner.running:
            experimenter.measured |= _while_idle(sampler, device.sensor_lag_seconds, experimenter.seconds)
        make("peaks")
        if stepped:
            make("profile")
            if not device.accelerator:
                make("threads")
            # Last, since it may run out of memory.
            if not make("double_batch") and runner.cell.batch_size > 1 and make("halve_batch"):
                del experimenter.failures["double_batch"]
        experimenter.record()

    def after_audit(self, runner: WorkerRunner) -> None:
        if runner.plan.cell[runner.cell.cell_id].devices:
            return
        experimenter = Experimenter(runner)
        experimenter.make("padding")
        if runner.cell.is_amp:
            experimenter.make("casts")
        if runner.cell.mode == "train":
            experimenter.make("memory")
        experimenter.record()


def _while_idle(sampler: Sampler, lag_seconds: float, seconds: float) -> dict[str, float]:
    """Whatever keeps the device busy while every worker waits is somebody else's."""
    time.sleep(1.2 * lag_seconds)
    started, samples, found = time.monotonic(), [sampler.snapshot()], {}
    while time.monotonic() - started < min(IDLE_SECONDS, seconds):
        time.sleep(TICK_SECONDS)
        samples.append(sampler.snapshot())
    if loads := [sample["gpu_util"] for sample in samples if "gpu_util" in sample]:
        found["idle_gpu_util"] = sum(loads) / len(loads)
    if all("others_cpu_seconds" in sample for sample in samples):
        used = samples[-1]["others_cpu_seconds"] - samples[0]["others_cpu_seconds"]
        found["idle_others_cores"] = max(used, 0) / (time.monotonic() - started)
    return found
