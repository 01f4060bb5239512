"""Lets code that names CUDA be traced where there is no card. Whatever it sends there stays on the CPU."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ampbench.worker.frameworks.torch import internals
from ampbench.worker.replacing import patch

# What these give in the place of asking a driver.
ANSWERS = {"synchronize": None, "set_device": None, "current_device": 0, "is_bf16_supported": True}


class _OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.cuda, Tensor.pin_memory):
            return args[0]
        if func is Tensor.to and len(args) > 1:
            args = args[0], _cpu_for(args[1]), *args[2:]
        kwargs = {
            name: _cpu_for(value) if name == "device" else value
            for name, value in (kwargs or {}).items()
            if name != "pin_memory"
        }
        return func(*args, **kwargs)


@cache
def move_cuda_to_the_cpu() -> None:
    """Holds for the rest of this thread."""
    internals.add_function_mode_for_good(_OnTheCpu())
    patch(internals.DeviceMode, "__init__", lambda made, mode, device: made(mode, _cpu_for(device)))
    patch(torch, "load", lambda load, *args, **named: load(*args[:1], **named | {"map_location": "cpu"}))
    for name, answer in ANSWERS.items():
        patch(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.compiler.set_stance("force_eager")  # a forecast is of the code as it is before compiling


def _cpu_for(device: Any) -> Any:
    """A bare number is a card's. Anything else, such as a type or "meta", stays."""
    is_a_card = type(device) is int or (isinstance(device, str | torch.device) and "cuda" in str(device))
    return torch.device("cpu") if is_a_card else device
