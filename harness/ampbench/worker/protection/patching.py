"""Wraps a library's functions as soon as it is imported, without importing it."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def wrap(module: str, names: str, replacement: Callable[..., Any]) -> None:
    """`names` are functions or `Class.method`s, with spaces between. Those that a version lacks are left out.

    The replacement gets the original as its first argument.
    """

    def apply(imported: ModuleType) -> None:
        for name in names.split():
            class_name, _, attribute = name.rpartition(".")
            owner = getattr(imported, class_name, None) if class_name else imported
            if original := getattr(owner, attribute, None):
                setattr(owner, attribute, _wrapped(original, replacement))

    if module in sys.modules:
        apply(sys.modules[module])
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _waiting.setdefault(module, []).append(apply)


def _wrapped(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    @wraps(original)
    async def call_and_wait(*args: Any, **kwargs: Any) -> Any:
        result = replacement(original, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return call_and_wait if inspect.iscoroutinefunction(original) else call


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not cls)
        if (spec := next(filter(None, others), None)) and (loader := spec.loader):
            execute = loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                for apply in _waiting.pop(module.__name__, ()):
                    apply(module)

            loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec
