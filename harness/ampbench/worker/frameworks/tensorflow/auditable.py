"""A Keras task, opened for audits. Everything runs in `tf.function`, where the graph rewrite applies.

Where the timed step is compiled by XLA, so is whatever gives outputs, losses and gradients here.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ampbench.protocols.auditable import Array, Assessment, Batch, Held, Observer, Tensor, Trace
from ampbench.protocols.recipe import LOSS
from ampbench.protocols.task import Stepper
from ampbench.worker.data.nesting import arrays_in, map_arrays
from ampbench.worker.diagnosis.tracker import FaultTracker
from ampbench.worker.frameworks.tensorflow.models import named_layers
from ampbench.worker.frameworks.tensorflow.operators import trace_function
from ampbench.worker.frameworks.tensorflow.stepper import KerasStepper, widened
from ampbench.worker.frameworks.tensorflow.watching import watch_graph
from ampbench.worker.metric import targets_of
from ampbench.worker.replacing import replaced

Around = Callable[[str, Callable[[], Any]], Any]
# Their masks depend on the dtype. Keras's own dropout ends in the first.
DROPOUTS = ((tf.nn.experimental, "stateless_dropout"), (tf.nn, "dropout"))
XLA_NOTE = "Layers were read from the graph that XLA is given; outputs and gradients come from XLA's code."


def _floats_in(value: Any) -> list[Any]:
    return [
        tensor
        for tensor in arrays_in(value)
        if tf.is_tensor(tensor) and tf.as_dtype(tensor.dtype).is_floating
    ]


def _wrapped(name: str, call: Any, around: Around) -> Any:
    @functools.wraps(call)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(name, lambda: call(*args, **kwargs))

    return wrapper


def _in_inference(call: Any) -> Any:
    """Whatever a step asks for."""

    @functools.wraps(call)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs | ({"training": False} if "training" in kwargs else {}))

    return wrapper


@contextmanager
def _around_layers(model: Any, around: Around) -> Iterator[None]:
    layers = {id(layer): (name, layer) for name, layer in named_layers(model)}
    with ExitStack() as stack:
        for name, layer in layers.values():
            stack.enter_context(replaced(layer, call=_wrapped(name, layer.call, around)))
        yield


@contextmanager
def _without_dropout() -> Iterator[None]:
    with ExitStack() as stack:
        for module, name in DROPOUTS:
            stack.enter_context(replaced(module, **{name: lambda x, *_, **__: x}))
        yield


class KerasAuditableTask:
    def __init__(self, stepper: KerasStepper) -> None:
        self.stepper: Stepper = stepper
        self._stepper = stepper
        self._model = stepper.model
        self._observer: Observer
        self._evaluate = tf.function(self._observed_step, autograph=True)
        self._evaluate_compiled = self._as_timed(self._observed_step)
        self._predict = self._as_timed(lambda args, kwargs: stepper.forward(args, kwargs, training=False))
        if not all(layer.built for _, layer in [("", self._model), *named_layers(self._model)]):
            batch = self.next_batch()
            stepper.forward(batch.args, batch.kwargs, training=False)  # makes the weights

    def next_batch(self) -> Batch:
        return next(self._stepper.feed)

    def to_host(self, array: Any) -> Array:
        return np.array(widened(tf.convert_to_tensor(array)))

    def place(self, array: Array) -> Any:
        return self._stepper.place(array)

    def weights(self) -> dict[str, Array]:
        return {name: self.to_host(variable.value) for name, variable in self._variables().items()}

    def trainable(self) -> list[str]:
        trained = {id(variable) for variable in self._model.trainable_weights}
        return [name for name, variable in self._variables().items() if id(variable) in trained]

    def load(self, weights: dict[str, Array]) -> None:
        for name, variable in self._variables().items():
            variable.assign(weights[name])

    def trace(self, batch: Batch) -> Trace:
        stepper, owners = self._stepper, dict[str, str]()
        whole = tf.function(
            lambda args, kwargs, targets: self._claimed_pass(args, kwargs, targets, 1.0, owners)
        )
        found = trace_function(whole.get_concrete_function(*batch[:3]), lambda: whole(*batch[:3]), owners)
        notes = [*stepper.notes, *found.notes]
        return Trace(found.operators, (*notes, XLA_NOTE) if stepper.compiled else tuple(notes))

    def watch(self, batch: Batch, loss_scale: float, tracker: FaultTracker) -> None:
        owners: dict[str, str] = {}
        with _without_dropout():
            watch_graph(lambda: self._claimed_pass(*batch[:3], loss_scale, owners), owners, tracker)

    def _claimed_pass(
        self, args: Any, kwargs: Any, targets: Any, loss_scale: float, owners: dict[str, str]
    ) -> Any:
        """Forward and, in training, backward. `owners` gets the layer of each operation and name scope."""

        def claim(name: str, call: Callable[[], Any]) -> Any:
            graph = tf.compat.v1.get_default_graph()
            before = len(graph.get_operations())
            output = call()
            for operation in graph.get_operations()[before:]:
                owners.setdefault(operation.name, name)
            if scope := tf.get_current_name_scope():
                owners.setdefault(scope, name)
            return output

        stepper = self._stepper
        with _around_layers(self._model, claim), tf.GradientTape() as tape:
            outputs = stepper.forward(args, kwargs, stepper.training)
            if not stepper.training:
                return outputs
            loss = claim(LOSS, lambda: stepper.loss(outputs, targets) * loss_scale)
        return loss, [
            each for each in tape.gradient(loss, self._model.trainable_weights) if tf.is_tensor(each)
        ]

    def evaluate(self, batch: Batch, observer: Observer, loss_scale: float) -> None:
        self._observer = observer
        inputs = batch.args, batch.kwargs, batch.targets, tf.constant(loss_scale)
        with _without_dropout():
            with _around_layers(self._model, self._observed_layer):
                outputs, loss, gradients = self._evaluate(*inputs)
            if self._stepper.compiled:  # XLA cannot call back into Python, so layers need the pass above
                outputs, loss, gradients = self._evaluate_compiled(*inputs)
        for output in _floats_in(outputs):
            observer.output(self.to_host(output))
        observer.prediction(outputs, targets_of(self._stepper.task, batch, labels_only=True))
        if self._stepper.training:
            observer.loss(float(loss))
            for name, gradient in zip(self.trainable(), gradients, strict=True):
                observer.gradient(name, None if gradient is None else self.to_host(gradient))

    def held(self, batch: Batch) -> Held:
        stepper = self._stepper
        graph = stepper.graph(batch)
        operations = graph.get_operations()
        backward = [each for each in operations if each.name.startswith("gradient_tape/")]
        forward = set(operations[: operations.index(backward[0])])
        read = (tensor for each in backward if not each.type.startswith("Shape") for tensor in each.inputs)
        kept = {
            tensor.name: tensor for tensor in read if tensor.op in forward and tensor.shape.is_fully_defined()
        }
        assert stepper.optimizer
        state = stepper.optimizer.variables
        groups = self._variables().values(), self._model.trainable_weights, state, kept.values()
        return Held(
            *([Tensor(tuple(each.shape), tf.as_dtype(each.dtype).size) for each in group] for group in groups)
        )

    def predict(self, batch: Batch) -> Array:
        return self.to_host(_floats_in(self._predict(batch.args, batch.kwargs))[0])

    def assess(self, batch: Batch) -> Assessment:
        stepper = self._stepper
        with (
            self._last_output() as seen,
            replaced(self._model, call=_in_inference(self._model.call)),
        ):
            returned = stepper.forward(batch.args, batch.kwargs, training=False)
        loss = float(stepper.loss(returned, batch.targets)) if stepper.training else None
        return Assessment(map_arrays(widened, seen[-1] if seen and stepper.training else returned), loss)

    @contextmanager
    def _last_output(self) -> Iterator[list[Any]]:
        """What the model gives inside a step that returns only the loss."""
        seen: list[Any] = []

        def keep(name: str, call: Callable[[], Any]) -> Any:
            seen.append(call())
            return seen[-1]

        with replaced(self._model, call=_wrapped("", self._model.call, keep)):
            yield seen

    def multiply(self, left: Array, right: Array) -> Array:
        return self.to_host(self._as_timed(tf.matmul)(self.place(left), self.place(right)))

    def convolve(self, images: Array, kernels: Array) -> Array:
        operands = self.place(images.transpose(0, 2, 3, 1)), self.place(kernels.transpose(2, 3, 1, 0))
        convolve = self._as_timed(lambda *pair: tf.nn.conv2d(*pair, strides=1, padding="VALID"))
        return self.to_host(convolve(*operands)).transpose(0, 3, 1, 2)

    def kernel_seconds(self) -> dict[str, float]:
        return {}

    def _as_timed(self, function: Callable[..., Any]) -> Any:
        return tf.function(function, jit_compile=self._stepper.compiled)

    def _observed_layer(self, name: str, call: Callable[[], Any]) -> Any:
        output = call()
        for tensor in _floats_in(output)[:1]:
            dtype = tensor.dtype.name
            tf.numpy_function(
                lambda values, dtype=dtype: self._observer.layer(name, dtype, values),
                [tf.stop_gradient(widened(tensor))],
                Tout=[],
            )
        return output

    def _observed_step(self, args: Any, kwargs: Any, targets: Any, loss_scale: Any) -> Any:
        stepper = self._stepper
        if not stepper.training:
            return stepper.forward(args, kwargs, training=False), None, None
        with tf.GradientTape() as tape, self._last_output() as seen:
            outputs = stepper.forward(args, kwargs, training=True)
            loss = stepper.loss(outputs, targets)
            scaled = loss * loss_scale
        variables = self._variables()
        return (
            seen[-1] if seen else outputs,
            loss,
            tape.gradient(scaled, [variables[name] for name in self.trainable()]),
        )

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
