"""Lets a model's own talk of CUDA's autocast reach the CPU's, which now stands for it.

Models keep a part in fp32 with `autocast("cuda", enabled=False)` or `custom_fwd(device_type="cuda")`, and ask
`is_autocast_enabled()`. On a CPU these would do nothing, and a healthy model would be called broken.
"""

from functools import wraps
from typing import Any

import torch
from torch.amp import autocast_mode

from ampbench.worker.frameworks.torch import internals


def _on_cpu(device_type: str) -> str:
    return "cpu" if device_type == "cuda" else device_type


def share_switches() -> None:
    start_autocast, cast_inputs = torch.autocast.__init__, internals.cast_for_custom_fwd
    is_enabled, get_dtype = torch.is_autocast_enabled, torch.get_autocast_dtype

    @wraps(start_autocast)
    def start(self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        start_autocast(self, _on_cpu(device_type), *args, **kwargs)

    replacements: dict[tuple[object, str], Any] = {
        (torch.autocast, "__init__"): start,
        (autocast_mode, internals.CAST_FOR_CUSTOM_FWD): lambda value, kind, dtype: cast_inputs(
            value, _on_cpu(kind), dtype
        ),
        (torch, "is_autocast_enabled"): lambda device_type="cuda": is_enabled(_on_cpu(device_type)),
        (torch, "get_autocast_dtype"): lambda device_type: get_dtype(_on_cpu(device_type)),
        (torch, "get_autocast_gpu_dtype"): lambda: get_dtype("cpu"),
    }
    for (owner, name), replacement in replacements.items():
        setattr(owner, name, replacement)
    torch.set_autocast_dtype("cpu", torch.float16)  # CUDA's default; the CPU's is bfloat16
