"""The base of every dispatch mode that ampbench puts over a model. It keeps the model on its own kernels."""

from collections.abc import Callable
from typing import Any

import torch

from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.internals import (
    HigherOrderOperator,
    Key,
    OperatorBase,
    TorchDispatchMode,
    tree_leaves,
)

PLAIN = (torch.Tensor, torch.nn.Parameter)
# Their functions are the model's own code. Those of other higher-order operators become part of a kernel.
CONTROL_FLOW = ("cond", "switch", "while_loop", "scan", "map_impl")


class OperatorMode(TorchDispatchMode):
    """Gives `run` each operator that has a kernel, and opens those that only call others."""

    # Without this they raise, and a library that catches the error quietly takes a slower path.
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._stances: list[Any] = []

    def __enter__(self) -> Any:
        """Compiled code cannot run under a mode. Unless it is told so, `fullgraph=True` raises."""
        self._stances.append(torch.compiler.set_stance("force_eager"))
        return super().__enter__()  # type: ignore[no-untyped-call]

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        self._stances.pop().__exit__(*error)

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def run_higher_order(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """This gets an operator that is a kernel in itself, such as flex_attention."""
        return operator(*args, **kwargs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, HigherOrderOperator):
            if not _arrived_whole(func, args, kwargs):
                return self.run(func, args, kwargs)
            with self:  # not `decompose`, which prefers the compiler's versions, such as an unfused LSTM
                return internals.kernel_of(func, Key.CompositeImplicitAutograd)(*args, **kwargs)
        if func.name() == "out_dtype":  # it chooses between an integer matmul and casts
            return self._watching(func.py_kernels[Key.CompositeExplicitAutograd])(*args, **kwargs)
        if func.name() in CONTROL_FLOW:
            return func(*(self._watching(given) if _is_code(given) else given for given in args), **kwargs)
        return self.run_higher_order(func, args, kwargs)

    def run_opened(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs the operator's own kernel, and sees whichever operators that calls."""
        with self:
            return operator.redispatch(_keys(args, kwargs), *args, **kwargs)

    def _watching(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return watched


def tensors_in(*trees: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


def _keys(args: Any, kwargs: Any) -> Any:
    """The dispatch keys that are left once the modes have had their turn."""
    keys = internals.KeySet(Key.Undefined)
    for tensor in tensors_in(args, kwargs):
        keys = keys | internals.keys_of(tensor)
    return keys & internals.KEYS_BELOW_MODES


def _arrived_whole(operator: Any, args: Any, kwargs: Any) -> bool:
    """Autograd splits an operator such as `linear` into its parts, and inference mode skips autograd."""
    return (
        internals.has_kernel(operator, Key.CompositeImplicitAutograd)
        and all(type(tensor) in PLAIN and not tensor.is_nested for tensor in tensors_in(args, kwargs))
        and not internals.has_kernel(operator, _keys(args, kwargs).highestPriorityTypeId())
    )


def _is_code(value: object) -> bool:
    return callable(value) and not isinstance(value, OperatorBase)
