"""How a study is planned and carried out. A study overrides what it does differently from plain timing."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from ampbench.options.declared.work import SUITE, TARGETS
from ampbench.options.request import Request
from ampbench.options.scripts import MODULE
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.planner import make_plan
from ampbench.protocols.speed_options import options_switched_on
from ampbench.runner.cells.base import CellRunner, Round
from ampbench.runner.cells.workers import WorkerRunner, running_workers
from ampbench.runner.experimenter import Experimenter

if TYPE_CHECKING:
    from ampbench.runner.audits.capture import Capture


class Procedure:
    measures_links = True  # between a run's several devices
    only_traces = False  # a script, so the first look at that needs neither real weights nor a card
    adds_models_precision = False  # as a cell, for a model that came halved or quantised

    def __init__(self, request: Request) -> None:
        """In a cluster's job and on --resume, the request may be empty. The plan then holds all."""
        self.request = request

    def plan(self) -> Plan:
        return make_plan(self.request, for_speed=True)

    def will_time(self, plan: Plan) -> bool:
        """Whether its rounds give speeds."""
        return plan.rounds > 0

    def repeatable(self, plan: Plan) -> Request:
        """Gives the request, with whatever another machine might choose differently spelt out."""
        has_others = self.request[SUITE] or self.request[MODULE]
        targets = self.request.given.get(TARGETS.name) if has_others else self.request[TARGETS]
        # Naming the CPU would ask for its own autocast rules.
        stands_in = plan.no_accelerator and any(cell.autocast_rules for cell in plan.cells)
        return self.request.changed(targets=targets, device=None if stands_in else list(plan.devices))

    def prepared(self, plan: Plan) -> AbstractContextManager[Plan]:
        """Holds whatever the rounds share. It is entered before a run folder is made."""
        return nullcontext(plan)

    def conduct(self, current: Round) -> None:
        """Carries out one round of one comparison."""
        with running_workers(current.of(current.rotated(current.cells)), self.after_timing) as runners:
            self.use_workers(runners)

    def use_workers(self, runners: list[WorkerRunner]) -> None:
        time_round(runners)

    def after_timing(self, runner: WorkerRunner) -> None:
        """This is called while the cell's workers are still alive."""
        if runner.round.writer.number == 1 and not runner.cell.devices and self.wants_profile(runner.cell):
            experimenter = Experimenter(runner)
            experimenter.make("paths")
            experimenter.record()

    def wants_profile(self, cell: Cell) -> bool:
        """A profile shows whether the cell's speed options took effect."""
        return bool(options_switched_on(cell.options)) and not cell.is_supporting

    def after_audit(self, runner: WorkerRunner) -> None:
        """This is called while the cell's worker is still alive."""

    def after_audits(self, capture: "Capture") -> None:
        """This is called when a comparison's cells have been audited. `capture` can audit a change too."""

    def extend(self, plan: Plan, folder: Path) -> Plan:
        """Gives the next state of a plan that is `growing`, from the rounds so far."""
        raise NotImplementedError


def time_round(runners: Sequence[CellRunner]) -> None:
    """A cell's phases are held against each other too, so they take turns or rotate as cells do."""
    plan = runners[0].plan
    if should_take_turns(runners):
        _take_turns(runners, plan.seconds)
        return
    for runner in runners:
        runner.warm_up()
        for phase in runner.round.rotated(list(runner.timed_seconds)):
            runner.measure(phase, plan.seconds_alone)
        runner.finish("alone")


def should_take_turns(runners: Sequence[CellRunner]) -> bool:
    plan, cell = runners[0].plan, runners[0].cell
    if cell.devices and cell.ranks == 1:  # its models must all run at once
        return False
    if plan.schedule != "auto":
        return plan.schedule == "turns"
    if plan.devices[cell.device].accelerator:
        return False
    for runner in runners:
        if not runner.can_take_turns():
            return False
        if runner.running:
            break
    return True


def _take_turns(runners: Sequence[CellRunner], seconds: float) -> None:
    for runner in runners:
        runner.warm_up()
    # Whoever is furthest behind goes next, so a fast cell's blocks spread among a slow one's.
    while behind := [
        (timed, runner, phase)
        for runner in runners
        for phase, timed in runner.timed_seconds.items()
        if runner.running and timed < seconds
    ]:
        _, runner, phase = min(behind, key=lambda entry: entry[0])
        runner.measure(phase, 0)
    for runner in runners:
        runner.finish("turns")
