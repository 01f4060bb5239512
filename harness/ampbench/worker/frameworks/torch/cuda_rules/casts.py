"""Asks PyTorch what CUDA's autocast would do with a call, by making it on tensors that only say `cuda`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.internals import tree_map_only

Call = tuple[Any, Any, Any]  # an operator, its arguments and its keywords


class _Reached(Exception):
    """Carries the call that came out below autocast."""


class _Placeholder(torch.Tensor):
    """Has no memory. It remembers the real tensor, and takes on whatever type autocast casts it to."""

    original: torch.Tensor

    @staticmethod
    def __new__(cls: Any, original: torch.Tensor, dtype: torch.dtype | None = None) -> Any:
        shape = (1,) * original.dim()  # no rule looks at sizes
        made: Any = internals.tensor_without_memory(
            cls, shape, dtype=dtype or original.dtype, device=torch.device("cuda", 0)
        )
        made.original = original
        return made

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func is torch.ops.aten.to.dtype:
            return cls(args[0].original, args[1])
        raise _Reached(func, args, kwargs or {})


def as_cuda_casts(operator: Any, args: Any, kwargs: Any, dtype: torch.dtype) -> Call:
    """The call with CUDA's casts made. Raises PyTorch's own error if CUDA's autocast bans the operator."""
    try:
        # In inference mode an operator arrives whole, where autograd would first split it into its parts.
        with torch.inference_mode(), internals.without_modes(), _cuda_autocast(dtype):
            placed_args, placed_kwargs = tree_map_only(torch.Tensor, _Placeholder, (args, kwargs))
            operator(*placed_args, **placed_kwargs)
    except _Reached as reached:
        call: Call = reached.args
    return tree_map_only(_Placeholder, lambda each: each.original.to(each.dtype), call)  # type: ignore[no-any-return]


@contextmanager
def _cuda_autocast(dtype: torch.dtype) -> Iterator[None]:
    """`torch.autocast("cuda")` switches itself off where there is no card."""
    torch.set_autocast_dtype("cuda", dtype)
    torch.set_autocast_enabled("cuda", True)
    try:
        with internals.without_function_modes():
            yield
    finally:
        torch.set_autocast_enabled("cuda", False)
