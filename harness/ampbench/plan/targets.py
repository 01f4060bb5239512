"""Targets: a workload's name, or the user's own file.py:function."""

import ast
import hashlib
from dataclasses import dataclass
from pathlib import Path

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.plan import spelling
from ampbench.protocols.workload import Size, Workload
from ampbench.text import without_home

FILE_BATCH_SIZE = 32
MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Target:
    name: str
    workload: Workload
    own_file: bool = False  # its function takes whatever --shape gives


def target_name(typed: str) -> str:
    if typed.rpartition(":")[0].endswith(".py"):
        return without_home(typed)
    if typed.removesuffix(":").endswith(".py"):
        raise UsageError(f"Name the function that builds the Task, as in {typed.removesuffix(':')}:build.")
    return spelling.choose("workload", typed, plugins.workloads, hint=", or your own file.py:function")


def resolve(name: str) -> Target:
    if name in plugins.workloads:
        return Target(name, plugins.workloads[name])
    file, _, function = name.rpartition(":")
    path = Path(file).expanduser().absolute()
    _check_function(_read(path), file, function)
    size = Size(FILE_BATCH_SIZE)
    builders = dict.fromkeys(plugins.frameworks, f"{without_home(str(path))}:{function}")
    return Target(name, Workload(name, builders, standard=size, small=size), own_file=True)


def file_digest(builder: str) -> str:
    return hashlib.sha256(_read(Path(builder.rpartition(":")[0]).expanduser())).hexdigest()


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over 1 MiB. Import the model from a smaller file.")
    return path.read_bytes()


def _check_function(source: bytes, file: str, function: str) -> None:
    """Catches a misspelt function without running the file, which only a worker may do."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return  # the worker's Python may differ; if it agrees, it shows the error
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
