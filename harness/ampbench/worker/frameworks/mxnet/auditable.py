"""A Gluon task, opened for audits."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import mxnet as mx

from ampbench.errors import Unsupported
from ampbench.protocols.auditable import Array, Assessment, Batch, Held, Observer, Trace
from ampbench.worker.data.nesting import arrays_in
from ampbench.worker.frameworks.mxnet.operators import dtype_name, operator_outputs, operators_of
from ampbench.worker.frameworks.mxnet.stepper import GluonStepper, to_numpy
from ampbench.worker.frameworks.tasks import Evaluation, OpenedTask, sizes_of
from ampbench.worker.replacing import replaced, together


def named_layers(block: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, child in block._children.items():
        yield prefix + name, child
        yield from named_layers(child, f"{prefix}{name}.")


class GluonAuditableTask(OpenedTask[GluonStepper]):
    def __init__(self, stepper: GluonStepper) -> None:
        super().__init__(stepper)
        self._model = stepper.model
        self._layers = dict(named_layers(self._model))
        if any(parameter._deferred_init for parameter in self._model.collect_params().values()):
            stepper.forward(self.next_batch())  # makes the weights
        named = self._model._collect_params_with_prefix().items()
        self._parameters = dict({id(parameter): (name, parameter) for name, parameter in named}.values())

    def to_host(self, array: Any) -> Array:
        return to_numpy(array)

    def weights(self) -> dict[str, Array]:
        return {name: to_numpy(parameter.data()) for name, parameter in self._parameters.items()}

    def trainable(self) -> list[str]:
        return [name for name, parameter in self._parameters.items() if parameter.grad_req != "null"]

    def load(self, weights: dict[str, Array]) -> None:
        for name, parameter in self._parameters.items():
            parameter.set_data(self.place(weights[name]))

    def trace(self, batch: Batch) -> Trace:
        if not isinstance(self._model, mx.gluon.HybridBlock):
            raise Unsupported("only a HybridBlock has a symbol to read")
        operators = operators_of(self._model, self._model_inputs(batch), self._layers)
        return Trace(operators, tuple(self.stepper.notes))

    def _observed_pass(self, batch: Batch, observer: Observer, loss_scale: float) -> Evaluation:
        def observe(name: str, block: Any, inputs: Any, output: Any) -> None:
            with mx.autograd.pause():
                for array in self._floats_in(output)[:1]:
                    observer.layer(name, dtype_name(array.dtype), to_numpy(array))

        stepper, layers = self.stepper, self._layers.items()
        with ExitStack() as stack:
            stack.callback(stepper.hybridise)  # which also forgets the graph that has no dropout
            for block in self._layers.values():
                for rate in {"_rate", "_dropout"} & vars(block).keys():
                    stack.enter_context(replaced(block, **{rate: 0}))
            # A hybridised block calls no hooks. AMP casts the same operators either way.
            self._model.hybridize(False)
            hooks = [block.register_forward_hook(partial(observe, name)) for name, block in layers]
            with together(*hooks):
                outputs, loss = self._one_pass(batch, loss_scale)
            if stepper.static:  # outputs and gradients then come from the graph that is timed
                stepper.hybridise()
                outputs, loss = self._one_pass(batch, loss_scale)
            mx.nd.waitall()
        trained = self.trainable() if stepper.training else []
        return outputs, loss, {name: self._parameters[name].grad() for name in trained}

    def held(self, batch: Batch) -> Held:
        """Every operator's output counts as kept, which is an upper bound."""
        if not isinstance(self._model, mx.gluon.HybridBlock):
            raise Unsupported("Only a HybridBlock has a symbol to read.")
        assert self.stepper.trainer
        state = arrays_in(self.stepper.trainer._updaters[0].states)
        groups = self._parameters.values(), [self._parameters[name] for name in self.trainable()], state
        weights, trainable, optimiser = map(sizes_of, groups)
        return Held(weights, trainable, optimiser, operator_outputs(self._model, self._model_inputs(batch)))

    def predict(self, batch: Batch) -> Array:
        return to_numpy(self._floats_in(self.stepper.forward(batch))[0])

    def assess(self, batch: Batch) -> Assessment:
        stepper, seen = self.stepper, []
        with self._model.register_forward_hook(lambda block, inputs, output: seen.append(output)):
            returned = stepper.forward(batch)
        if not stepper.training:
            return Assessment(returned, None)
        loss = to_numpy(stepper.loss(returned, batch.targets)).item()
        return Assessment(seen[-1] if seen else returned, loss)

    def multiply(self, left: Array, right: Array) -> Array:
        return to_numpy(mx.nd.dot(self.place(left), self.place(right)))

    def convolve(self, images: Array, kernels: Array) -> Array:
        sizes = {"kernel": kernels.shape[2:], "num_filter": len(kernels)}
        return to_numpy(mx.nd.Convolution(self.place(images), self.place(kernels), **sizes, no_bias=True))

    def _floats_in(self, value: Any) -> list[Any]:
        return [array for array in arrays_in(value) if "float" in dtype_name(array.dtype)]

    def _model_inputs(self, batch: Batch) -> list[Any]:
        """If the user's step calls the model, these are the inputs of its first call."""
        if not self.stepper.task.step:
            return [*batch.args, *batch.kwargs.values()]
        calls: list[Any] = []
        with self._model.register_forward_pre_hook(lambda block, inputs: calls.append(inputs)):
            self.stepper.forward(batch)
        return list(calls[0])

    def _one_pass(self, batch: Batch, loss_scale: float) -> tuple[Any, Any]:
        """The outputs and, in training, the loss. The gradients are left in the parameters."""
        stepper = self.stepper
        mx.random.seed(0)
        if not stepper.training:
            with mx.autograd.predict_mode():
                return stepper.forward(batch), None
        with mx.autograd.record():
            outputs = stepper.forward(batch)
            loss = stepper.loss(outputs, batch.targets)
            (loss * loss_scale).backward()
        return outputs, loss
