"""One timed round of one comparison, with its cells taking turns or running alone."""

from collections.abc import Sequence

from ampbench.plan.planner import CPU_SECONDS
from ampbench.runner.cells.base import CellRunner


def time_round(runners: Sequence[CellRunner]) -> None:
    """A cell's phases are held against each other too, so they take turns or rotate as cells do."""
    plan = runners[0].plan
    if _should_take_turns(runners):
        _take_turns(runners, plan.seconds)
        return
    # A loader delivers in bursts, which a short round would not average out.
    seconds = CPU_SECONDS if plan.cell_seconds else plan.seconds
    for runner in runners:
        runner.warm_up()
        for phase in runner.round.rotated(list(runner.timed_seconds)):
            runner.measure(phase, seconds)
        runner.finish("alone")


def _should_take_turns(runners: Sequence[CellRunner]) -> bool:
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
