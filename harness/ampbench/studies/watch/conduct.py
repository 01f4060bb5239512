"""Makes a cell of each command, and runs each once in every round."""

from pathlib import Path

from ampbench.devices.selection import select_device
from ampbench.errors import UsageError
from ampbench.options.declared.devices import DEVICE
from ampbench.options.declared.timing import ROUNDS
from ampbench.options.declared.work import TIMEOUT
from ampbench.options.request import Request
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.placement import check_one_device
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.command import CommandRunner
from ampbench.runner.procedure import Procedure, time_round
from ampbench.studies import within
from ampbench.studies.watch import COMMANDS
from ampbench.text import anonymous

MAX_COMMANDS = 20


class WatchProcedure(Procedure):
    def plan(self) -> Plan:
        request, commands = self.request, self.request[COMMANDS] or ()
        check_one_device("watch", request)
        if not 1 <= len(commands) <= MAX_COMMANDS or not all(command.strip() for command in commands):
            raise UsageError(f"watch takes 1 to {MAX_COMMANDS} commands, each in quotes, and none empty.")
        device, no_accelerator = select_device(request[DEVICE])
        # A command keeps its own environment, unless --device asks for one card or none.
        visible = {name: value for name, value in device.variables.items() if "VISIBLE" in name}
        plan = Plan(
            cells=tuple(_cell(number, command, device.id) for number, command in enumerate(commands, 1)),
            interpreters={},
            devices={device.id: device},
            rounds=request.value(ROUNDS),
            schedule="alone",
            seconds=0.0,
            timeout=request.value(TIMEOUT),
            study_options={"variables": {} if request[DEVICE] in (None, "auto") else visible},
            audit=False,
            no_accelerator=no_accelerator,
        )
        return within.plan_within(plan, request)

    def repeatable(self, plan: Plan) -> Request:
        """To name the device would hide the others from the commands."""
        return self.request

    def conduct(self, current: Round) -> None:
        """The commands come from the request, since the stored ones have the home folder cut out."""
        plan = current.launcher.plan
        commands = dict(zip(plan.cell, self.request.value(COMMANDS), strict=True))
        cells, variables = current.rotated(current.cells), plan.study_options["variables"]
        time_round([CommandRunner(cell, current, commands[cell.cell_id], variables) for cell in cells])

    def extend(self, plan: Plan, folder: Path) -> Plan:
        return within.extend(plan, folder)


def _cell(number: int, command: str, device: str) -> Cell:
    return Cell(
        cell_id=f"command-{number}",
        comparison_id="commands",
        baseline_id="command-1",
        reference_id=None,
        role="baseline" if number == 1 else "candidate",
        workload="commands",
        framework="",
        environment="",
        device=device,
        mode="run",
        precision=f"command {number}",
        runs_as="",
        format="",
        batch_size=1,
        shape={},
        builder="",
        options={"command": anonymous(command)},
    )
