"""One timed round of a comparison whose cells each own several workers."""

from contextlib import ExitStack, closing

from ampbench.runner.participant import Round, rotated
from ampbench.runner.team import Team


def time_teams(current: Round) -> None:
    """A cell's phases are held against each other, so they take turns or rotate, as cells do."""
    plan, number = current.launcher.plan, current.writer.number
    with ExitStack() as cleanup:
        teams = [
            cleanup.enter_context(closing(Team(cell, current))) for cell in rotated(current.cells, number)
        ]
        if _may_take_turns(teams, current):
            _take_turns(teams, plan.seconds)
            return
        for team in teams:
            team.warm_up()
            for phase in rotated(team.phases, number):
                team.measure(phase, plan.seconds)
            team.finish("alone")


def _may_take_turns(teams: list[Team], current: Round) -> bool:
    plan, cell = current.launcher.plan, teams[0].cell
    if cell.ranks == 1 or plan.schedule != "auto":
        return cell.ranks > 1 and plan.schedule == "turns"
    if plan.devices[cell.device].accelerator:
        return False
    for team in teams:
        team.prepare()
        if team.running:
            return not team.record["live_data"]
    return False


def _take_turns(teams: list[Team], seconds: float) -> None:
    for team in teams:
        team.warm_up()
    while waiting := [
        (timed, team, phase)
        for team in teams
        if team.running
        for phase, timed in team.timed_seconds.items()
        if timed < seconds
    ]:
        _, team, phase = min(waiting, key=lambda entry: entry[0])
        team.measure(phase, 0)
    for team in teams:
        team.finish("turns")
