"""What to do next, with a command that can be copied."""

import shlex

from ampbench.analysis.findings import DISCRETE_CHOICE
from ampbench.analysis.result import CellResult
from ampbench.analysis.trials import on_trials
from ampbench.plan.live_targets import PREFIX
from ampbench.report.wording.notes import shared_lines
from ampbench.text import assignments


def command_for(study: str, result: CellResult, precision: str, *more: str) -> str:
    """For the same work as this cell's."""
    cell = result.cell
    if cell.workload.startswith(PREFIX):
        mode = "" if cell.mode == "train" else f', mode="{cell.mode}"'
        return f'ampbench.{study}(task, precision="{precision}"{mode})'
    if cell.is_script:
        target = [cell.workload] if cell.workload.endswith(".py") else ["--module", cell.workload]
        command, own = (
            shlex.join(["ampbench", study, *target, "-p", precision]),
            cell.arguments["command_line"],
        )
        return f"{command} -- {own}" if own else command
    words = ["ampbench", study, cell.workload, "-p", precision]
    if cell.framework != "torch":
        words += ["-f", cell.framework]
    if cell.mode != "train":
        words += ["--mode", cell.mode]
    words += ["-b", str(cell.batch_size)]
    if cell.shape:
        words += ["--shape", assignments(cell.shape).replace(", ", ",")]
    return shlex.join([*words, *more])


def remedies(results: list[CellResult]) -> list[str]:
    """For each cell that has a fault."""
    return [f"To mend {line}" for line in shared_lines((each, _remedy(each)) for each in results[1:])]


def _remedy(result: CellResult) -> str | None:
    faults = [each for each in result.findings if each.id != DISCRETE_CHOICE]
    if not faults and result.verdict.numerics not in ("broken", "drift"):
        return None
    text = faults[0].remedy if faults else on_trials(result.trials, result.cell.precision)
    cell = result.cell
    if (
        not any(each.worked for each in result.trials)
        and cell.framework == "torch"
        and not cell.is_script
        and cell.runs_as in ("fp16", "bf16")
    ):
        search = command_for("tune", result, cell.runs_as, "--objective", "coverage")
        text += f" To search for the layers that need fp32, run: {search}"
    return text.strip() or None
