"""Imports a workload's builder, from a package or from the user's own file."""

import importlib.util
import inspect
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from ampbench.errors import TaskError


def import_builder(reference: str, arguments: dict[str, Any]) -> Callable[[int], object]:
    """`reference` is "module:function" or "file.py:function"."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        builder = getattr(_import_file(Path(source).expanduser()), name, None)
    else:
        builder = resolve_name(reference)
    if not callable(builder):
        raise TaskError(f"{Path(source).name} has no function {name!r}.")
    try:
        inspect.signature(builder).bind(1, **arguments)
    except TypeError as error:
        wanted = ", ".join(["batch_size", *(f"{key}=..." for key in arguments)])
        raise TaskError(f"{name}() must be callable as {name}({wanted}): {error}.") from None
    return partial(builder, **arguments)


def seed_python(seed: int) -> None:
    import numpy

    random.seed(seed)
    numpy.random.seed(seed)


def _import_file(path: Path) -> ModuleType:
    """As `python file.py` would see things, except that `__name__` is not "__main__"."""
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    # Under its own name, loader processes that are spawned can import it again.
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "ampbench_user_file"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
