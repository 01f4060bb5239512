"""Targets that Python gives as objects: a Task, or a function that makes one, from a notebook or a script."""

import pickle
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ampbench.errors import UsageError
from ampbench.protocols.task import Task
from ampbench.text import slug

PREFIX = "python:"


class LiveTarget(NamedTuple):
    builder: str
    packages: set[str]  # that it uses
    batch_size: int | None  # of a Task, whose data is already made


_live: dict[str, LiveTarget] = {}  # by name, while the call that was given them lasts


def is_live(target: object) -> bool:
    return isinstance(target, Task) or callable(target)


def find(name: str) -> LiveTarget:
    if name not in _live:
        raise UsageError(
            f"{name} stands for an object that was given to ampbench in Python. Run that notebook or script "
            "again."
        )
    return _live[name]


@contextmanager
def named(targets: Sequence[Any], count_samples: Any) -> Iterator[list[Any]]:
    """Gives the targets, with a name in each object's place. `count_samples` gives a Task's batch size."""
    with ExitStack() as cleanup:
        yield [
            cleanup.enter_context(_stored(target, count_samples)) if is_live(target) else target
            for target in targets
        ]


@contextmanager
def _stored(target: Any, count_samples: Any) -> Iterator[str]:
    if hasattr(target, "named_parameters") or hasattr(target, "trainable_weights"):
        raise UsageError("Give the model with its data, as ampbench.Task(model=..., data=..., loss=...).")
    is_task = isinstance(target, Task)
    title = type(target.model).__name__ if is_task else getattr(target, "__name__", "build").strip("<>")
    names = (f"{PREFIX}{title}{f'-{number}' if number > 1 else ''}" for number in range(1, len(_live) + 2))
    name = next(name for name in names if name not in _live)
    with tempfile.TemporaryDirectory(prefix="ampbench-") as folder:
        path = Path(folder, f"{slug(title)}.pickle")
        _write(target, path)
        batch_size = count_samples(target) if is_task else None
        _live[name] = LiveTarget(f"{path}:{title}", _packages(target), batch_size)
        try:
            yield name
        finally:
            del _live[name]


def _write(target: Any, path: Path) -> None:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, obj: Any) -> Any:
            # Each slice of a tensor would otherwise bring all of that tensor with it.
            is_slice = type(obj).__module__ == "torch" and getattr(obj, "_base", None) is not None
            if is_slice and not obj.requires_grad and obj.numel() < obj._base.numel():
                return obj.clone().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            return super().reducer_override(obj)

    with path.open("wb") as file:
        pickle.dump([str(Path(entry).absolute()) for entry in sys.path], file)
        try:
            Pickler(file).dump(target)
        except (TypeError, ValueError, RuntimeError, pickle.PicklingError) as error:
            raise UsageError(
                f"This cannot be sent to a worker: {error}. Give a function of the batch size that makes the "
                "Task, with its generators, files and connections made inside it."
            ) from None


def _packages(target: Any) -> set[str]:
    if isinstance(target, Task):
        used = [target.model, *(target.model if isinstance(target.model, (tuple, list)) else ())]
    else:
        names = getattr(getattr(target, "__code__", None), "co_names", ())
        used = [getattr(target, "__globals__", {}).get(name, sys.modules.get(name)) for name in names]
    modules = {value.__name__ for value in used if isinstance(value, ModuleType)}
    for value in used:
        modules |= {kind.__module__ for kind in (value if isinstance(value, type) else type(value)).__mro__}
    return {module.partition(".")[0] for module in modules}
