"""The changes that an audit tries. Each holds for a whole worker, whether that runs a model or a script."""

import threading
from collections.abc import Collection, Container, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ampbench.messages.faults import Place
from ampbench.protocols.kept_lines import KeptLine, KeptLines
from ampbench.worker.diagnosis.frames import Line, current_line
from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.internals import tree_leaves, tree_map_only
from ampbench.worker.frameworks.torch.recipes import call_in_fp32
from ampbench.worker.frameworks.torch.widening import NARROW
from ampbench.worker.replacing import patch

LARGER_EPS = 1e-4
CASTS = {Tensor.half: torch.float16, Tensor.bfloat16: torch.bfloat16}
# With these, a type may say how to read bytes.
RAW = ("empty", "new_empty", "view", "frombuffer", "from_file")
DRAWS = ("rand", "normal")  # which differ from type to type, whatever the seed


class ReplacedCasts(TorchFunctionMode):
    """Where the user's code names one of these 16-bit types, it gets `dtype`. This slows every operator."""

    def __init__(self, narrow: Collection[torch.dtype] = NARROW, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self._narrow, self._dtype = narrow, dtype
        self._lines: dict[Line, None] = {}

    @property
    def places(self) -> list[Place]:
        """At which it has replaced a type."""
        return [Place(None, None, *line) for line in self._lines if line[0]]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.replacing(func, args, kwargs or {})

    def replacing(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        named = (CASTS.get(func), *args, *kwargs.values())
        name = getattr(func, "__name__", "")
        if not any(map(self._is_narrow, named)) or name.startswith(RAW):
            return func(*args, **kwargs)
        if not torch.compiler.is_compiling():
            self._lines[current_line()] = None
        if func in CASTS:
            return args[0].to(self._dtype)
        if name.startswith(DRAWS):
            return func(*args, **kwargs).to(self._dtype)
        args = [self._dtype if self._is_narrow(value) else value for value in args]
        return func(
            *args, **{key: self._dtype if self._is_narrow(value) else value for key, value in kwargs.items()}
        )

    def _is_narrow(self, value: Any) -> bool:
        return isinstance(value, torch.dtype) and value in self._narrow


class LinesInFp32(ReplacedCasts):
    """As if those lines' inputs had .float(), autocast were off round them, and their casts gave fp32."""

    def __init__(self, lines: Container[Line]) -> None:
        super().__init__()
        self._chosen = lines

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if not in_place and name not in ("__get__", "__set__") and current_line() in self._chosen:
            return call_in_fp32(lambda *given, **named: self.replacing(func, given, named), args, kwargs)
        try:
            return func(*args, **kwargs)
        except RuntimeError:
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if _is_float(leaf)]
            if len({tensor.dtype for tensor in tensors}) < 2:
                raise
        # An fp32 result has met a 16-bit tensor, and the user would cast one of them.
        weights = (tensor.dtype for tensor in tensors if isinstance(tensor, nn.Parameter))
        dtype = tensors[0].dtype if in_place else next(weights, torch.float32)
        args, kwargs = tree_map_only(
            Tensor, lambda one: one.to(dtype) if _is_float(one) else one, (args, kwargs)
        )
        return func(*args, **kwargs)


def make_change(change: Mapping[str, Any]) -> None:
    """Precedes the user's code, on its thread. Layers are kept in fp32 as a recipe's are, and not here."""
    places = [change["place"]] if change["kind"] == "line" else change["lines"]
    if lines := {(place["file"], place["line"]) for place in places}:
        LinesInFp32(lines).__enter__()  # type: ignore[no-untyped-call]
    make_edits(buffers=change["buffers"], switches=[change["kind"]])
    if change["kind"] == "no-scaling":
        patch(
            torch.amp.GradScaler,
            "__init__",
            lambda made, *args, **kwargs: made(*args[:2], **kwargs | {"init_scale": 1.0}),
        )


def make_edits(
    lines: Sequence[Sequence[Any]] = (), buffers: Sequence[str] = (), switches: Sequence[str] = ()
) -> None:
    """Makes a recipe's Edits, for the rest of this thread. To make them again changes nothing."""
    if lines:
        _keep_lines(tuple(KeptLine(*line) for line in lines), threading.get_ident())
    if buffers:
        _keep_buffers(tuple(buffers))
    if "fresh-casts" in switches:
        _cast_afresh()


@cache
def _keep_lines(lines: tuple[KeptLine, ...], thread: int) -> None:
    internals.add_function_mode_for_good(LinesInFp32(KeptLines(lines)))


@cache
def _cast_afresh() -> None:
    patch(
        torch.autocast,
        "__init__",
        lambda made, *args, **kwargs: made(*args[:4], **kwargs | {"cache_enabled": False}),
    )


@cache
def _keep_buffers(names: tuple[str, ...]) -> None:
    """They follow their module to another device, and not to another type."""

    def converting(original: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        kept = {name: buffer for name, buffer in module.named_buffers(recurse=False) if name in names}
        converted = original(module, *args, **kwargs)
        for name, buffer in kept.items():
            setattr(module, name, buffer.to(getattr(module, name).device))
        return converted

    patch(nn.Module, internals.CONVERT_TENSORS, converting)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (*NARROW, torch.float32)


def enlarge_eps(optimizers: list[torch.optim.Optimizer]) -> None:
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        if isinstance(group.get("eps"), float):
            group["eps"] = max(group["eps"], LARGER_EPS)
