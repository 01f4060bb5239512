"""`ampbench watch`: rounds of commands that the user will not change. The first is the baseline."""

from collections.abc import Callable

from ampbench.devices.selection import select_device
from ampbench.errors import UsageError
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.readers import MAX_SECONDS
from ampbench.plan.request import Request
from ampbench.runner.participant import Round, rotated
from ampbench.runner.watched import watch_command
from ampbench.text import anonymous

ROUNDS = 3
MAX_COMMANDS = 20
COMPARISON = "commands"


def plan_watch(request: Request) -> Plan:
    commands = request.commands
    if not 1 <= len(commands) <= MAX_COMMANDS or not all(command.strip() for command in commands):
        raise UsageError(f"watch takes 1 to {MAX_COMMANDS} commands, each in quotes, and none empty.")
    device, no_accelerator = select_device(request.device)
    cells = tuple(
        Cell(
            cell_id=f"command-{number}",
            comparison_id=COMPARISON,
            baseline_id="command-1",
            reference_id=None,
            role="baseline" if number == 1 else "candidate",
            workload="commands",
            framework="",
            environment="",
            device=device.id,
            mode="run",
            precision=f"command {number}",
            runs_as="",
            format="",
            batch_size=1,
            shape={},
            builder="",
            options={"command": anonymous(command)},
        )
        for number, command in enumerate(commands, start=1)
    )
    # A command keeps its own environment, unless --device asks for one card or none.
    visible = {name: value for name, value in device.variables.items() if "VISIBLE" in name}
    return Plan(
        cells=cells,
        interpreters={},
        devices={device.id: device},
        rounds=request.rounds or ROUNDS,
        schedule="alone",
        seconds=0.0,
        timeout=request.timeout or MAX_SECONDS,
        study="watch",
        study_options={"variables": visible if request.device not in (None, "auto") else {}},
        audit=False,
        no_accelerator=no_accelerator,
    )


def watching(plan: Plan, request: Request) -> Callable[[Round], None]:
    """The commands come from the request, since the stored ones have the home folder cut out."""
    commands = {cell.cell_id: command for cell, command in zip(plan.cells, request.commands, strict=True)}

    def conduct(current: Round) -> None:
        for cell in rotated(current.cells, current.writer.number):
            watch_command(current, cell, commands[cell.cell_id])

    return conduct
