"""Keeps chosen layers of a PyTorch model in fp32 under autocast."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import nn

from ampbench.errors import UsageError
from ampbench.protocols.recipe import LOSS, WHOLE_MODEL
from ampbench.worker.frameworks.torch.internals import tree_map_only


class _InFp32:
    """A layer's `forward`. An object, so that the model can still be copied and pickled."""

    def __init__(self, layer: nn.Module) -> None:
        self.layer = layer
        self.own_forward = vars(layer).get("forward")

    @property
    def __wrapped__(self) -> Any:
        """Libraries read a layer's signature through this."""
        return self.own_forward or type(self.layer).forward.__get__(self.layer)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call_in_fp32(self.__wrapped__, args, kwargs)


class _ForTheWhile(_InFp32):
    """The user's code has not asked for it, so a model that is saved whole must load without ampbench."""

    def __reduce__(self) -> tuple[Any, ...]:
        return (partial, (self.own_forward,)) if self.own_forward else (getattr, (self.layer, "forward"))

    def __deepcopy__(self, memo: dict[int, Any]) -> "_ForTheWhile":
        twin = object.__new__(_ForTheWhile)
        vars(twin).update(deepcopy(vars(self), memo))
        return twin


def call_in_fp32(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    accelerator = torch.accelerator.current_accelerator()
    # These are plain `with` blocks, since torch.compile cannot follow autocast through an ExitStack.
    with _without_autocast("cpu"), _without_autocast(accelerator.type if accelerator else None):
        return function(*map(_widened, args), **{key: _widened(value) for key, value in kwargs.items()})


def _without_autocast(kind: str | None) -> AbstractContextManager[object]:
    return torch.autocast(kind, enabled=False) if kind and torch.is_autocast_enabled(kind) else nullcontext()


def _widened(argument: Any) -> Any:
    """An argument with nothing to widen is passed as it is, since the layer may fill a list or a cache."""
    narrow = []

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype not in (torch.float16, torch.bfloat16):
            return tensor
        narrow.append(tensor)
        return tensor.float()

    changed = tree_map_only(torch.Tensor, widen, argument)
    return changed if narrow else argument


def unwrapped(model: nn.Module) -> nn.Module:
    """Without the wrappers that compiling it or training it on several ranks puts round it."""
    while isinstance(model, nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = next(model.children())
    return model


def layers_of(model: nn.Module, prefix: str = "") -> dict[str, nn.Module]:
    """By the names that a recipe gives them."""
    named = unwrapped(model).named_modules(prefix=prefix, remove_duplicate=False)
    return {name or WHOLE_MODEL: layer for name, layer in named}


def has_kept_layers(model: nn.Module) -> bool:
    return any(isinstance(layer.forward, _InFp32) for layer in model.modules())


def require(layers: Mapping[str, nn.Module], names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in layers and not name.startswith(LOSS)]:
        near = difflib.get_close_matches(missing[0], layers, n=1)
        guess = f" The nearest to the first is {near[0]}." if near else ""
        raise UsageError(
            f"The model has no layer named {', '.join(missing)}, which the recipe keeps in fp32.{guess}"
        )


def keep(
    layers: Mapping[str, nn.Module], names: Iterable[str], how: type[_InFp32] = _InFp32
) -> list[nn.Module]:
    """Keeps the named layers in fp32, and returns those that were not kept already."""
    names = [name for name in names if not name.startswith(LOSS)]  # which is no part of the model
    require(layers, names)
    chosen = dict.fromkeys(inner for name in names for inner in _callable(layers[name]))
    for layer in chosen:
        if any(weight.element_size() < 4 for weight in layer.parameters() if weight.is_floating_point()):
            raise UsageError(
                "A layer that the recipe keeps has 16-bit weights. Load the model in fp32, and use autocast."
            )
    changed = [layer for layer in chosen if not isinstance(layer.forward, _InFp32)]
    for layer in changed:
        vars(layer)["forward"] = how(layer)
    return changed


@contextmanager
def kept(layers: Mapping[str, nn.Module], names: Iterable[str]) -> Iterator[None]:
    changed = keep(layers, names, _ForTheWhile)
    try:
        yield
    finally:
        for layer in changed:
            if own := vars(layer).pop("forward").own_forward:
                vars(layer)["forward"] = own


def _callable(layer: nn.Module) -> Iterator[nn.Module]:
    """A list of layers is never called itself."""
    if type(layer).forward is nn.Module.forward and "forward" not in vars(layer):
        yield from (inner for child in layer.children() for inner in _callable(child))
    else:
        yield layer
