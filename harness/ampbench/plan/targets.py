"""Targets: a workload's name, or the user's own file.py:function."""

import ast
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.protocols.workload import Size, Workload
from ampbench.text import without_home

DEFAULT_FRAMEWORK = "torch"
FILE_BATCH_SIZE = 32
MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Target:
    name: str
    workload: Workload
    own_file: bool = False  # its function takes whatever --shape gives
    default_framework: str = DEFAULT_FRAMEWORK


def resolve(name: str) -> Target:
    file, _, function = name.rpartition(":")
    if file.endswith(".py"):
        return _own_file(name, file, function)
    family, _, model = name.partition(":")
    workload = plugins.workloads[family]
    if model:
        folder = Path(model).expanduser()
        if model.startswith(("/", ".", "~")) and not folder.is_dir():
            raise UsageError(f"There is no folder {model}.")
        model = without_home(str(folder.absolute())) if folder.is_dir() else model
        workload = replace(workload, arguments={**workload.arguments, "name": model})
    written_for = list(workload.builders)
    return Target(
        name, workload, False, DEFAULT_FRAMEWORK if DEFAULT_FRAMEWORK in written_for else written_for[0]
    )


def _own_file(name: str, file: str, function: str) -> Target:
    path = Path(file).expanduser().absolute()
    source = _read(path)
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        tree = ast.parse(
            "from anywhere import *"
        )  # the worker's Python may differ; if not, it shows the error
    _check_function(tree, file, function)
    size = Size(FILE_BATCH_SIZE)
    builders = dict.fromkeys(plugins.frameworks, f"{without_home(str(path))}:{function}")
    return Target(name, Workload(name, builders, standard=size, small=size), True, _framework_of(tree))


def _framework_of(tree: ast.Module) -> str:
    """The one framework that the file imports, if there is just one."""
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    packages = {module.partition(".")[0] for module in imported}
    found = [name for name in plugins.frameworks if packages & set(plugins.frameworks[name].modules)]
    return found[0] if len(found) == 1 else DEFAULT_FRAMEWORK


def file_digest(builder: str) -> str:
    return hashlib.sha256(_read(Path(builder.rpartition(":")[0]).expanduser())).hexdigest()


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over 1 MiB. Import the model from a smaller file.")
    return path.read_bytes()


def _check_function(tree: ast.Module, file: str, function: str) -> None:
    """Catches a misspelt function without running the file, which only a worker may do."""
    bound = set()
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            bound.add(node.name)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
    if not {function, "*"} & bound:
        functions = ", ".join(node.name for node in tree.body if isinstance(node, ast.FunctionDef))
        choices = f"Choose from: {functions}." if functions else "It defines none."
        raise UsageError(f"{file} has no function {function!r}. {choices}")
