"""Targets that are unmodified scripts."""

import ast
import os
import shlex
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from ampbench.errors import UsageError
from ampbench.messages.scripts import OWN
from ampbench.options import spelling
from ampbench.options.declared import speed, work
from ampbench.options.declared.work import ALLOW_WRITES
from ampbench.options.option import Group
from ampbench.options.request import Request
from ampbench.options.scripts import LAUNCHER_MODULES, MODULE, SCRIPT_ARGS, SCRIPT_OPTIONS
from ampbench.plan import targets
from ampbench.plan.cell import MAIN
from ampbench.plan.interpreters import frameworks_asked
from ampbench.plan.placement import check_one_device
from ampbench.protocols.precision import SERVING_PRECISIONS
from ampbench.protocols.speed_options import PROCESS_OPTIONS
from ampbench.protocols.workload import Size, Workload
from ampbench.text import anonymous, without_home

FRAMEWORK = "torch"
FROM_THE_SCRIPT = (work.BATCH_SIZE.name, work.SHAPE.name, speed.SPARSITY.name, speed.TUNED.name)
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


def current_folder() -> str:
    return anonymous(str(Path.cwd()))


def without_own(request: Request) -> Request:
    """Takes the script's own AMP out of -p. Its cell is added once the script has been looked at."""
    typed = request[work.PRECISION] or ()
    others = [name for name in typed if spelling.canonical(name) != OWN]
    return request.changed(precision=others or ["fp32"]) if len(others) < len(typed) else request


def _of_file(name: str, request: Request) -> targets.ChosenTarget:
    path = Path(name).expanduser().absolute()
    tree = targets.parsed(path)
    if MODULE.name not in request.options and tree and _does_anything(tree):
        raise UsageError(
            f"This command takes no script. Give a function that builds a Task, as in {name}:build."
        )
    if MODULE.name not in request.options or (tree and not _does_anything(tree)):
        raise UsageError(f"Name the function that builds the Task, as in {name}:build.")
    return _target(name, without_home(str(path)), tree, request)


def _of_module(name: str, request: Request) -> targets.ChosenTarget:
    if name in LAUNCHER_MODULES:
        raise UsageError("ampbench starts the script itself, so give the script, and ranks= for several.")
    path = targets.source_file(f"{name}:{MAIN}")
    if not path and not request[work.PYTHON]:
        raise UsageError(f"There is no module {name} in this folder or this environment.")
    return _target(name, name, targets.parsed(path) if path else None, request)


def _target(name: str, source: str, tree: ast.Module | None, request: Request) -> targets.ChosenTarget:
    packages = targets.imported_packages(tree) if tree else set()
    used = targets.frameworks_among(packages - {"keras"} if tree and _keras_uses_torch(tree) else packages)
    if (used and FRAMEWORK not in used) or set(frameworks_asked(request)) - {FRAMEWORK}:
        raise UsageError(USE_WATCH)
    arguments = {"command_line": shlex.join(request[SCRIPT_ARGS] or ())}
    workload = Workload(name, {FRAMEWORK: f"{source}:{MAIN}"}, Size(1), Size(1), arguments)
    return targets.ChosenTarget(name, workload, own_file=True)


def _keras_uses_torch(tree: ast.Module) -> bool:
    """Keras reads a variable, which the script may set itself, and else its own file."""
    words = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    if "KERAS_BACKEND" in words or "KERAS_BACKEND" in os.environ:
        return FRAMEWORK in (*words, os.environ.get("KERAS_BACKEND"))
    settings = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
    return settings.is_file() and b'"torch"' in settings.read_bytes()


def _does_anything(tree: ast.Module) -> bool:
    """Whether running it would do more than define things, such as a function that makes a Task."""
    statements = [node for node in tree.body if not isinstance(node, (ast.FunctionDef, ast.ClassDef))]
    calls = any(isinstance(node, ast.Call) for statement in statements for node in ast.walk(statement))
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
    check_one_device("Apart from --ranks, a script", request, may_have_ranks=True)
    for option, _ in request.items():
        is_in_its_code = option.group in (Group.SPEED, Group.DATA) and option.name not in PROCESS_OPTIONS
        if option.name in FROM_THE_SCRIPT or is_in_its_code:
            refusal = f"A script decides that itself, so it cannot take {option.flag}."
            raise UsageError(f"{refusal} Its own arguments go after --.")
    for name in SERVING_PRECISIONS:
        if spelling.is_among(name, request[work.PRECISION]):
            raise UsageError(
                f"{name} changes a model's layers, so it needs the model as a Task, and not a script."
            )


@cache
def can_protect_files() -> bool:
    """This is tried in a process of its own, since it cannot be undone."""
    harness = str(Path(__file__).parents[2])
    probe = [sys.executable, "-m", "ampbench.worker.protection.kernel"]
    with tempfile.TemporaryDirectory(prefix="ampbench-") as scratch:
        return bool(subprocess.run([*probe, scratch], cwd=harness, capture_output=True).stdout.strip())
