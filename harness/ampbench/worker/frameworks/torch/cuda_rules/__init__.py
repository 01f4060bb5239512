"""Makes the CPU's autocast follow CUDA's rules, for the rest of this process.

The two autocasts disagree on over a hundred operators. The rules come from the installed PyTorch, whose
CPU build holds them too. The arithmetic is still the CPU's, so nothing that runs this way may be timed.
"""

import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import torch

from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.cuda_rules import libraries
from ampbench.worker.frameworks.torch.cuda_rules.casts import as_cuda_casts
from ampbench.worker.frameworks.torch.cuda_rules.switches import share_switches
from ampbench.worker.frameworks.torch.internals import tree_map_only

AUTOCAST_KEY = internals.KeySet(internals.Key.AutocastCPU)
# CUDA's rule for these is on cuDNN's own operator, which a CPU never reaches.
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@cache
def follow_cuda_rules() -> torch.library.Library:
    """The cache keeps the library alive, and with it the registrations."""
    kernels: dict[Any, Callable[..., Any]] = dict.fromkeys(
        _with_a_rule("AutocastCPU"), torch.library.fallthrough_kernel
    )
    for operators, rule in (
        (_overloads(libraries.LIMITED), libraries.run_or_refuse),
        (_overloads(RECURRENT), _in_fp16),
        (_with_a_rule("AutocastCUDA"), _cast_as_on_cuda),
    ):
        kernels |= {operator: partial(_below_autocast, rule, operator) for operator in operators}
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch says that its kernels are being replaced
        for operator, kernel in kernels.items():
            library.impl(operator, kernel, "AutocastCPU", allow_override=True)
    share_switches()
    return library


def _with_a_rule(key: str) -> list[Any]:
    names = internals.operators_with_key(key)
    parts = (name.removeprefix("aten::").partition(".") for name in names if name.startswith("aten::"))
    return [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in parts]


def _overloads(names: Iterable[str]) -> list[Any]:
    packets = [getattr(torch.ops.aten, name) for name in names]
    overloads = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    return [each for each in overloads if internals.is_dispatched(each.name())]


def _below_autocast(rule: Callable[..., Any], operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As in PyTorch, an operator that has a rule runs its parts without autocast."""
    with internals.without_keys(AUTOCAST_KEY):
        return rule(operator, args, kwargs)


def _cast_as_on_cuda(operator: Any, args: Any, kwargs: Any) -> Any:
    operator, args, kwargs = as_cuda_casts(operator, args, kwargs, torch.get_autocast_dtype("cpu"))
    return operator(*args, **kwargs)


def _in_fp16(operator: Any, args: Any, kwargs: Any) -> Any:
    """cuDNN's rule takes fp16 even where autocast was asked for bf16."""

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.half() if eligible else tensor

    return operator(*tree_map_only(torch.Tensor, cast, args), **kwargs)
