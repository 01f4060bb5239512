"""Imports a workload's builder: from a module, from the user's own file, or as Python gave it."""

import ast
import importlib
import importlib.util
import inspect
import pickle
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from ampbench.errors import TaskError
from ampbench.protocols.task import Task

PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def import_builder(reference: str, arguments: dict[str, Any]) -> Callable[[int], object]:
    """`reference` is "module:function", "file.py:function" or "file.pickle:name"."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".pickle"):
        builder = _unpickled_builder(Path(source))
    else:
        module = _import_file(Path(source).expanduser()) if source.endswith(".py") else _import_module(source)
        builder = _attribute(module, name)
    if not callable(builder):
        raise TaskError(f"{Path(source).name} has no function {name!r}.")
    signature = inspect.signature(builder)
    try:
        signature.bind(1, **arguments)
    except TypeError as error:
        wanted = ", ".join(["batch_size", *(f"{key}=..." for key in arguments)])
        raise TaskError(f"{name}() must be callable as {name}({wanted}): {error}.") from None
    typed = {key: _as_wanted(value, signature.parameters.get(key)) for key, value in arguments.items()}
    return partial(builder, **typed)


def seed_python(seed: int) -> None:
    import numpy

    random.seed(seed)
    numpy.random.seed(seed)


def _attribute(owner: Any, dotted: str) -> Any:
    for name in dotted.split("."):
        owner = getattr(owner, name, None)
    return owner


def _as_wanted(value: Any, parameter: inspect.Parameter | None) -> Any:
    """Reads a word of --shape as a bool or as text, if the builder's parameter says which it takes."""
    kinds = (parameter.annotation, type(parameter.default)) if parameter else ()
    if isinstance(value, str) and (bool in kinds or "bool" in kinds):
        return SWITCH_WORDS.get(value.lower(), value)
    return str(value).lower() if isinstance(value, bool) and (str in kinds or "str" in kinds) else value


def _unpickled_builder(path: Path) -> Any:
    def load() -> Any:
        with path.open("rb") as file:
            sys.path += [entry for entry in pickle.load(file) if entry not in sys.path]
            return pickle.load(file)

    if not isinstance(first := load(), Task):
        return first
    copies = [first]
    return lambda batch_size: copies.pop() if copies else load()  # each build needs untrained weights


def _import_module(name: str) -> ModuleType:
    """Finds it as `python -m` would."""
    top = name.partition(".")[0]
    for folder in (Path.cwd() / "src", Path.cwd()):
        if top not in sys.modules and ((folder / top).is_dir() or (folder / f"{top}.py").is_file()):
            sys.path.insert(0, str(folder))
            sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """It sees things as under `python file.py`, with its package and its project importable too."""
    sys.argv = [str(path)]
    nodes = ast.walk(ast.parse(path.read_bytes(), path))
    levels = max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)
    depth = next(n for n, folder in enumerate(path.parents) if not (folder / "__init__.py").is_file())
    root = path.parents[min(max(depth, levels), len(path.parents) - 1)]
    marked = (folder for folder in path.parents for mark in PROJECT_MARKS if (folder / mark).exists())
    project = next(marked, None)
    # The project comes after what is installed, so that a folder called `datasets` hides no library.
    sys.path.insert(0, str(root))
    sys.path += map(str, [*([project, project / "src"] if project else []), Path.cwd()])
    if levels:
        parts = path.relative_to(root).with_suffix("").parts
        importlib.import_module(".".join(parts[:-1]))
        sys.path.append(str(path.parent))
        return importlib.import_module(".".join(parts))
    sys.path.insert(0, str(path.parent))
    # Under its own name, loader processes that are spawned can import it again.
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "ampbench_user_file"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
