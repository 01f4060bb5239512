"""Runs a script as `__main__` on the main thread and times its steps, while another answers the harness."""

import os
import runpy
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import NamedTuple


class Refusal(BaseException):
    """Ends the script with this error. It is no Exception, so that the script's own handlers let it pass."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class ScriptProcess:
    """The two threads never run at once: the script is paused whenever the harness is being answered."""

    def __init__(self, source: str, arguments: list[str]) -> None:
        """`source` is a file or a module's name."""
        self._source, self._arguments = source, arguments
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self.before_start: Callable[[], None] = lambda: None
        self.ended = False
        self.error: BaseException | None = None

    def resume(self) -> None:
        """Returns when the script pauses or ends."""
        if not self.ended:
            self._go.release()
            self._paused.acquire()

    def pause(self) -> None:
        """The script's thread calls this."""
        self._paused.release()
        self._go.acquire()

    def run(self) -> None:
        """The main thread calls this."""
        self._go.acquire()
        try:
            self._set_up()
            self.before_start()
            if self._source.endswith(".py"):
                runpy.run_path(sys.argv[0], run_name="__main__")
            else:
                runpy.run_module(self._source, run_name="__main__", alter_sys=True)
        except Refusal as refusal:
            self.error = refusal.error
        except SystemExit as error:
            self.error = error if error.code else None
        except BaseException as error:
            self.error = error
        self.ended = True
        self._paused.release()

    def _set_up(self) -> None:
        is_file, path = self._source.endswith(".py"), Path(self._source).expanduser()
        os.chdir(folder := path.parent if is_file else Path.cwd())
        sys.argv = [str(path) if is_file else self._source, *self._arguments]
        sys.path.insert(0, str(folder))
        if not is_file:
            sys.path.append(str(folder / "src"))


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
