"""Changes that an audit tries on a PyTorch task that went wrong."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ampbench.worker.diagnosis.frames import current_line
from ampbench.worker.frameworks.torch.recipes import call_in_fp32

LARGER_EPS = 1e-4


class LineInFp32(TorchFunctionMode):
    """As if that line's inputs had .float(), and autocast were off round it."""

    def __init__(self, file: str, line: int) -> None:
        super().__init__()
        self._line = file, line

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if in_place or name == "__get__" or current_line() != self._line:
            return func(*args, **kwargs or {})
        return call_in_fp32(func, args, kwargs or {})


def enlarge_eps(optimizers: list[torch.optim.Optimizer]) -> None:
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        if isinstance(group.get("eps"), float):
            group["eps"] = max(group["eps"], LARGER_EPS)
