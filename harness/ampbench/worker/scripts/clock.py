"""Times a script's steps from within its own thread, and pauses it when enough have been taken."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from ampbench.worker.scripts.process import ScriptProcess


class Step(NamedTuple):
    samples: int
    seconds: float
    waiting: float  # of those seconds, before its first model call
    skipped: bool


class StepClock:
    """A step runs from the end of one optimizer step to the end of the next, data loading included."""

    def __init__(self, process: ScriptProcess, synchronise: Callable[[], None]) -> None:
        self._process, self._synchronise = process, synchronise
        self.steps: list[Step] = []
        self.waits_for_device = False  # at every step, so that `waiting` holds none of the device's work
        self._remaining = 0
        self._started: float | None = None
        self._kept, self._waiting = 0.0, 0.0
        self._last_pause, self._next_pause = 0, 0  # as numbers of steps; the next is a guess

    def take(self, steps: int) -> list[Step]:
        """The harness's thread calls this. Fewer come back if the script ends."""
        before, self._remaining = len(self.steps), steps
        self._process.resume()
        return self.steps[before:]

    def interrupt(self) -> None:
        """An evaluation or a checkpoint begins, so the time until the next model call is left out."""
        if self._started is not None:
            self._synchronise()
            self._kept, self._started = self._kept + perf_counter() - self._started, None

    def begin_work(self, was_interrupted: bool) -> None:
        """Marks a step's first model call. With `was_interrupted`, all since the last step is left out."""
        if self._started is None:
            self._synchronise()  # for the evaluation's own work
            self._started = perf_counter()
        elif was_interrupted:
            self._started = perf_counter()
            self._synchronise()  # what is still queued is the last steps' work, so this wait counts
            self._kept, self._started = self._kept + perf_counter() - self._started, perf_counter()
            self._last_pause, self._next_pause = len(self.steps), 2 * len(self.steps) - self._last_pause
        self._waiting = perf_counter() - self._started

    def end_step(self, samples: int, skipped: bool) -> None:
        self._remaining -= 1
        # Work that is queued when a pause begins would end inside it, unseen.
        if self._remaining <= 0 or self.waits_for_device or len(self.steps) + 1 == self._next_pause:
            self._synchronise()
        now = perf_counter()
        seconds = self._kept + (0 if self._started is None else now - self._started)
        self.steps.append(Step(samples, seconds, self._waiting, skipped))
        self._kept, self._waiting, self._started = 0.0, 0.0, now
        if self._remaining <= 0:
            self._process.pause()
            self._started = perf_counter()
