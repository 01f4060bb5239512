"""The changes that `explain` tries for speed or memory. None adds a cost to the steps that are timed."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from ampbench.messages.experiments import BATCHED_PRODUCTS
from ampbench.worker.editing import wrap_lines
from ampbench.worker.frameworks.torch import internals, speed_options
from ampbench.worker.frameworks.torch.diagnosis.remedies import LinesInFp32
from ampbench.worker.replacing import patch

CAST_BY_AUTOCAST = (
    *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MultiheadAttention),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)


class _Autocast(torch.autocast):
    """It works even where the script's own autocast has been switched off."""

    __enter__, __exit__ = torch.autocast.__enter__, torch.autocast.__exit__


class _Broadcasting(TorchFunctionMode):
    """Gives a product the tensor itself, in the place of a view that repeats it over the batch."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in BATCHED_PRODUCTS and len(args) == 2 and not kwargs:
            left, right = map(_unexpanded, args)
            if max(left.dim(), right.dim()) == max(operand.dim() for operand in args):  # the batch stays
                return left @ right
        return func(*args, **kwargs or {})


def _unexpanded(view: Tensor) -> Tensor:
    """It is taken from the original, since a part of the view would get a gradient of the view's size."""
    repeats = sum(1 for _ in takewhile(operator.not_, view.stride()[:-2]))
    layout = view.shape[repeats:], view.stride()[repeats:], view.storage_offset()
    return internals.viewed(view).as_strided(*layout) if repeats else view


def make_speed_change(change: Mapping[str, Any], device: str, dtype: Any, is_training: bool) -> None:
    """It precedes the user's code."""
    lines = [(place["file"], place["line"]) for place in change["lines"]]
    match change["kind"]:
        case "into-autocast":
            wrap_lines(lines, partial(_Autocast, device, dtype))
        case "out-of-autocast":
            wrap_lines(lines, partial(LinesInFp32, lines))
        case "broadcast":
            wrap_lines(lines, _Broadcasting)
        case "cast-cache":
            patch(torch.autocast, "__init__", lambda made, *args, **named: made(*args[:4], **_cached(named)))
        case "fused-optimizer":
            for kind in (torch.optim.Adam, torch.optim.SGD):  # AdamW is an Adam
                patch(kind, "__init__", lambda made, *args, **named: made(*args, **_fused(named)))
        case "16-bit-weights":
            _to_each_layer(partial(_narrow_weights, dtype, is_training))
        case "channels-last":
            _to_each_layer(lambda layer: internals.convert_tensors(layer, speed_options.channels_last))
        case "autotuning":
            _to_each_layer(lambda _: setattr(torch.backends.cudnn, "benchmark", True))
        case "fused-attention":
            _to_each_layer(lambda _: speed_options.set_attention(fused=True))


def _cached(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments | {"cache_enabled": True}


def _fused(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments | {"fused": True, "foreach": None}


def _narrow_weights(dtype: torch.dtype, is_training: bool, layer: nn.Module) -> None:
    """Trained weights must stay in fp32."""
    for weight in layer.parameters() if isinstance(layer, CAST_BY_AUTOCAST) else ():
        if weight.dtype == torch.float32 and not (is_training and weight.requires_grad):
            weight.data = weight.data.to(dtype)


def _to_each_layer(change: Callable[[nn.Module], object]) -> None:
    """Makes the change at a layer's first call, and so after whatever the user's code has set up."""
    seen: set[nn.Module] = set()
    calls: Counter[nn.Module] = Counter()

    def before(called: nn.Module, _: Any) -> None:
        if called not in seen:
            calls.clear()
            with torch.inference_mode(False), torch.no_grad():
                for layer in called.modules():
                    seen.add(layer)
                    change(layer)
        calls[called] += 1
        if calls[called] > 3:  # the steps repeat by now, and a hook would slow every layer
            hook.remove()

    hook = register_module_forward_pre_hook(before)
