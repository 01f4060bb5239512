"""PyTorch's tuned paths."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ampbench.errors import Unsupported
from ampbench.worker.frameworks.torch import internals


def set_attention(fused: bool) -> None:
    """These switches govern the CPU's fused kernel too."""
    for switch in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{switch}_sdp")(fused)
    torch.backends.mha.set_fastpath_enabled(fused)


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def compiled(model: nn.Module, options: Mapping[str, str], training: bool) -> Callable[..., Any]:
    how = options.get("compile", "off")
    if how == "off":
        return model
    # Freezing folds batch norm into the weights, and packs them once.
    internals.inductor_config.freezing = not training
    return torch.compile(model, mode="reduce-overhead" if how == "graphs" else None)


def set_fusion(optimizer: torch.optim.Optimizer, fused: bool) -> None:
    """Changes the optimiser in place, so that its schedulers still drive it."""
    if bool(optimizer.defaults.get("fused")) == fused:
        return
    kind: Any = type(optimizer)
    if "fused" not in optimizer.defaults:
        raise Unsupported(f"{kind.__name__} has no fused form.")
    groups = [group | {"fused": fused, "foreach": None} for group in optimizer.param_groups]
    vars(optimizer).pop(internals.UNSCALES_BY_ITSELF, None)
    vars(optimizer).update(vars(kind(groups, fused=fused)))
    if isinstance(optimizer, torch.optim.SGD):
        # Fused SGD makes its momentum in its first step, and leaves it unset if the scaler skips that step.
        for group in optimizer.param_groups:
            for parameter in group["params"] if group["momentum"] else ():
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
