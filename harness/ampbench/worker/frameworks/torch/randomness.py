"""Keeps a model's own randomness out of a comparison of precisions.

One seed is not enough: kernels draw differently for each dtype.
"""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ampbench.worker.frameworks.torch.widening import NARROW
from ampbench.worker.loading import seed_python
from ampbench.worker.replacing import replaced

DRAWS = {"rand_like", "randn_like", "bernoulli_", "normal_", "uniform_"}
DRAWS_OF_A_DTYPE = {"rand", "randn"}


class SameDraws(TorchFunctionMode):
    """Switches dropout off, and makes other draws in float32."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if "dropout" in name and name != "native_dropout":
            return args[0] if args else kwargs["input"]
        if name == "scaled_dot_product_attention":
            return (
                func(*args[:4], 0.0, *args[5:], **kwargs)
                if len(args) > 4
                else func(*args, **kwargs | {"dropout_p": 0.0})
            )
        if name == "multi_head_attention_forward":
            return func(**inspect.signature(func).bind(*args, **kwargs).arguments | {"dropout_p": 0.0})
        if name in DRAWS and args and args[0].dtype in NARROW and "dtype" not in kwargs:
            drawn = func(args[0].float(), *args[1:], **kwargs)
            return args[0].copy_(drawn) if name.endswith("_") else drawn.to(args[0].dtype)
        if name in DRAWS | DRAWS_OF_A_DTYPE and kwargs.get("dtype") in NARROW:
            return func(*args, **kwargs | {"dtype": torch.float32}).to(kwargs["dtype"])
        return func(*args, **kwargs)


@contextmanager
def same_randomness(model: torch.nn.Module) -> Iterator[None]:
    seed_python(0)  # speech models draw their masks with numpy
    torch.manual_seed(0)
    with ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, torch.nn.RNNBase):
                stack.enter_context(replaced(module, dropout=0.0))
        stack.enter_context(SameDraws())
        yield
