"""Carries a search out: measures and records each choice, and validates the result on unseen batches."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ampbench.messages.faults import Change
from ampbench.messages.timing import Built
from ampbench.messages.tuning import ChoiceErrors, ModelOutline
from ampbench.protocols.recipe import LEAST_HEADROOM
from ampbench.runner.audits.capture import fresh_worker
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.runner.processes.process import Command, Reply, command
from ampbench.studies.tune.records import Choice, Evaluation, Goal
from ampbench.studies.tune.search import EVERYTHING, Kept, OutOfBudget, Search, Tree, Verdict
from ampbench.text import counted
from ampbench.worker.scripts.protocols import FIRST_SCALE
from ampbench.worker.scripts.tuning import evaluate_script, outline_script, race_script
from ampbench.worker.tuning import Tuning, start_tuning

RACE_SECONDS = 1.0
SCALE_STEP = 16.0  # by which the loss scale is lowered, before a script whose gradients overflowed runs again
SEARCHED_BATCHES = 2


class WorkerGone(Exception):
    pass


def ask(runner: WorkerRunner, asked: Command[Reply], stage: str, overtime: float = 0) -> Reply:
    if (reply := runner.ask(asked, stage, overtime)) is None:
        raise WorkerGone
    return reply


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
        return ask(
            self._runner, command(start_tuning, train_first=self._runner.cell.fresh), "building the model"
        )

    def errors(self, kept: list[str], batches: list[int], stage: str) -> ChoiceErrors:
        return ask(self._runner, command(Tuning.evaluate, kept=kept, batches=batches), stage)

    def share(self, kept: list[str]) -> float:
        return ask(self._runner, command(Tuning.coverage, kept=kept), "being validated")

    def gain(self, kept: list[str], other: list[str]) -> float:
        return ask(
            self._runner, command(Tuning.race, kept=kept, other=other, seconds=RACE_SECONDS), "being timed"
        )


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


def search_in(runner: WorkerRunner, searcher: "type[Searcher]") -> None:
    try:
        runner.note(searcher(runner).run())
    except WorkerGone:
        runner.round.progress.say("The search ended early.")
    runner.leave("worker")


class Searcher(ABC):
    """Keeps a search's budget, and records each choice that is tried."""

    _tree: Tree

    def __init__(self, runner: WorkerRunner) -> None:
        self._runner, self._goal = runner, Goal.of(runner.plan)
        self._spent, self._out_of_budget = 0, False

    @abstractmethod
    def run(self) -> object:
        """Gives the message that says where the search ended."""

    def _spend(self, reserved: int) -> None:
        if self._spent + reserved >= self._goal.evaluations:
            self._out_of_budget = True
            raise OutOfBudget
        self._spent += 1

    def _trial(self, kept: Kept) -> Evaluation:
        return Evaluation(
            number=self._spent, kept=self._tree.in_order(kept), coverage=self._tree.coverage(kept)
        )

    def _record(self, tried: Evaluation) -> None:
        self._runner.write("evaluation", tried)
        outcome = f"{tried.gain:.2f}x the speed of the best so far" if tried.gain else tried.described_error
        self._runner.round.progress.say(
            f"{tried.number} of at most {self._goal.evaluations}: {self._title(tried)}, "
            f"{tried.coverage:.0%} in low precision: {outcome}"
        )

    def _title(self, tried: Evaluation) -> str:
        return (
            f"{'all' if frozenset(tried.kept) == EVERYTHING else counted(len(tried.kept), 'layer')} in fp32"
        )


class LayerSearcher(Searcher):
    def __init__(self, runner: WorkerRunner) -> None:
        super().__init__(runner)
        self._plain_raises = False
        self._choices = choices_of(runner)
        model = self._choices.outline()
        runner.note(model.seen)
        runner.note(Built(settings=model.settings))
        self._tree = Tree(model.layers, model.macs)
        self._seen = list(range(max(1, min(SEARCHED_BATCHES, model.batches // 2))))
        self._unseen = list(range(len(self._seen), model.batches))
        self._errors: dict[Kept, float | None] = {}

    def run(self) -> Choice:
        while True:
            self._errors = {EVERYTHING: 0.0}
            search = Search(self._tree, self._evaluate)
            search.for_coverage()
            accurate = search.kept
            search.for_headroom()
            if self._goal.objective == "speed":
                search.for_speed(self._race)
            checked = self._choices.errors(sorted(search.kept), self._unseen or self._seen, "being validated")
            failed = [
                index
                for index, error in zip(self._unseen, checked.errors, strict=False)
                if not self._within(error)
            ]
            if not failed or len(self._unseen) < 2 or self._spent >= self._goal.evaluations:
                break
            self._runner.round.progress.say("That fails on an unseen batch, which now joins the search.")
            self._unseen.remove(failed[0])
            self._seen.append(failed[0])
        kept = self._tree.in_order(search.kept)
        return Choice(
            kept_fp32=kept,
            kept_shares=[1 - self._tree.coverage(frozenset([name])) for name in kept],
            needed_fp32=self._tree.in_order(accurate),
            needed_share=self._tree.coverage(accurate),
            low_precision_share=self._choices.share(kept),
            plain_error=self._errors.get(frozenset()),
            plain_raises=self._plain_raises,
            search_error=self._errors[search.kept],
            validation_error=_worst(checked.errors) if self._unseen else None,
            headroom=checked.headroom,
            headroom_layer=checked.headroom_layer,
            out_of_budget=self._out_of_budget,
            evaluations=self._spent,
            search_batches=len(self._seen),
            validation_batches=len(self._unseen),
        )

    def _within(self, error: float | None) -> bool:
        return error is not None and error <= self._goal.tolerance

    def _evaluate(self, kept: Kept) -> Verdict:
        self._spend(reserved=self._goal.objective == "speed")  # for the race against all of fp32
        found = self._choices.errors(sorted(kept), self._seen, "being evaluated")
        error = self._errors[kept] = _worst(found.errors)
        self._plain_raises |= found.raised and not kept
        self._record(replace(self._trial(kept), error=error, passes=self._within(error), raised=found.raised))
        # An overflow scores 1, and is suspicious under any tolerance.
        suspicion = {name: score / min(self._goal.tolerance, 1) for name, score in found.suspicion.items()}
        tight = (found.headroom or LEAST_HEADROOM) < LEAST_HEADROOM
        return Verdict(self._within(error), suspicion, found.headroom_layer if tight else None)

    def _race(self, kept: Kept, other: Kept) -> float:
        if other == EVERYTHING:
            self._spent += 1
        else:
            self._spend(reserved=1)
        gain = self._choices.gain(sorted(kept), sorted(other))
        self._record(replace(self._trial(other), gain=gain))
        return gain


def _worst(errors: list[float | None]) -> float | None:
    return None if None in errors else max(filter(None, errors), default=0.0)
