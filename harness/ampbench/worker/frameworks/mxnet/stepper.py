"""A hybridised Gluon step, as MXNet's AMP tutorial writes it."""

from contextlib import nullcontext
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.contrib import amp

from ampbench.errors import TaskError
from ampbench.protocols.auditable import Batch
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Task
from ampbench.worker.data.feed import Loading
from ampbench.worker.data.nesting import arrays_in
from ampbench.worker.frameworks import MOMENTUM
from ampbench.worker.frameworks.tasks import PlainStepper, wrong_model


def to_numpy(array: Any) -> Any:
    """numpy has no bfloat16, which MXNet holds as a structure."""
    narrow = np.dtype(array.dtype).itemsize == 2 and np.dtype(array.dtype).kind in "fV"
    return (mx.nd.amp_cast(array, dtype="float32") if narrow else array).asnumpy()


class GluonStepper(PlainStepper):
    title, read = "MXNet", staticmethod(to_numpy)
    instead = (
        ("scheduler", "Give the optimizer an lr_scheduler."),
        ("clip_grad_norm", "Give the optimizer a clip_gradient."),
        ("accumulate", "Use a larger batch."),
    )

    def __init__(self, task: Task, setting: Setting, context: Any) -> None:
        if not isinstance(task.model, mx.gluon.Block):
            raise wrong_model(task, "a Gluon Block")
        self.model, self.context = task.model, context
        loading = Loading(getattr(task.data, "_num_workers", 0), getattr(task.data, "_prefetch", 0))
        super().__init__(task, setting, loading)
        for parameter in self.model.collect_params().values():
            if parameter._data is None and not parameter._deferred_init:
                parameter.initialize(ctx=context)
            else:
                parameter.reset_ctx(context)
        self.static = setting.options.get("compile") == "on"
        self.hybridise()
        self.trainer = _trainer(task, setting) if self.training else None
        self._scaler = getattr(self.trainer, "_amp_loss_scaler", None)

    def hybridise(self) -> None:
        self.model.hybridize(static_alloc=self.static, static_shape=self.static)

    def step(self) -> int:
        batch = next(self.feed)
        previous = self._result
        if self.trainer:
            with mx.autograd.record():
                self._result = self.loss(self.forward(batch), batch.targets)
                scaling = amp.scale_loss(self._result, self.trainer) if self._scaler else None
                with scaling or nullcontext(self._result) as scaled:
                    scaled.backward()
            self.trainer.step(1, ignore_stale_grad=True)
        else:
            self._result = self.forward(batch)
        # MXNet's queue has no bound, and every step in it holds memory. One step ahead keeps the device busy.
        for array in arrays_in(previous)[:1]:
            array.wait_to_read()
        return batch.samples

    def synchronise(self) -> None:
        mx.nd.waitall()

    def loss_scale(self) -> tuple[float, int] | None:
        """The scale in use trails an overflow by a step; the next one does not."""
        return (self._scaler._next_loss_scale, self._scaler._unskipped) if self._scaler else None

    def place(self, array: Any) -> Any:
        if isinstance(array, mx.nd.NDArray):
            return array.as_in_context(self.context)
        # Gluon holds labels and token ids as float32 too.
        return mx.nd.array(array, self.context)

    def forward(self, batch: Batch) -> Any:
        """Gluon takes no keywords, so a dict of inputs is passed in its order."""
        if callable(step := self.task.step):
            return step(self.model, *batch.args)
        return self.model(*batch.args, *batch.kwargs.values())

    def loss(self, outputs: Any, targets: Any) -> Any:
        return (outputs if self.task.step else self._loss_function(outputs, targets)).mean()


def _trainer(task: Task, setting: Setting) -> Any:
    optimizer = task.optimizer or mx.optimizer.SGD(learning_rate=setting.learning_rate, momentum=MOMENTUM)
    if not isinstance(optimizer, mx.optimizer.Optimizer):
        raise TaskError(f"Task.optimizer must be an mxnet.optimizer.Optimizer instance, not {optimizer!r}.")
    trainer = mx.gluon.Trainer(task.model.collect_params(), optimizer, update_on_kvstore=False)
    if setting.format == "fp16":
        amp.init_trainer(trainer)
    return trainer
