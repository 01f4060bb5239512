"""A training step and an inference step, as PyTorch's AMP recipe writes them."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from ampbench.errors import TaskError
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Health, Prepared, Task
from ampbench.worker.feed import Feed, Loading, outputs_are_finite
from ampbench.worker.frameworks import MOMENTUM, require_loss, wrong_model
from ampbench.worker.frameworks.torch import recipes, speed_options

AUTOCAST_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp8": torch.bfloat16}


class TorchStepper:
    def __init__(self, task: Task, setting: Setting) -> None:
        if not isinstance(task.model, torch.nn.Module):
            raise wrong_model(task, "a torch.nn.Module")
        self.task = task
        self.device = device = torch.device(setting.device_kind)
        self.dtype = AUTOCAST_DTYPES.get(setting.format)
        self.model: torch.nn.Module = task.model.to(device)
        if setting.format == "fp8":
            self.model = speed_options.to_float8(self.model)
        recipes.keep(self.model, setting.keep_fp32)
        self._options = options = setting.options
        if options.get("layout") == "nhwc":
            self.model._apply(speed_options.channels_last)
        if "fused_attention" in options:
            speed_options.set_attention(options["fused_attention"] == "on")
        if "pinned" in options and isinstance(task.data, torch.utils.data.DataLoader):
            task.data.pin_memory = options["pinned"] == "on"
        self.forward = speed_options.compiled(self.model, options, setting.mode == "train")
        self.feed = Feed(task, self._place, _loading(task.data))
        self._runtime = torch.get_device_module(device)

    def prepare(self) -> Prepared:
        return self.feed.prepared

    def synchronise(self) -> None:
        self._runtime.synchronize()

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype) if self.dtype else nullcontext()

    def _place(self, array: Any) -> torch.Tensor:
        tensor, pinned = torch.as_tensor(array), self._options.get("pinned")
        if pinned == "on" and tensor.is_cpu:
            tensor = tensor.pin_memory()  # costs nothing if the loader has done it
        tensor = tensor.to(self.device, non_blocking=pinned != "off")
        return speed_options.channels_last(tensor) if self._options.get("layout") == "nhwc" else tensor


class TrainingStepper(TorchStepper):
    def __init__(self, task: Task, setting: Setting) -> None:
        super().__init__(task, setting)
        require_loss(task, "train")
        self.loss_function: Any = (
            task.loss.to(self.device) if isinstance(task.loss, torch.nn.Module) else task.loss
        )
        self.model.train()
        self.optimizer = self._optimizer(setting.learning_rate)
        if fused := setting.options.get("fused_optimizer"):
            self.optimizer = speed_options.with_fusion(self.optimizer, fused == "on")
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self._loss: torch.Tensor | None = None

    def step(self) -> int:
        batch = next(self.feed)
        self.optimizer.zero_grad(set_to_none=True)
        with self.autocast():
            loss = self.loss_function(self.forward(*batch.args, **batch.kwargs), batch.targets)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._loss = loss.detach()
        return batch.samples

    def check(self) -> Health:
        scaler = self.scaler.state_dict()
        return Health.of_loss(
            self._loss, scaler.get("scale"), scaler.get("_growth_tracker"), self.feed.sample_shape
        )

    def _optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        optimizer = self.task.optimizer
        if optimizer is None:
            return torch.optim.SGD(self.model.parameters(), lr=learning_rate, momentum=MOMENTUM)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise TaskError(f"Task.optimizer must be a torch.optim.Optimizer instance, not {optimizer!r}.")
        if optimizer.state:
            optimizer.load_state_dict(optimizer.state_dict())  # moves its state to the weights' device
        return optimizer


class InferenceStepper(TorchStepper):
    def __init__(self, task: Task, setting: Setting) -> None:
        super().__init__(task, setting)
        self.model.eval()
        # torchao's tensors do not work in inference mode.
        self._without_gradients = torch.no_grad if setting.format == "fp8" else torch.inference_mode
        self._outputs: Any = None

    def step(self) -> int:
        batch = next(self.feed)
        self._outputs = None  # or two steps' outputs would count in the memory peak
        with self._without_gradients(), self.autocast():
            self._outputs = self.forward(*batch.args, **batch.kwargs)
        return batch.samples

    def check(self) -> Health:
        finite = outputs_are_finite(self._outputs, lambda out: out.abs() if out.is_complex() else out)
        return Health(finite=finite, input_shape=self.feed.sample_shape)


def _loading(data: object) -> Loading:
    if isinstance(data, torch.utils.data.DataLoader):
        return Loading(data.num_workers, data.num_workers * (data.prefetch_factor or 0))
    return Loading()
