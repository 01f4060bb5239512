"""A PyTorch task, opened for audits."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from ampbench.protocols.auditable import Array, Batch, Held, Observer, Tensor, Trace
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Stepper
from ampbench.worker.feed import arrays_in
from ampbench.worker.frameworks.torch import recipes
from ampbench.worker.frameworks.torch.operators import OperatorLog, around_layers, dtype_name
from ampbench.worker.frameworks.torch.randomness import same_randomness
from ampbench.worker.frameworks.torch.steppers import InferenceStepper, TrainingStepper
from ampbench.worker.frameworks.torch.widening import NARROW, WidenedProducts

PROFILED_STEPS = 3


def _floats_in(value: Any) -> list[torch.Tensor]:
    tensors = [each for each in arrays_in(value) if isinstance(each, torch.Tensor) and not each.is_nested]
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]


class TorchAuditableTask:
    def __init__(self, stepper: TrainingStepper | InferenceStepper, setting: Setting) -> None:
        self.stepper: Stepper = stepper
        self._stepper = stepper
        self._model = stepper.model
        self._training = isinstance(stepper, TrainingStepper)
        self._setting = setting
        self._compiled = stepper.forward is not stepper.model

    def untimed(self) -> AbstractContextManager[object]:
        wanted = self._setting.format_is_emulated or self._setting.autocast_rules
        # Under a dispatch mode, a compiled model would silently run uncompiled.
        return WidenedProducts() if wanted and not self._compiled else nullcontext()  # type: ignore[no-untyped-call]

    def next_batch(self) -> Batch:
        return next(self._stepper.feed)

    def to_host(self, array: torch.Tensor) -> Array:
        return (array.float() if array.dtype in NARROW else array).numpy(force=True).copy()

    def place(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, device=self._stepper.device)

    def weights(self) -> dict[str, Array]:
        return {name: self.to_host(tensor) for name, tensor in self._state().items()}

    def trainable(self) -> list[str]:
        return [name for name, parameter in self._model.named_parameters() if parameter.requires_grad]

    def load(self, weights: dict[str, Array]) -> None:
        with torch.no_grad():
            for name, tensor in self._state().items():
                if name in weights:  # a model may make buffers as it runs
                    tensor.copy_(torch.tensor(weights[name]))

    def trace(self, batch: Batch) -> Trace:
        log = OperatorLog()
        layers = around_layers(self._model, log.layers.append, lambda *_: log.layers.pop())
        # With dropout the CPU's attention runs in fp32, and CUDA's does not.
        dropout = same_randomness(self._model) if self._setting.autocast_rules else nullcontext()
        with torch.set_grad_enabled(self._training), self._stepper.autocast(), dropout, layers, log:
            self._model(*batch.args, **batch.kwargs)
        return Trace(log.operators)

    def evaluate(self, batch: Batch, observer: Observer, loss_scale: float) -> None:
        def observe(name: str, output: Any) -> None:
            for tensor in _floats_in(output)[:1]:
                observer.layer(name, dtype_name(tensor), tensor)

        stepper = self._stepper
        forward: Callable[..., Any] = self._model
        layers: AbstractContextManager[None] = around_layers(self._model, lambda _: None, observe)
        # Hooks cannot see into compiled code, so only the layers come from an uncompiled pass. The fp32
        # reference is never compiled: it is evaluated with other weights too, and inference freezes them.
        if self._compiled and self._setting.format != "fp32":
            with (
                torch.set_grad_enabled(self._training),
                same_randomness(self._model),
                stepper.autocast(),
                layers,
            ):
                self._model(*batch.args, **batch.kwargs)
            forward, layers = stepper.forward, nullcontext()
        self._model.zero_grad(set_to_none=True)
        with torch.set_grad_enabled(self._training), same_randomness(self._model):
            with stepper.autocast(), layers:
                outputs = forward(*batch.args, **batch.kwargs)
                for tensor in _floats_in(outputs):
                    observer.output(tensor)
                if not isinstance(stepper, TrainingStepper):
                    return
                loss = stepper.loss_function(outputs, batch.targets)
            # Below the function mode, where checkpointed layers are run again without dropout too.
            torch.autograd.graph._engine_run_backward(
                (loss * loss_scale,), (torch.ones_like(loss),), False, False, (),
                allow_unreachable=True, accumulate_grad=True,
            )  # fmt: skip
        observer.loss(float(loss.detach()))
        for name, parameter in self._model.named_parameters():
            if parameter.requires_grad:
                observer.gradient(name, None if parameter.grad is None else parameter.grad.to_dense())

    def kept(self, names: Collection[str]) -> AbstractContextManager[None]:
        return recipes.kept(self._model, names)

    def called_layers(self, batch: Batch) -> list[str]:
        called: list[str] = []
        with (
            torch.set_grad_enabled(self._training),
            around_layers(self._model, called.append, lambda *_: None),
        ):
            self._model(*batch.args, **batch.kwargs)
        return list(dict.fromkeys(called))

    def held(self, batch: Batch) -> Held:
        stepper, kept = self._stepper, {}
        assert isinstance(stepper, TrainingStepper)

        def keep(tensor: torch.Tensor) -> torch.Tensor:
            whole = tensor if tensor._base is None else tensor._base
            kept[whole.data_ptr()] = whole
            return tensor

        with stepper.autocast(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            stepper.loss_function(self._model(*batch.args, **batch.kwargs), batch.targets)
        trainable = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        state = arrays_in(list(stepper.optimizer.state.values()))
        groups = self._state().values(), trainable, state, kept.values()
        return Held(*([Tensor(tuple(each.shape), each.element_size()) for each in group] for group in groups))

    def predict(self, batch: Batch) -> Array:
        self._model.eval()
        with torch.no_grad(), self._stepper.autocast():
            outputs = self._model(*batch.args, **batch.kwargs)
        self._model.train(self._training)
        return self.to_host(_floats_in(outputs)[0])

    def multiply(self, left: Array, right: Array) -> Array:
        return self.to_host(self.place(left) @ self.place(right))

    def convolve(self, images: Array, kernels: Array) -> Array:
        return self.to_host(torch.conv2d(self.place(images), self.place(kernels)))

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

    def _state(self) -> dict[str, torch.Tensor]:
        state = dict(self._model.named_parameters()) | dict(self._model.named_buffers())
        return {name: tensor for name, tensor in state.items() if tensor.is_floating_point()}
