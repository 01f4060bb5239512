"""Finds where a script's steps begin and end, and counts their samples."""

import math
import os
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from ampbench.errors import TaskError
from ampbench.protocols.task import Task
from ampbench.worker.data.counting import Count, SampleCounter
from ampbench.worker.data.nesting import arrays_in
from ampbench.worker.frameworks.torch.scripts.events import Events, Inputs, Listener, patch
from ampbench.worker.scripts.process import StepClock

CHECKPOINT_BYTES = 2**16  # written between two steps. Log lines are far fewer.
UNCOUNTED = Count(0, ())


class StepFinder(Listener):
    """In training, a step ends when the first optimizer that ever stepped has stepped again.

    In inference, it ends when the first model that was called twice returns.
    """

    def __init__(self, events: Events, clock: StepClock, mode: str) -> None:
        """With no `mode`, the script infers until it makes an optimizer."""
        self._events, self._clock, self._mode = events, clock, mode
        self.loaders: list[DataLoader[Any]] = []
        self.calls = 0
        self.count: Count | None = None  # of the last batch
        self.last_result: Any = None  # the loss, or in inference the outputs
        self.leader: Any = None
        self._stepped: set[Optimizer] = set()
        self._in_training_mode: dict[nn.Module | None, bool] = {}  # as each model was first trained
        self._counted: tuple[object, Count] = None, UNCOUNTED
        self.step_samples, self._is_counted, self._is_working, self._skipped = 0, False, False, False
        self._extras, self._fewest_extras = 0, math.inf  # calls without gradients since the last step
        self._written, self._statistics = 0, -1

    @property
    def is_training(self) -> bool:
        return self._mode == "train" or (not self._mode and bool(self._events.optimizers))

    def install(self) -> None:
        with suppress(OSError):
            self._statistics = os.open("/proc/self/io", os.O_RDONLY)
        patch(torch, "save", self._saving)
        patch(DataLoader, "__iter__", self._reading)

    def calling(self, model: nn.Module | None, inputs: Inputs) -> Inputs:
        self.calls += 1
        if not self.is_training:
            if self.leader is None and (model in self._events.models or model is None):
                self.leader = (model,)
            if self.leader in (None, (model,)):
                self._begin(inputs)
        elif model is not None and not model.training and self._in_training_mode.get(model):
            self._clock.interrupt()  # an evaluation
        elif not torch.is_grad_enabled():
            self._extras += 1
        else:
            self._in_training_mode.setdefault(model, model is None or model.training)
            self._begin(inputs)
        return inputs

    def called(self, model: nn.Module | None, outputs: Any) -> Any:
        if not self.is_training:
            self._is_counted = False
            if self.leader == (model,):
                self.last_result = outputs
                self._end()
            elif self.leader is None:
                self.step_samples, self._is_working = 0, False
        return outputs

    def starting_backward(self, loss: Any) -> Any:
        self.last_result = arrays_in(loss)[0].detach()
        return loss

    def finished_backward(self) -> None:
        # With one optimizer, the next model call is on another accumulated batch. A GAN's is on the same.
        self._is_counted = len(self._events.optimizers) > 1 and len(self._stepped) != 1

    def updated(self, optimizer: Optimizer, skipped: bool) -> None:
        if not self.is_training:
            return
        if not isinstance(self.leader, Optimizer):
            self.leader = optimizer
        self._stepped.add(optimizer)
        self._skipped |= skipped
        if optimizer is self.leader:
            self._end()

    def _begin(self, inputs: Inputs) -> None:
        if not self._is_working:
            written = self._bytes_written()
            has_saved = written - self._written > CHECKPOINT_BYTES
            self._clock.begin_work(was_interrupted=has_saved or self._extras > self._fewest_extras)
            if self._clock.steps:
                self._fewest_extras = min(self._fewest_extras, self._extras)
            self._is_working, self._written = True, written
        if not self._is_counted:
            self.count = self._count([*inputs[0], *inputs[1].values()])
            self.step_samples, self._is_counted = self.step_samples + self.count.samples, True

    def _end(self) -> None:
        samples, skipped = self.step_samples, self._skipped
        self.step_samples = self._extras = 0
        self._is_counted = self._is_working = self._skipped = False
        self._clock.end_step(samples or 1, skipped)

    def _count(self, inputs: list[Any]) -> Count:
        shape = inputs[0].shape if inputs and isinstance(inputs[0], torch.Tensor) else None
        if shape is None or shape != self._counted[0]:
            sizes = [loader.batch_size for loader in self.loaders if loader.batch_size]
            counter = SampleCounter(Task(None, (), batch_size=sizes[0] if sizes else None))
            try:
                self._counted = shape, counter.count(None, inputs, None)
            except TaskError:
                self._counted = shape, UNCOUNTED
        return self._counted[1]

    def _bytes_written(self) -> int:
        """It counts any library's writes, such as safetensors'. The second line is `wchar: N`."""
        return int(os.pread(self._statistics, 128, 0).split()[3]) if self._statistics >= 0 else 0

    def _saving(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_working:
            self._clock.interrupt()
        return original(*args, **kwargs)

    def _reading(self, original: Any, loader: DataLoader[Any]) -> Any:
        if loader not in self.loaders:
            self.loaders.append(loader)
        return original(loader)
