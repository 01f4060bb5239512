"""Targets that are unmodified scripts."""

import ast
import shlex
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from ampbench.errors import UsageError
from ampbench.messages.scripts import OWN, ScriptSurvey
from ampbench.options import spelling
from ampbench.options.declared import serving, speed, work
from ampbench.options.declared.your_code import ALLOW_WRITES
from ampbench.options.option import Group
from ampbench.options.request import Request
from ampbench.options.scripts import MODULE, SCRIPT_ARGS, SCRIPT_OPTIONS
from ampbench.plan import targets
from ampbench.plan.cell import MAIN, Cell, Plan
from ampbench.plan.interpreters import frameworks_asked
from ampbench.plan.placement import check_one_device
from ampbench.protocols.precision import SERVING_PRECISIONS
from ampbench.protocols.speed_options import PROCESS_OPTIONS
from ampbench.protocols.workload import Size, Workload
from ampbench.text import without_home

FRAMEWORK = "torch"
FROM_THE_SCRIPT = (work.BATCH_SIZE.name, work.SHAPE.name, serving.SPARSITY.name, speed.TUNED.name)
USE_WATCH = (
    "Only PyTorch scripts can be measured step by step. To time any other command, use ampbench watch."
)


def chosen_targets(request: Request) -> list[targets.ChosenTarget]:
    module = request[MODULE]
    names = request.given.get(work.TARGETS.name, ()) if module else request.value(work.TARGETS)
    chosen = [_of_file(name, request) if name.endswith(".py") else targets.resolve(name) for name in names]
    chosen += [_of_module(module, request)] if module else []
    if not any(target.owns_loop for target in chosen):
        if given := [option.flag for option in SCRIPT_OPTIONS if option.name in request.given]:
            raise UsageError(f"{given[0]} is for a script, such as train.py, and none is given.")
        return chosen
    _check_options(request)
    if not request[ALLOW_WRITES] and not can_protect_files():
        raise UsageError(
            "A script overwrites its checkpoints, and this machine has neither the mount namespaces nor "
            "Landlock, with which ampbench would prevent that. Point the script at a spare folder, and pass "
            "--allow-writes."
        )
    return chosen


def without_own(request: Request) -> Request:
    """Its configuration is added once the script has been looked at."""
    typed = request[work.PRECISION] or ()
    others = [each for each in typed if spelling.canonical(each) != OWN]
    return request.changed(precision=others or ["fp32"]) if len(others) < len(typed) else request


def with_survey(plan: Plan, comparison_id: str, survey: ScriptSurvey, own_is_named: bool) -> Plan:
    """With what the script's first steps showed: its mode, its batch size and its own AMP."""
    own = plan.comparisons()[comparison_id]
    learnt: dict[str, int | float | str] = {
        "counts_steps": not survey.batch_size,
        "idle_autocast": survey.idle_autocast or "",
        "other_models": " ".join(survey.other_models),
        "applies_a_recipe": survey.applies_a_recipe,
    }
    cells = [
        replace(cell, mode=survey.mode, batch_size=survey.batch_size or 1, arguments=cell.arguments | learnt)
        for cell in own
    ]
    if (survey.own_format or own_is_named) and not cells[0].chosen_as:
        reference_id = next((cell.cell_id for cell in cells if cell.role == "reference"), None)
        as_written = replace(
            cells[0], cell_id=f"{comparison_id}-{OWN}", role="candidate", reference_id=reference_id
        )
        # If it has shown no AMP, either 16-bit type will count as some.
        cells.append(replace(as_written, precision=OWN, runs_as=OWN, format=survey.own_format or "bf16"))
    return with_cells(plan, own, cells)


def with_cells(plan: Plan, old: list[Cell], new: list[Cell]) -> Plan:
    first = plan.cells.index(old[0])
    return replace(plan, cells=(*plan.cells[:first], *new, *plan.cells[first + len(old) :]))


def _of_file(name: str, request: Request) -> targets.ChosenTarget:
    path = Path(name).expanduser().absolute()
    tree = targets.parsed(path)
    if MODULE.name not in request.options or (tree and not _does_anything(tree)):
        raise UsageError(f"Name the function that builds the Task, as in {name}:build.")
    return _target(name, without_home(str(path)), tree, request)


def _of_module(name: str, request: Request) -> targets.ChosenTarget:
    path = targets.source_file(f"{name}:{MAIN}")
    if not path and not request[work.PYTHON]:
        raise UsageError(f"There is no module {name} in this folder or this environment.")
    return _target(name, name, targets.parsed(path) if path else None, request)


def _target(name: str, source: str, tree: ast.Module | None, request: Request) -> targets.ChosenTarget:
    packages = targets.imported_packages(tree) if tree else set()
    used = targets.frameworks_among(packages)
    if (used and FRAMEWORK not in used) or set(frameworks_asked(request)) - {FRAMEWORK}:
        raise UsageError(USE_WATCH)
    arguments = {"command_line": shlex.join(request[SCRIPT_ARGS] or ())}
    workload = Workload(name, {FRAMEWORK: f"{source}:{MAIN}"}, Size(1), Size(1), arguments)
    return targets.ChosenTarget(name, workload, own_file=True)


def _does_anything(tree: ast.Module) -> bool:
    """Whether running it would do more than define things, such as a function that makes a Task."""
    statements = [each for each in tree.body if not isinstance(each, (ast.FunctionDef, ast.ClassDef))]
    calls = any(isinstance(node, ast.Call) for each in statements for node in ast.walk(each))
    return calls and _names_from_ampbench(tree) <= {"apply"}


def _names_from_ampbench(tree: ast.Module) -> set[str]:
    nodes = list(ast.walk(tree))
    imports = (alias for node in nodes if isinstance(node, ast.Import) for alias in node.names)
    package = {alias.asname or alias.name for alias in imports if alias.name == "ampbench"}
    names = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) in package
    }
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "ampbench":
            names |= {alias.name for alias in node.names}
    return names


def _check_options(request: Request) -> None:
    check_one_device("A script", request)
    for option, _ in request.items():
        is_in_its_code = option.group in (Group.SPEED, Group.DATA) and option.name not in PROCESS_OPTIONS
        if option.name in FROM_THE_SCRIPT or is_in_its_code:
            raise UsageError(
                f"A script decides that itself, so it cannot take {option.flag}. Its own arguments go after "
                "--."
            )
    typed = {spelling.canonical(each) for each in request[work.PRECISION] or ()}
    for name in (name for name in ("fp8", *SERVING_PRECISIONS) if spelling.canonical(name) in typed):
        raise UsageError(
            f"{name} changes a model's layers, so it needs the model as a Task, and not a script."
        )


@cache
def can_protect_files() -> bool:
    """Tried in a process of its own, since it cannot be undone."""
    harness = str(Path(__file__).parents[2])
    probe = [sys.executable, "-m", "ampbench.worker.protection.kernel"]
    with tempfile.TemporaryDirectory(prefix="ampbench-") as scratch:
        return bool(subprocess.run([*probe, scratch], cwd=harness, capture_output=True).stdout.strip())
