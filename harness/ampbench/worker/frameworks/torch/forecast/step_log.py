"""Notes the arithmetic and the memory traffic of each operator that would run on the card."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from ampbench.errors import Unsupported
from ampbench.messages import forecasts
from ampbench.messages.forecasts import Operators, StepTrace
from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.arithmetic import Call, formula_for, may_multiply, name_of
from ampbench.worker.frameworks.torch.dispatch import OperatorMode, tensors_in
from ampbench.worker.frameworks.torch.forecast.card_paths import card_paths
from ampbench.worker.frameworks.torch.forecast.fakes import fake_weights
from ampbench.worker.frameworks.torch.forecast.held_memory import HeldMemory, bytes_of
from ampbench.worker.frameworks.torch.forecast.repeats import RepeatedCalls
from ampbench.worker.frameworks.torch.internals import Key
from ampbench.worker.frameworks.torch.optimizers import parameters_of
from ampbench.worker.frameworks.torch.steppers import FORMAT_NAMES, TrainingStepper
from ampbench.worker.frameworks.torch.widening import WidenedProducts
from ampbench.worker.scripts.clock import StepClock

WITHOUT_KERNEL = re.compile(r"(new_)?empty.*|_unsafe_view|unsafe_(split|chunk).*|set|resize|record_stream")
# These touch about as much as they give, however large their first operand is.
PICKS_OUT = re.compile(r"embedding|index(_select)?|gather|nll_loss(2d)?_forward")
READS_NOTHING = re.compile(r".*_like|new_.*|fill|zero")


class StepLog(OperatorMode):
    """What neither meets a parameter nor comes of one is taken for the data loader's work, and left out."""

    def __init__(self, fake: bool, on_a_card: bool = False) -> None:
        super().__init__()
        self._fakes, self._paths = fake_weights() if fake else None, None if on_a_card else card_paths()
        self._widened = None if on_a_card else WidenedProducts()
        self._memory, self._calls = HeldMemory(), Counter[Operators]()
        self._uncounted: dict[str, None] = {}
        self._repeats: RepeatedCalls | None = None

    def hold(self, tensors: Iterable[Any]) -> None:
        """These are on the card before the first step."""
        for tensor in _dense(list(tensors)):
            if not is_lazy(tensor):
                self._memory.meet(tensor)

    def settle(self, stepper: TrainingStepper) -> None:
        """Has the optimizers make their state. With fake weights, that needs no whole step."""
        if stepper.scaler.is_enabled():  # at this scale, no step is skipped
            stepper.scaler.load_state_dict(stepper.scaler.state_dict() | {"scale": 1.0})
        with self:
            if not self._fakes:
                stepper.step()
            for optimizer in stepper.optimizers if self._fakes else ():
                for weight in parameters_of([optimizer]):
                    weight.grad = torch.empty_like(weight) if weight.requires_grad else None
                optimizer.step()
                optimizer.zero_grad()

    def follow(self, clock: StepClock) -> None:
        """A script's clock knows when the model is at work."""
        if self._fakes:
            self._fakes.mode.is_between_steps = lambda: clock.is_resting
            self._repeats = RepeatedCalls(self._calls, self.hold)

    def begin_step(self) -> None:
        self._calls.clear()
        self._memory.forget_peaks()
        if self._repeats:  # so that each step shows the memory which such a call takes
            self._repeats.forget()

    def trace(self, samples: int, sample_shape: Iterable[int]) -> StepTrace:
        if not self._calls:
            raise Unsupported("A forecast follows the model's parameters, and this step used none.")
        operators = [replace(alike, count=count) for alike, count in self._calls.items()]
        is_recurrent = bool(self._paths and self._paths.saw_recurrence)
        facts = bool(self._fakes), list(self._uncounted), is_recurrent, list(sample_shape)
        return StepTrace(operators, samples, self._memory.peaks(), *facts)

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if operator.namespace in ("prim", "profiler"):
            return operator(*args, **kwargs)
        if parts := self._parts_of(operator):
            with self:
                return parts(*args, **kwargs)
        inputs = _dense(args, kwargs)
        if not any(map(self._memory.has, inputs)):
            return self._carry_out(operator, args, kwargs, inputs)
        for tensor in inputs:
            self._memory.meet(tensor)
        output = self._carry_out(operator, args, kwargs, inputs)
        if not operator.is_view:
            self._note(
                operator, Call(args, internals.named_arguments(operator, args, kwargs), output), inputs
            )
        return output

    def run_higher_order(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._uncounted[operator.name()] = None
        output = operator(*args, **kwargs)
        self.hold([output])
        return output

    def _parts_of(self, operator: Any) -> Any:
        """In inference mode, an operator that only calls others arrives whole."""
        if self._paths and (kernel := self._paths.kernels.get(operator.name().removeprefix("aten::"))):
            return kernel
        is_composite = self._fakes and internals.has_kernel(operator, Key.CompositeImplicitAutograd)
        if is_composite and not internals.has_kernel(operator, Key.CPU):
            return internals.kernel_of(operator, Key.CompositeImplicitAutograd)
        return None

    def _carry_out(self, operator: Any, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
        if self._fakes:
            return self._fakes.run(operator, args, kwargs, inputs)
        return self._widened.run(operator, args, kwargs) if self._widened else operator(*args, **kwargs)

    def _note(self, operator: Any, call: Call, inputs: list[Tensor]) -> None:
        name, memory = name_of(operator), self._memory
        outputs = _dense(internals.written_by(operator, call.args, dict(call.named)))
        if not outputs:
            for tensor in (outputs := _dense(call.output)):
                memory.make(tensor, self._grows(tensor, name, inputs))
        if WITHOUT_KERNEL.fullmatch(name):
            return
        read = outputs if PICKS_OUT.fullmatch(name) else [] if READS_NOTHING.fullmatch(name) else inputs
        if name == "convolution_backward":  # each of its two kernels reads the gradient
            read = [inputs[0], *inputs]
        moved = [0, 0]
        for tensor in (*read[name == "copy" :], *outputs):
            moved[memory.grows(tensor)] += bytes_of(tensor)
        alike = Operators(forecasts.OTHER, moved[0], moved[1])
        if name == "_to_copy":
            alike = replace(alike, kind=forecasts.CAST)
        elif "batch_norm" in name and (call.named.get("training") or "backward" in name):
            number_format, is_last = FORMAT_NAMES.get(inputs[0].dtype, ""), _has_channels_last(inputs[0])
            alike = replace(
                alike, kind=forecasts.BATCH_NORM, format=number_format, channels_first=not is_last
            )
        self._calls[self._with_arithmetic(alike, name, call)] += 1

    def _grows(self, output: Tensor, name: str, inputs: list[Tensor]) -> bool:
        """What comes of the batch grows with it, except a weight's gradient, which is summed over it."""
        growing = [tensor for tensor in inputs if self._memory.grows(tensor)]
        if not growing or not output.dim():
            return False
        if internals.running_node() is None or not self._memory.has_a_weights_shape(output):
            return True
        # An activation may happen to have a weight's shape.
        if name in ("mm", "bmm"):
            return len(growing) < len(inputs)
        return output.dim() > 1 and any(tensor.numel() == output.numel() for tensor in growing)

    def _with_arithmetic(self, alike: Operators, name: str, call: Call) -> Operators:
        work = formula(call) if (formula := formula_for(name)) else None
        if not work or not (number_format := FORMAT_NAMES.get(work.operands[0].dtype)):
            if may_multiply(name):
                self._uncounted[f"{name} in {work.operands[0].dtype}" if work else name] = None
            return alike
        grows = alike.batch_bytes > 0
        alike = replace(alike, kind=forecasts.MATMUL, format=number_format, macs=work.macs, macs_grow=grows)
        if "attention" in name:  # a causal kernel skips half
            return replace(
                alike, kind=forecasts.ATTENTION, macs=work.macs // (1 + bool(call.named.get("is_causal")))
            )
        if "convolution" not in name:
            return alike
        (images, kernels), groups = work.operands[-2:], call.named["groups"]
        kind = forecasts.DEPTHWISE if groups > 1 == kernels.size(1) else forecasts.CONVOLUTION
        is_last = any(_has_channels_last(tensor) for tensor in (images, kernels))
        return replace(alike, kind=kind, channels_first=not is_last)


def _has_channels_last(tensor: Tensor) -> bool:
    return tensor.stride(1) == 1 and not tensor.is_contiguous()


def _dense(*trees: Any) -> list[Tensor]:
    return [
        tensor for tensor in tensors_in(*trees) if tensor.layout == torch.strided and not tensor.is_nested
    ]
