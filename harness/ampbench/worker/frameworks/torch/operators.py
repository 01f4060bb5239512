"""Reads matmuls, convolutions and attention from the dispatcher, below autocast."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.modules import module as modules

from ampbench.messages.faults import Place
from ampbench.protocols.auditable import Operator, Trace, Uncounted
from ampbench.protocols.recipe import WHOLE_MODEL
from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.arithmetic import Call, formula_for, may_multiply, name_of
from ampbench.worker.frameworks.torch.dispatch import PLAIN, OperatorMode, tensors_in
from ampbench.worker.replacing import intercepted

# fp8 keeps gradients in a second layout, and quantised tensors have types of their own.
SAME_FORMAT = {"float8_e5m2": "float8_e4m3fn", "uint8": "int8", "qint8": "int8", "quint8": "int8"}


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class Locator(Protocol):
    """Knows where in the model each operator runs."""

    @property
    def is_backward(self) -> bool: ...

    def note(self, func: Any) -> None: ...

    def here(self, func: Any) -> Place: ...


class OperatorLog(OperatorMode):
    """Counts each product, or else the products inside it, or else names it as uncounted."""

    def __init__(self) -> None:
        super().__init__()
        self._operators: list[Operator] = []
        self._uncounted: dict[Uncounted, None] = {}
        self._notes: dict[str, None] = {}

    @property
    def trace(self) -> Trace:
        return Trace(self._operators, tuple(self._notes), uncounted=tuple(self._uncounted))

    @contextmanager
    def recording(self, places: Locator) -> Iterator[None]:
        self._places = places
        with self, _before_triton_kernels(self._note_triton_kernel):
            yield

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if any(map(_computes_by_itself, tensors_in(args, kwargs))):
            return NotImplemented  # its class then runs, and the operators that it calls come here
        self._places.note(operator)
        name = name_of(operator)
        if formula_for(name):
            return self._counted(operator, args, kwargs, internals.named_arguments(operator, args, kwargs))
        if not may_multiply(name) or not tensors_in(args, kwargs):
            return operator(*args, **kwargs)
        before = len(self._operators)
        output = self.run_opened(operator, args, kwargs)
        if len(self._operators) == before:
            self._note_uncounted(name, tensors_in(args, kwargs))
        return output

    def run_higher_order(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._places.note(operator)
        if formula_for(operator.name()):
            named = dict(zip(("query", "key", "value"), args, strict=False))
            return self._counted(operator, args, kwargs, named)
        self._note_uncounted(operator.name(), tensors_in(args, kwargs))
        return operator(*args, **kwargs)

    def _counted(self, operator: Any, args: Any, kwargs: dict[str, Any], named: dict[str, Any]) -> Any:
        name = name_of(operator)
        try:
            output = operator(*args, **kwargs)
        except RuntimeError as error:  # the note is read only if the model catches this and carries on
            why = str(error).partition("\n")[0].partition(", but got")[0]
            self._notes[f"PyTorch refused {name} ({why}), so slower operators ran in its place."] = None
            raise
        formula, layer, backward = formula_for(name), self._layer(), self._places.is_backward
        assert formula
        try:
            macs, operands, geometry = formula(Call(args, named, output))
        except RuntimeError:  # a nested tensor has no one size
            self._note_uncounted(name, tensors_in(args, kwargs))
        else:
            self._operators.append(Operator(layer, macs, _widest(operands), geometry, backward))
        return output

    def _note_triton_kernel(self, name: str, tensors: list[Tensor]) -> None:
        if self in internals.dispatch_modes():  # and not inside an operator that has been counted
            self._note_uncounted(f"triton::{name}", tensors)

    def _note_uncounted(self, name: str, tensors: list[Tensor]) -> None:
        if any(tensor.is_floating_point() or tensor.is_quantized for tensor in tensors):
            matrices = [tensor for tensor in tensors if tensor.dim() > 1 and tensor.is_floating_point()]
            dtype = _widest(matrices) if len(matrices) > 1 else None
            self._uncounted[Uncounted(name, self._layer(), dtype)] = None

    def _layer(self) -> str:
        return self._places.here(None).layer or WHOLE_MODEL


def _computes_by_itself(tensor: Tensor) -> bool:
    """A quantised, sparse or jagged tensor claims a type or a size that its kernels do not have."""
    has_own_kernels = type(tensor) not in PLAIN and internals.keys_of(tensor).has(internals.Key.Python)
    return has_own_kernels and internals.fp8_data(tensor) is None


def _widest(operands: list[Tensor]) -> str:
    stored = (operand if (data := internals.fp8_data(operand)) is None else data for operand in operands)
    widest = max(stored, key=Tensor.element_size)
    return SAME_FORMAT.get(dtype_name(widest), dtype_name(widest))


def _before_triton_kernels(note: Callable[[str, list[Tensor]], None]) -> AbstractContextManager[None]:
    """A Triton kernel is launched as `kernel[grid](...)`, and never passes the dispatcher."""

    def noting(with_grid: Any, kernel: Any, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, **kwargs: Any) -> Any:
            function = kernel
            while hasattr(function, "fn"):  # an autotuner holds a kernel, which holds a function
                function = function.fn
            note(function.__name__, tensors_in(args, kwargs))
            return with_grid(kernel, grid)(*args, **kwargs)

        return launch

    jit = sys.modules.get("triton.runtime.jit")
    return intercepted(jit.KernelInterface, "__getitem__", noting) if jit else nullcontext()


@contextmanager
def around_layers(
    names: Mapping[torch.nn.Module, str], enter: Callable[[str], object], leave: Callable[[str, Any], object]
) -> Iterator[None]:
    """It uses global hooks, since hooks on a module switch PyTorch's inference fast paths off."""

    def before(module: torch.nn.Module, args: Any) -> None:
        if module in names:
            enter(names[module])

    def after(module: torch.nn.Module, args: Any, output: Any) -> None:
        if module in names:
            leave(names[module], output)

    with modules.register_module_forward_pre_hook(before), modules.register_module_forward_hook(after):
        yield
