"""A `tf.function` step, as Keras's guide to mixed precision writes a custom loop."""

import inspect
from typing import Any

import keras
import tensorflow as tf

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.auditable import Batch
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Task
from ampbench.worker.data.feed import Loading
from ampbench.worker.data.nesting import map_arrays
from ampbench.worker.frameworks import MOMENTUM
from ampbench.worker.frameworks.tasks import PlainStepper, wrong_model
from ampbench.worker.frameworks.tensorflow import models
from ampbench.worker.replacing import intercepted

# tf.data does not tell how far ahead it reads.
ASSUMED_PREFETCH = 4


def widened(tensor: Any) -> Any:
    return tf.cast(tensor, tf.float32) if tensor.dtype in (tf.float16, tf.bfloat16) else tensor


def _widening(call: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A step gets the model's outputs in fp32, as a loss does."""
    return map_arrays(widened, call(*args, **kwargs))


class KerasStepper(PlainStepper):
    title, instead = "Keras", (("scheduler", "Give the optimizer a LearningRateSchedule."),)

    def __init__(self, task: Task, setting: Setting, device: str) -> None:
        if not isinstance(task.model, keras.Layer):
            raise wrong_model(task, "a keras.Model")
        self.model, self._device = task.model, device
        task = models.with_compiled_parts(task, setting.mode == "train")
        queue = ASSUMED_PREFETCH if isinstance(task.data, tf.data.Dataset) else 0
        super().__init__(task, setting, Loading(queue=queue))
        self.notes += models.follow_global_policy(task.model)
        models.keep_in_fp32(task.model, setting.keep_fp32)
        self._targets_first = bool(task.loss and models.takes_targets_first(task.loss, task.model))
        self.compiled = setting.options.get("compile") == "on"
        if self.compiled:
            _refuse_cudnn_rnns(task.model)
        self.optimizer = _optimizer(task, setting) if self.training else None
        self._function = tf.function(self._step, jit_compile=self.compiled)

    def step(self) -> int:
        batch = next(self.feed)
        self._result = None  # or two steps' outputs would count in the memory peak
        self._result = self._function(_inputs(batch), batch.targets)
        return batch.samples

    def graph(self, batch: Batch) -> Any:
        return self._function.get_concrete_function(_inputs(batch), batch.targets).graph

    def synchronise(self) -> None:
        tf.test.experimental.sync_devices()

    def loss_scale(self) -> tuple[float, int] | None:
        if not isinstance(scaler := self.optimizer, keras.optimizers.LossScaleOptimizer):
            return None
        if not scaler.built:
            return float(scaler.initial_scale), 0
        return float(scaler.dynamic_scale.numpy()), int(scaler.step_counter.numpy())

    def place(self, array: Any) -> Any:
        with tf.device(self._device):
            return tf.identity(array)

    def forward(self, args: Any, kwargs: Any, training: bool) -> Any:
        """Keras takes several inputs as one list or dict, unless `call` names them one by one."""
        if callable(step := self.task.step):
            with intercepted(self.model, "call", _widening):
                return step(self.model, *args)
        if _takes_one_input(self.model) and (kwargs or len(args) > 1):
            args, kwargs = [kwargs or list(args)], {}
        return self.model(*args, **kwargs, training=training)

    def loss(self, outputs: Any, targets: Any) -> Any:
        outputs = map_arrays(widened, outputs)
        if self.task.step and not tf.is_tensor(outputs):
            raise TaskError(f"Task(step=...) must return the loss as a tensor, not {type(outputs).__name__}.")
        if self.task.step:
            return tf.reduce_mean(outputs)
        loss = self._loss_function(*((targets, outputs) if self._targets_first else (outputs, targets)))
        return tf.add_n([widened(tf.reduce_mean(term)) for term in (loss, *self.model.losses)])

    def _step(self, inputs: Any, targets: Any) -> Any:
        args, kwargs = ((inputs,), {}) if tf.is_tensor(inputs) else inputs
        if self.optimizer is None:
            return self.forward(args, kwargs, training=False)
        with tf.GradientTape() as tape:
            loss = self.loss(self.forward(args, kwargs, training=True), targets)
            scaled = self.optimizer.scale_loss(loss)
        weights = self.model.trainable_weights
        self.optimizer.apply(tape.gradient(scaled, weights), weights)
        return loss


def _refuse_cudnn_rnns(model: Any) -> None:
    """Keras's own `compile` would quietly leave XLA off, and a bare `jit_compile` fails in the first step."""
    for layer in model._flatten_layers():
        if isinstance(layer, (keras.layers.LSTM, keras.layers.GRU)) and not layer.supports_jit:
            raise Unsupported(
                f"The {type(layer).__name__} layer {layer.name} uses cuDNN, which XLA cannot compile. "
                "Give it use_cudnn=False, or leave out --compile on."
            )


def _inputs(batch: Batch) -> Any:
    """A lone tensor goes bare: `tf.function` matches nesting at every call, which slows a small step."""
    lone = len(batch.args) == 1 and not batch.kwargs and isinstance(batch.args[0], tf.Tensor)
    return batch.args[0] if lone else (batch.args, batch.kwargs)


def _takes_one_input(model: Any) -> bool:
    return len(inspect.signature(model.call).parameters.keys() - {"training", "mask", "kwargs"}) == 1


def _optimizer(task: Task, setting: Setting) -> Any:
    optimizer = task.optimizer or keras.optimizers.SGD(setting.learning_rate, MOMENTUM)
    if not isinstance(optimizer, keras.Optimizer):
        raise TaskError(f"Task.optimizer must be a keras.Optimizer instance, not {optimizer!r}.")
    # Whether the loss is scaled is the cell's choice.
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    changes = {"global_clipnorm": task.clip_grad_norm} if task.clip_grad_norm else {}
    if task.accumulate > 1:
        changes["gradient_accumulation_steps"] = task.accumulate
    if changes:
        optimizer = type(optimizer).from_config(optimizer.get_config() | changes)
    return keras.optimizers.LossScaleOptimizer(optimizer) if setting.format == "fp16" else optimizer
