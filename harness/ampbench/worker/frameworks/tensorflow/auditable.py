"""A Keras task, opened for audits. Everything runs in `tf.function`, where the graph rewrite applies.

Where the timed step is compiled by XLA, so is whatever gives outputs, losses and gradients here.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ampbench.protocols.auditable import Array, Assessment, Batch, Held, Observer, Trace
from ampbench.protocols.recipe import LOSS
from ampbench.worker.data.nesting import arrays_in, map_arrays
from ampbench.worker.diagnosis.tracker import FaultTracker
from ampbench.worker.frameworks.tasks import Around, Evaluation, OpenedTask, sizes_of
from ampbench.worker.frameworks.tensorflow.models import named_layers
from ampbench.worker.frameworks.tensorflow.operators import is_backward, trace_function, watch_graph
from ampbench.worker.frameworks.tensorflow.stepper import KerasStepper, widened
from ampbench.worker.replacing import intercepted, replaced, together

# Their masks depend on the dtype. Keras's own dropout ends in the first.
DROPOUTS = ((tf.nn.experimental, "stateless_dropout"), (tf.nn, "dropout"))
XLA_NOTE = "Layers were read from the graph that XLA is given; outputs and gradients come from XLA's code."


def _in_inference(call: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The model infers, whatever a step asks for."""
    return call(*args, **kwargs | ({"training": False} if "training" in kwargs else {}))


def _around_layers(model: Any, around: Around) -> AbstractContextManager[None]:
    def intercept(name: str, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        return around(name, lambda: call(*args, **kwargs))

    layers = {id(layer): (name, layer) for name, layer in named_layers(model)}.values()
    return together(*(intercepted(layer, "call", partial(intercept, name)) for name, layer in layers))


def _without_dropout() -> AbstractContextManager[None]:
    return together(*(replaced(module, **{name: lambda x, *_, **__: x}) for module, name in DROPOUTS))


class KerasAuditableTask(OpenedTask[KerasStepper]):
    def __init__(self, stepper: KerasStepper) -> None:
        super().__init__(stepper)
        self._model = stepper.model
        self._observer: Observer
        self._evaluate = tf.function(self._observed_step, autograph=True)
        self._evaluate_compiled = self._as_timed(self._observed_step)
        self._predict = self._as_timed(lambda args, kwargs: stepper.forward(args, kwargs, training=False))
        if not all(layer.built for _, layer in [("", self._model), *named_layers(self._model)]):
            stepper.forward(*self.next_batch()[:2], training=False)  # makes the weights

    def to_host(self, array: Any) -> Array:
        return np.array(widened(tf.convert_to_tensor(array)))

    def weights(self) -> dict[str, Array]:
        return {name: self.to_host(variable.value) for name, variable in self._variables().items()}

    def trainable(self) -> list[str]:
        trained = {id(variable) for variable in self._model.trainable_weights}
        return [name for name, variable in self._variables().items() if id(variable) in trained]

    def load(self, weights: dict[str, Array]) -> None:
        for name, variable in self._variables().items():
            variable.assign(weights[name])

    def trace(self, batch: Batch) -> Trace:
        stepper, owners = self.stepper, dict[str, str]()
        whole = tf.function(lambda *batch: self._claimed_pass(batch, 1.0, owners))
        found = trace_function(whole.get_concrete_function(*batch[:3]), lambda: whole(*batch[:3]), owners)
        notes = [*stepper.notes, *found.notes]
        return Trace(found.operators, (*notes, XLA_NOTE) if stepper.compiled else tuple(notes))

    def watch(self, batch: Batch, loss_scale: float, tracker: FaultTracker) -> None:
        owners: dict[str, str] = {}
        with _without_dropout():
            watch_graph(lambda: self._claimed_pass(batch[:3], loss_scale, owners), owners, tracker)

    def _claimed_pass(self, batch: Any, loss_scale: float, owners: dict[str, str]) -> Any:
        """Runs forward and, in training, backward. `owners` gets the layer of each operation and scope."""

        def claim(name: str, call: Callable[[], Any]) -> Any:
            graph = tf.compat.v1.get_default_graph()
            before = len(graph.get_operations())
            output = call()
            for operation in graph.get_operations()[before:]:
                owners.setdefault(operation.name, name)
            if scope := tf.get_current_name_scope():
                owners.setdefault(scope, name)
            return output

        stepper, (args, kwargs, targets) = self.stepper, batch
        with _around_layers(self._model, claim), tf.GradientTape() as tape:
            outputs = stepper.forward(args, kwargs, stepper.training)
            if not stepper.training:
                return outputs
            loss = claim(LOSS, lambda: stepper.loss(outputs, targets) * loss_scale)
        return loss, list(filter(tf.is_tensor, tape.gradient(loss, self._model.trainable_weights)))

    def _observed_pass(self, batch: Batch, observer: Observer, loss_scale: float) -> Evaluation:
        self._observer = observer
        inputs = batch.args, batch.kwargs, batch.targets, tf.constant(loss_scale)
        with _without_dropout():
            with _around_layers(self._model, self._observed_layer):
                outputs, loss, gradients = self._evaluate(*inputs)
            if self.stepper.compiled:  # XLA cannot call back into Python, so layers need the pass above
                outputs, loss, gradients = self._evaluate_compiled(*inputs)
        return outputs, loss, dict(zip(self.trainable(), gradients, strict=True)) if gradients else {}

    def held(self, batch: Batch) -> Held:
        operations = self.stepper.graph(batch).get_operations()
        backward = list(filter(is_backward, operations))
        forward = set(operations[: operations.index(backward[0])])
        readers = (operation for operation in backward if not operation.type.startswith("Shape"))
        read = {tensor.name: tensor for operation in readers for tensor in operation.inputs}.values()
        kept = [tensor for tensor in read if tensor.op in forward and tensor.shape.is_fully_defined()]
        assert self.stepper.optimizer
        state = self.stepper.optimizer.variables
        groups = self._variables().values(), self._model.trainable_weights, state, kept
        return Held(*(sizes_of(group, lambda dtype: tf.as_dtype(dtype).size) for group in groups))

    def predict(self, batch: Batch) -> Array:
        return self.to_host(self._floats_in(self._predict(batch.args, batch.kwargs))[0])

    def assess(self, batch: Batch) -> Assessment:
        stepper = self.stepper
        with self._last_output() as seen, intercepted(self._model, "call", _in_inference):
            returned = stepper.forward(batch.args, batch.kwargs, training=False)
        loss = float(stepper.loss(returned, batch.targets)) if stepper.training else None
        return Assessment(map_arrays(widened, seen[-1] if seen and stepper.training else returned), loss)

    @contextmanager
    def _last_output(self) -> Iterator[list[Any]]:
        """Catches what the model gives inside a step that returns only the loss."""
        seen: list[Any] = []

        def keep(call: Any, /, *args: Any, **kwargs: Any) -> Any:
            seen.append(call(*args, **kwargs))
            return seen[-1]

        with intercepted(self._model, "call", keep):
            yield seen

    def multiply(self, left: Array, right: Array) -> Array:
        return self.to_host(self._as_timed(tf.matmul)(self.place(left), self.place(right)))

    def convolve(self, images: Array, kernels: Array) -> Array:
        operands = self.place(images.transpose(0, 2, 3, 1)), self.place(kernels.transpose(2, 3, 1, 0))
        convolve = self._as_timed(lambda *pair: tf.nn.conv2d(*pair, strides=1, padding="VALID"))
        return self.to_host(convolve(*operands)).transpose(0, 3, 1, 2)

    def _floats_in(self, value: Any) -> list[Any]:
        tensors = filter(tf.is_tensor, arrays_in(value))
        return [tensor for tensor in tensors if tf.as_dtype(tensor.dtype).is_floating]

    def _as_timed(self, function: Callable[..., Any]) -> Any:
        return tf.function(function, jit_compile=self.stepper.compiled)

    def _observed_layer(self, name: str, call: Callable[[], Any]) -> Any:
        output = call()
        for tensor in self._floats_in(output)[:1]:
            observe = partial(self._observe_layer, name, tensor.dtype.name)
            tf.numpy_function(observe, [tf.stop_gradient(widened(tensor))], Tout=[])
        return output

    def _observe_layer(self, name: str, dtype: str, values: Array) -> None:
        """The graph is traced once, and each evaluation has an observer of its own."""
        self._observer.layer(name, dtype, values)

    def _observed_step(self, args: Any, kwargs: Any, targets: Any, loss_scale: Any) -> Any:
        stepper = self.stepper
        if not stepper.training:
            return stepper.forward(args, kwargs, training=False), None, None
        with tf.GradientTape() as tape, self._last_output() as seen:
            outputs = stepper.forward(args, kwargs, training=True)
            loss = stepper.loss(outputs, targets)
            scaled = loss * loss_scale
        variables = self._variables()
        gradients = tape.gradient(scaled, [variables[name] for name in self.trainable()])
        return seen[-1] if seen else outputs, loss, gradients

    def _variables(self) -> dict[str, Any]:
        named: dict[int, tuple[str, Any]] = {}
        for prefix, layer in [("", self._model), *named_layers(self._model)]:
            for variable in layer._trainable_variables + layer._non_trainable_variables:
                if keras.backend.is_float_dtype(variable.dtype):
                    named.setdefault(id(variable), (f"{prefix}.{variable.name}".lstrip("."), variable))
        unique: dict[str, Any] = {}
        for name, variable in named.values():
            unique[name if name not in unique else f"{name}#{len(unique)}"] = variable
        return unique
