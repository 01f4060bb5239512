"""What a Keras model brings: the dtype policy that it was saved with, and what `compile` was given."""

import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from statistics import mode
from typing import Any

import keras

from ampbench.errors import TaskError
from ampbench.protocols.task import Task
from ampbench.worker.data.arranging import OWN_STEP

FULL = "float32"


def follow_global_policy(model: Any) -> list[str]:
    """Loaded layers keep the policy that they were saved with. Gives a note if that had to be changed.

    A layer whose policy differs from most of the others' was given it on purpose, and keeps it.
    """
    wanted = keras.mixed_precision.global_policy().name
    loaded_parts = filter(_was_loaded, model._flatten_layers())
    loaded = [layer for part in loaded_parts for layer in part._flatten_layers()]
    saved = mode([layer.dtype_policy.name for layer in loaded if layer.weights] or [wanted])
    if saved == wanted or not (saved == FULL or saved.startswith("mixed_")):
        return []
    last = getattr(model, "layers", [None])[-1]
    for layer in loaded:
        if layer.dtype_policy.name == saved:
            # Keras's guide to mixed precision keeps a final softmax in float32.
            layer.dtype_policy = FULL if layer is last and _is_only_an_activation(layer) else wanted
    return [f"The model was saved with the {saved} policy, so its layers were switched to {wanted}."]


def named_layers(parent: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for layer in parent._flatten_layers(include_self=False, recursive=False):
        yield prefix + layer.name, layer
        yield from named_layers(layer, f"{prefix}{layer.name}.")


def keep_in_fp32(model: Any, names: Collection[str]) -> None:
    for name, layer in named_layers(model):
        for inner in layer._flatten_layers() if name in names else ():
            inner.dtype_policy = FULL


def _was_loaded(layer: Any) -> bool:
    """Loading passes a layer every one of its arguments, and people pass only a few."""
    return {"trainable", "dtype"} <= getattr(getattr(layer, "_auto_config", None), "config", {}).keys()


def _is_only_an_activation(layer: Any) -> bool:
    return isinstance(layer, (keras.layers.Softmax, keras.layers.Activation))


def with_compiled_parts(task: Task, training: bool) -> Task:
    """Takes the loss and the optimizer from `compile`, unless the Task gives its own."""
    model = task.model
    if isinstance(task.loss, str):
        task = replace(task, loss=keras.losses.get(task.loss))
    if not training or not getattr(model, "compiled", False):
        return task
    task = replace(task, optimizer=task.optimizer or model.optimizer)
    if task.loss or task.step:
        return task
    if type(model).train_step is not keras.Model.train_step:
        raise TaskError(f"This model has a train_step of its own. Give {OWN_STEP}, which returns the loss.")

    def step(model: Any, batch: Any) -> Any:
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(batch)
        return model.compute_loss(inputs, targets, model(inputs, training=True), weights)

    return replace(task, step=step)


def takes_targets_first(loss: Callable[..., Any], model: Any) -> bool:
    """Keras's own losses do, and so does any that is written for `compile`."""
    if isinstance(loss, keras.Loss) or getattr(loss, "__module__", "").startswith("keras."):
        return True
    return loss is getattr(model, "loss", None) or list(inspect.signature(loss).parameters)[:1] == ["y_true"]
