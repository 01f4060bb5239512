"""Measures choices of fp32 layers: a Task's in one worker, and a script's each in a fresh one."""

from pathlib import Path
from typing import Protocol

from ampbench.messages.faults import Change
from ampbench.messages.tuning import ChoiceErrors, ModelOutline
from ampbench.runner.audits.capture import fresh_worker
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.runner.processes.commands import Command, Reply, command
from ampbench.worker.scripts.protocols import FIRST_SCALE
from ampbench.worker.scripts.tuning import evaluate_script, outline_script, race_script
from ampbench.worker.tuning import Tuning, start_tuning

RACE_SECONDS = 1.0
SCALE_STEP = 16.0  # by which the loss scale is lowered, before a script whose gradients overflowed runs again


class WorkerGone(Exception):
    pass


class Choices(Protocol):
    """Each method raises WorkerGone after a failure, which the search's runner then holds."""

    def outline(self) -> ModelOutline: ...

    def errors(self, kept: list[str], batches: list[int], stage: str) -> ChoiceErrors: ...

    def share(self, kept: list[str]) -> float:
        """Of the arithmetic in low precision, for a choice whose errors have been measured."""

    def gain(self, kept: list[str], other: list[str]) -> float:
        """How many times as fast the other choice is."""


def choices_of(runner: WorkerRunner) -> Choices:
    return _ScriptChoices(runner) if runner.cell.target.owns_loop else _TaskChoices(runner)


class _TaskChoices:
    def __init__(self, runner: WorkerRunner) -> None:
        self._runner = runner

    def outline(self) -> ModelOutline:
        self._runner.configure()
        return self._ask(command(start_tuning, train_first=self._runner.cell.fresh), "building the model")

    def errors(self, kept: list[str], batches: list[int], stage: str) -> ChoiceErrors:
        return self._ask(command(Tuning.evaluate, kept=kept, batches=batches), stage)

    def share(self, kept: list[str]) -> float:
        return self._ask(command(Tuning.coverage, kept=kept), "being validated")

    def gain(self, kept: list[str], other: list[str]) -> float:
        return self._ask(command(Tuning.race, kept=kept, other=other, seconds=RACE_SECONDS), "being timed")

    def _ask(self, asked: Command[Reply], stage: str) -> Reply:
        if (reply := self._runner.ask(asked, stage)) is None:
            raise WorkerGone
        return reply


class _ScriptChoices:
    def __init__(self, runner: WorkerRunner) -> None:
        self._runner, self._scale = runner, FIRST_SCALE
        self._path = str(Path(str(runner.round.launcher.setting(runner.cell).scratch), "references.pickle"))
        self._shares: dict[frozenset[str], float] = {}

    def outline(self) -> ModelOutline:
        outlining = command(outline_script, path=self._path)
        return self._ask(outlining, "being recorded in fp32", Change("format", format="fp32"))

    def errors(self, kept: list[str], batches: list[int], stage: str) -> ChoiceErrors:
        """A script cannot take one step twice, so it starts again if the loss scale was too high."""
        scale = self._scale
        while True:
            evaluating = command(evaluate_script, path=self._path, batches=batches, first_scale=scale)
            choice = self._ask(evaluating, stage, Change("recipe", keep_fp32=tuple(kept)))
            if not choice.overflowed or scale <= 1:
                break
            scale /= SCALE_STEP
        if None not in choice.found.errors:
            self._scale = scale
        self._shares[frozenset(kept)] = choice.share or self._shares.get(frozenset(kept), 0.0)
        return choice.found

    def share(self, kept: list[str]) -> float:
        return self._shares[frozenset(kept)]

    def gain(self, kept: list[str], other: list[str]) -> float:
        racing = command(race_script, other=other, seconds=RACE_SECONDS)
        return self._ask(racing, "being timed", Change("recipe", keep_fp32=tuple(kept)))

    def _ask(self, asked: Command[Reply], stage: str, change: Change) -> Reply:
        with fresh_worker(self._runner.round, self._runner.cell, change) as fresh:
            reply = fresh.ask(asked, stage)
        if reply is None:
            self._runner.outcome = fresh.outcome
            raise WorkerGone
        return reply
