"""What follows the backward pass, in order: unscaling, clipping, the optimizer step and the scheduler."""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ampbench.errors import TaskError
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Task
from ampbench.worker.frameworks import MOMENTUM
from ampbench.worker.frameworks.tasks import as_list
from ampbench.worker.frameworks.torch import speed_options


def optimizers_of(task: Task, model: torch.nn.Module, setting: Setting) -> list[Optimizer]:
    scheduled = [schedule.optimizer for schedule in as_list(task.scheduler) if hasattr(schedule, "optimizer")]
    optimizers = as_list(task.optimizer) or list(dict.fromkeys(scheduled))
    if not optimizers:
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise TaskError("Task.model has no trainable parameter. Unfreeze some, or pass --mode infer.")
        optimizers = [torch.optim.SGD(model.parameters(), lr=setting.learning_rate, momentum=MOMENTUM)]
    for optimizer in optimizers:
        if not isinstance(optimizer, Optimizer):
            raise TaskError(f"Task.optimizer must be a torch.optim.Optimizer instance, not {optimizer!r}.")
        closure = inspect.signature(type(optimizer).step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            name = type(optimizer).__name__
            raise TaskError(
                f"{name} needs a closure, which loss scaling forbids. Give another Task.optimizer."
            )
        if optimizer.state:  # this moves it to the weights' device and type
            optimizer.load_state_dict(optimizer.state_dict())
        if fused := setting.options.get("fused_optimizer"):
            speed_options.set_fusion(optimizer, fused == "on")
    return optimizers


def schedulers_of(task: Task, optimizers: list[Optimizer]) -> list[Any]:
    for scheduler in (schedulers := as_list(task.scheduler)):
        if isinstance(scheduler, ReduceLROnPlateau):
            raise TaskError("ReduceLROnPlateau steps once an epoch, on a metric. Leave Task.scheduler out.")
        if getattr(scheduler, "optimizer", None) not in optimizers:
            raise TaskError(f"Task.scheduler must be a scheduler of Task.optimizer, not {scheduler!r}.")
    return schedulers


def parameters_of(optimizers: list[Optimizer]) -> list[torch.Tensor]:
    return [parameter for group in _groups_of(optimizers) for parameter in group["params"]]


def _groups_of(optimizers: list[Optimizer]) -> list[dict[str, Any]]:
    return [group for optimizer in optimizers for group in optimizer.param_groups]


class Update:
    """Steps the optimizers that one loss drives."""

    def __init__(self, optimizers: list[Optimizer], scaler: torch.amp.GradScaler, clip: float | None) -> None:
        self.optimizers, self._scaler, self._clip = optimizers, scaler, clip
        self.parameters = parameters_of(optimizers)
        accumulating = [given for given in optimizers if type(given).zero_grad is not Optimizer.zero_grad]
        self._may_keep_gradients = parameters_of(accumulating) if scaler.is_enabled() else []

    def clear(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none=True)
        # An optimizer that accumulates keeps gradients that were unscaled, and would be unscaled again.
        for parameter in self._may_keep_gradients:
            if parameter.grad is not None:
                parameter.grad = self._scaler.scale(parameter.grad.nan_to_num(0, 0, 0))

    def apply(self) -> None:
        if self._clip:
            for optimizer in self.optimizers:
                self._scaler.unscale_(optimizer)
            gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
            norm = torch.nn.utils.get_total_norm(gradients)
            if len(self.optimizers) > 1:  # one's overflow must not reach another, whose step is not skipped
                norm = norm.nan_to_num(math.inf)
            torch.nn.utils.clip_grads_with_norm_(self.parameters, self._clip, norm)
        for optimizer in self.optimizers:
            self._scaler.step(optimizer)


def advance(schedulers: list[Any]) -> None:
    """Timing may take more steps than a schedule has, and OneCycleLR would then raise."""
    for scheduler in schedulers:
        if getattr(scheduler, "last_epoch", 0) + 1 < getattr(scheduler, "total_steps", math.inf):
            scheduler.step()


@contextmanager
def at_full_rate(optimizers: list[Optimizer]) -> Iterator[None]:
    """Sets the learning rate that a warm-up leads to. Its first steps would move the weights too little."""
    groups = [(group, group["lr"]) for group in _groups_of(optimizers) if "lr" in group]
    for group, _ in groups:
        group["lr"] = group.get("max_lr", group.get("initial_lr", group["lr"]))
    try:
        yield
    finally:
        for group, rate in groups:
            group["lr"] = rate
