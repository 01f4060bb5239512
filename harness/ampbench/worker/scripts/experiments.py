"""`explain`'s experiments on a script, whose batches cannot be cached or resized from outside."""

from ampbench.errors import Unsupported
from ampbench.messages.experiments import Experiment
from ampbench.protocols.operator_tools import OperatorTools
from ampbench.worker.experiments.steps import MOST_PROFILED_STEPS, profiled
from ampbench.worker.scripts.clock import Step
from ampbench.worker.scripts.timing import TimedScript


class ScriptExperiments:
    def __init__(self, timed: TimedScript, tools: OperatorTools) -> None:
        self._script, self._stepper, self._tools = timed.script, timed.stepper, tools

    def make(self, which: str, seconds: float) -> Experiment:
        if which == "cached":
            return self._without_waiting(seconds)
        return self._profile(seconds) if which == "profile" else Experiment()

    def _take(self, seconds: float, most: int) -> list[Step]:
        recent = self._script.clock.steps[-most:]
        count = max(2, min(round(seconds * len(recent) / sum(step.seconds for step in recent)), most))
        if len(steps := self._script.take(count)) < count:
            raise Unsupported("The script ended before this experiment.")
        return steps

    def _without_waiting(self, seconds: float) -> Experiment:
        """A step's time before its first model call is spent getting the batch."""
        self._script.clock.waits_for_device = True
        steps = self._take(seconds, 1000)
        samples, waiting = sum(step.samples for step in steps), sum(step.waiting for step in steps)
        working = sum(step.seconds for step in steps) - waiting
        return Experiment(
            cached_throughput=samples / working,
            cached_seconds=working / len(steps),
            loader_throughput=samples / waiting if waiting and self._script.hooks.has_loader else None,
            loader_workers=self._script.hooks.loader_workers,
        )

    def _profile(self, seconds: float) -> Experiment:
        steps: list[Step] = []
        self._tools.profile(self._stepper, lambda: self._script.take(1))  # a profiler's first use is slow
        operators = self._tools.profile(
            self._stepper, lambda: steps.extend(self._take(seconds / 2, MOST_PROFILED_STEPS))
        )
        return profiled(operators, len(steps), sum(step.seconds - step.waiting for step in steps))
