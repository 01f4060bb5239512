"""A PyTorch task, opened for audits."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from ampbench.errors import TaskError
from ampbench.messages.timing import Usage
from ampbench.protocols.auditable import Array, Assessment, Batch, Held, Observer, Trace
from ampbench.protocols.framework import Setting
from ampbench.protocols.recipe import LOSS, WHOLE_MODEL
from ampbench.protocols.task import Stepper
from ampbench.worker.data.nesting import arrays_in, converted, map_arrays
from ampbench.worker.frameworks.tasks import sizes_of
from ampbench.worker.frameworks.torch import internals, optimizers, recipes
from ampbench.worker.frameworks.torch.losses import floats_in, model_outputs, outputs_to_compare
from ampbench.worker.frameworks.torch.models import evaluating
from ampbench.worker.frameworks.torch.operators import OperatorLog, around_layers, dtype_name
from ampbench.worker.frameworks.torch.places import Places
from ampbench.worker.frameworks.torch.randomness import same_randomness
from ampbench.worker.frameworks.torch.serving.steppers import InferenceStepper
from ampbench.worker.frameworks.torch.steppers import TrainingStepper
from ampbench.worker.frameworks.torch.usage import usage_of
from ampbench.worker.frameworks.torch.widening import NARROW, WidenedProducts
from ampbench.worker.metric import targets_of
from ampbench.worker.replacing import replaced

PROFILED_STEPS = 3


def to_host(tensor: torch.Tensor) -> Array:
    return (tensor.float() if tensor.dtype in NARROW else tensor).numpy(force=True).copy()


class DeviceArrays:
    """Moves arrays to a device and back, and multiplies them there."""

    def __init__(self, device: torch.device | str) -> None:
        self._device = device

    def to_host(self, array: torch.Tensor) -> Array:
        return to_host(array)

    def place(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, device=self._device)

    def multiply(self, left: Array, right: Array) -> Array:
        return to_host(self.place(left) @ self.place(right))

    def convolve(self, images: Array, kernels: Array) -> Array:
        return to_host(torch.conv2d(self.place(images), self.place(kernels)))


class TorchAuditableTask(DeviceArrays):
    def __init__(self, stepper: TrainingStepper | InferenceStepper, setting: Setting) -> None:
        super().__init__(stepper.device)
        self.stepper: Stepper = stepper
        self._stepper, self._model, self._setting = stepper, stepper.model, setting
        self._trainer = stepper if isinstance(stepper, TrainingStepper) else None
        self._compiled = stepper.passes[0].timed is not stepper.passes[0].plain
        self._roots = {"": self._model}
        if self._trainer and isinstance(stepper.task.loss, torch.nn.Module):
            self._roots[LOSS] = stepper.task.loss
        self._layers = {
            layer: name
            for prefix, root in reversed(self._roots.items())
            for name, layer in root.named_modules(prefix=prefix)
            if layer is not root
        }
        self._outside = LOSS if self._trainer else WHOLE_MODEL  # what code in no layer is put down to
        self._input_dtypes: list[torch.dtype] = []

    def usage(self, batch: Batch) -> Usage:
        return usage_of(self._stepper.task, batch, self._trainer.loss_path if self._trainer else None)

    def untimed(self) -> AbstractContextManager[object]:
        setting = self._setting
        wanted = setting.format != "fp32" and (setting.format_is_emulated or setting.autocast_rules)
        # Under a dispatch mode, a compiled model would silently run uncompiled.
        return WidenedProducts() if wanted and not self._compiled else nullcontext()

    @contextmanager
    def past_warm_up(self) -> Iterator[None]:
        if not self._trainer:
            yield
            return
        with (
            optimizers.at_full_rate(self._trainer.optimizers),
            replaced(self._trainer, schedulers=[]),
        ):
            yield

    def next_batch(self) -> Batch:
        batch = next(self._stepper.feed)
        self._input_dtypes = [tensor.dtype for tensor in arrays_in(batch[:3])]
        return batch

    def weights(self) -> dict[str, Array]:
        return {name: self.to_host(tensor) for name, tensor in self._state().items()}

    def trainable(self) -> list[str]:
        return [name for name, parameter in self._parameters().items() if parameter.requires_grad]

    def load(self, weights: dict[str, Array]) -> None:
        with torch.no_grad():
            for name, tensor in self._state().items():
                if (
                    name in weights and weights[name].shape == tensor.shape
                ):  # a model may make buffers as it runs
                    tensor.copy_(torch.as_tensor(weights[name]))

    def trace(self, batch: Batch) -> Trace:
        log, places = OperatorLog(), self._places(with_lines=False)
        # With dropout the CPU's attention runs in fp32, and CUDA's does not.
        dropout = same_randomness(self._model) if self._setting.autocast_rules else nullcontext()
        with dropout, places.following(), log.recording(places):
            self._unobserved_pass(batch, 1.0)
        parameters = self._parameters() if self._trainer else {}
        narrow = (
            name
            for name, parameter in parameters.items()
            if parameter.requires_grad and parameter.dtype in NARROW
        )
        return log.trace._replace(
            notes=(*self._stepper.notes, *log.trace.notes), narrow_weights=tuple(narrow)
        )

    def evaluate(self, batch: Batch, observer: Observer, loss_scale: float) -> None:
        def observe(name: str, output: Any) -> None:
            for tensor in floats_in(output)[:1]:
                observer.layer(name, dtype_name(tensor), tensor)

        def watching() -> AbstractContextManager[None]:
            return around_layers(self._layers, lambda _: None, observe)

        stepper, batch, total = self._stepper, self._as_timed(batch), 0.0
        with torch.set_grad_enabled(stepper.training):
            # Hooks cannot see into compiled code, so only the layers come from an uncompiled pass. The fp32
            # reference is never compiled: it is evaluated with other weights too, and inference freezes them.
            compiled = self._compiled and self._setting.format != "fp32"
            if compiled:
                stepper.begin_step()
                with same_randomness(self._model), stepper.autocast(), watching():
                    for forward in stepper.passes:
                        stepper.call(forward.plain, batch)
            with same_randomness(self._model):
                for number, forward in enumerate(stepper.passes):
                    with stepper.autocast(), nullcontext() if compiled else watching():
                        outputs, loss = self._forward(forward.timed if compiled else forward.plain, batch)
                    for tensor in outputs_to_compare(outputs):
                        observer.output(tensor)
                    if len(stepper.passes) == 1:
                        observer.prediction(outputs, targets_of(stepper.task, batch, labels_only=True))
                    if loss is not None:
                        self._backward(loss.float() * loss_scale)
                        self._show_gradients(number, observer)
                        total += float(loss.detach())
        if self._trainer:
            observer.loss(total)

    @contextmanager
    def kept(self, names: Collection[str]) -> Iterator[None]:
        """The whole model includes whatever the user's step does outside its layers."""
        is_all = WHOLE_MODEL in names and self._stepper.task.step
        loss_too = self._stepper.loss_in_fp32 or any(name.startswith((LOSS, WHOLE_MODEL)) for name in names)
        layers = recipes.layers_of(self._model)
        with (
            replaced(self._stepper, dtype=None) if is_all else recipes.kept(layers, names),
            replaced(self._stepper, loss_in_fp32=loss_too),
        ):
            yield

    def called_layers(self, batch: Batch) -> list[str]:
        called: list[str] = []
        with (
            torch.set_grad_enabled(self._stepper.training),
            around_layers(self._layers, called.append, lambda *_: None),
        ):
            for forward in self._stepper.passes:
                self._stepper.call(forward.plain, batch)
        return list(dict.fromkeys([*called, LOSS] if self._trainer and self._stepper.task.loss else called))

    def held(self, batch: Batch) -> Held:
        trainer, kept = self._trainer, {}
        assert trainer

        def keep(tensor: torch.Tensor) -> torch.Tensor:
            whole = internals.viewed(tensor)
            kept[whole.data_ptr()] = whole
            return tensor

        with trainer.autocast(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            trainer.loss(trainer.call(trainer.passes[-1].plain, batch), batch)
        trainable = [parameter for parameter in self._parameters().values() if parameter.requires_grad]
        state = arrays_in([list(optimizer.state.values()) for optimizer in trainer.optimizers])
        groups = self._state().values(), trainable, state, kept.values()
        return Held(*(sizes_of(group, lambda dtype: dtype.itemsize) for group in groups))

    def predict(self, batch: Batch) -> Array:
        with evaluating(self._model), torch.no_grad(), self._stepper.autocast():
            return self.to_host(floats_in(self._stepper.call(self._stepper.passes[0].plain, batch))[0])

    def assess(self, batch: Batch) -> Assessment:
        def assessed(leaves_only: bool) -> Assessment:
            with evaluating(self._model, leaves_only), torch.no_grad(), self._stepper.autocast():
                outputs, loss = self._forward(self._stepper.passes[-1].plain, self._as_timed(batch))
            widened = map_arrays(lambda tensor: tensor.float() if tensor.dtype in NARROW else tensor, outputs)
            return Assessment(widened, None if loss is None else float(loss))

        try:
            return assessed(leaves_only=False)
        except (TaskError, AttributeError, TypeError):  # a detector gives its losses only while it trains
            return assessed(leaves_only=True)

    def kernel_seconds(self) -> dict[str, float]:
        if self._stepper.device.type != "cuda":
            return {}
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
            for _ in range(PROFILED_STEPS):
                self.stepper.step()
            self.stepper.synchronise()
        seconds: dict[str, float] = {}
        for event in profiler.events() or []:
            if event.device_type.name == "CUDA" and not event.is_user_annotation:
                seconds[event.name] = seconds.get(event.name, 0.0) + event.time_range.elapsed_us() / 1e6
        return seconds

    def _forward(self, forward: Callable[..., Any], batch: Batch) -> tuple[Any, torch.Tensor | None]:
        """The model's outputs and, in training, the loss."""
        stepper = self._stepper
        if not self._trainer:
            return stepper.call(forward, batch), None
        if not stepper.task.step or self._compiled:
            outputs = stepper.call(forward, batch)
            return outputs, self._trainer.loss(outputs, batch)
        with model_outputs(self._model) as seen:
            returned = stepper.call(forward, batch)
        return seen[-1] if seen else returned, self._trainer.loss(returned, batch)

    def _places(self, with_lines: bool = True) -> Places:
        return Places(self._layers | {self._model: WHOLE_MODEL}, self._outside, with_lines)

    def _unobserved_pass(self, batch: Batch, loss_scale: float) -> None:
        """Forward and, in training, backward, with no operator of the audit's own among the model's."""
        stepper, batch = self._stepper, self._as_timed(batch)
        for forward in stepper.passes:
            with torch.set_grad_enabled(stepper.training), stepper.autocast():
                outputs = stepper.call(forward.plain, batch)
                loss = self._trainer.loss(outputs, batch) if self._trainer else None
            if loss is not None:
                self._backward(loss.float() * loss_scale)

    def _backward(self, loss: torch.Tensor) -> None:
        for parameter in self._parameters().values():
            parameter.grad = None
        internals.backward_below_function_modes(loss)

    def _show_gradients(self, number: int, observer: Observer) -> None:
        """Those that the step with this number is for."""
        assert self._trainer
        own = set(self._trainer.updates[number].parameters)
        for name, parameter in self._parameters().items():
            if parameter.requires_grad and (parameter in own or len(self._trainer.updates) == 1):
                observer.gradient(name, None if parameter.grad is None else parameter.grad.to_dense())

    def _as_timed(self, batch: Batch) -> Batch:
        """The baseline's batches are in fp32, even where this cell is given 16-bit inputs."""
        dtypes = self._input_dtypes
        if not set(dtypes) & set(NARROW) or len(arrays_in(batch[:3])) != len(dtypes):
            return batch
        remaining = iter(dtypes)
        return converted(lambda tensor: tensor.to(next(remaining)), batch)

    def _parameters(self) -> dict[str, torch.Tensor]:
        """The model's, the loss's, and any others that an optimizer holds."""
        named: dict[torch.Tensor, str] = {}
        for prefix, root in self._roots.items():
            for name, parameter in root.named_parameters(prefix):
                named.setdefault(parameter, name)
        for number, other in enumerate(
            optimizers.parameters_of(self._trainer.optimizers if self._trainer else [])
        ):
            named.setdefault(other, f"(optimizer).{number}")
        return {name: parameter for parameter, name in named.items()}

    def _state(self) -> dict[str, torch.Tensor]:
        state = self._parameters()
        for prefix, root in self._roots.items():
            state |= dict(root.named_buffers(prefix))
        return {name: tensor for name, tensor in state.items() if tensor.is_floating_point()}
