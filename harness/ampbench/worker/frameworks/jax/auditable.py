"""A JAX task, opened for audits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ampbench.protocols.auditable import Array, Assessment, Batch, Held, Observer, Tensor, Trace
from ampbench.protocols.recipe import LOSS
from ampbench.protocols.task import Stepper
from ampbench.worker.diagnosis.tracker import FaultTracker
from ampbench.worker.frameworks.jax.operators import in_named_scope, trace_function
from ampbench.worker.frameworks.jax.stepper import Carry, JaxStepper, cast, is_float
from ampbench.worker.frameworks.jax.watching import Interpreter
from ampbench.worker.metric import targets_of


def _name(path: Any) -> str:
    return str(jax.tree_util.keystr(path, simple=True, separator=".")).removesuffix(".value")


def _named(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if is_float(leaf)}


def _floats_in(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if is_float(leaf)]


class JaxAuditableTask:
    """Dropout stays on: a key gives the same mask in every precision."""

    def __init__(self, stepper: JaxStepper) -> None:
        self.stepper: Stepper = stepper
        self._stepper = stepper
        self._observer: Observer
        # An NNX model counts its random draws in its state, and steps would move the count on.
        self._counters = {
            _name(path): jnp.copy(leaf)
            for path, leaf in jax.tree.leaves_with_path(stepper.carry.state)
            if not is_float(leaf)
        }
        self._evaluate = jax.jit(self._observed_step)
        self._assess = jax.jit(self._assessment)

    def next_batch(self) -> Batch:
        return next(self._stepper.feed)

    def to_host(self, array: Any) -> Array:
        return np.array(array, np.float32 if is_float(array) and array.dtype.itemsize < 4 else None)

    def place(self, array: Array) -> Any:
        return self._stepper.place(array)

    def weights(self) -> dict[str, Array]:
        carry = self._stepper.carry
        return {
            name: self.to_host(leaf) for name, leaf in (_named(carry.params) | _named(carry.state)).items()
        }

    def trainable(self) -> list[str]:
        return list(_named(self._stepper.carry.params))

    def load(self, weights: dict[str, Array]) -> None:
        def loaded(path: Any, leaf: Any) -> Any:
            name = _name(path)
            return (
                jnp.array(weights[name], leaf.dtype)
                if is_float(leaf)
                else jnp.copy(self._counters.get(name, leaf))
            )

        carry = self._stepper.carry
        params, state = (jax.tree.map_with_path(loaded, tree) for tree in (carry.params, carry.state))
        self._stepper.carry = carry._replace(params=params, state=state)

    def trace(self, batch: Batch) -> Trace:
        found = trace_function(self._named_pass, (self._stepper.carry, *batch[:3], 1.0))
        return found._replace(notes=(*self._stepper.task.notes, *found.notes))

    def watch(self, batch: Batch, loss_scale: float, tracker: FaultTracker) -> None:
        carry = self._stepper.carry._replace(key=jax.random.key(0), optimizer_state=None, scaler=None)
        Interpreter(tracker).run(
            self._named_pass, self._stepper.training, carry, *batch[:3], jnp.float32(loss_scale)
        )

    def _named_pass(self, carry: Carry, args: Any, kwargs: Any, targets: Any, loss_scale: Any) -> Any:
        """Forward and, in training, backward, with each layer's name on its equations."""
        stepper = self._stepper

        def objective(params: Any) -> Any:
            changed = carry._replace(params=params)
            returned = stepper.forward(changed, args, kwargs, stepper.training, in_named_scope).returned
            return (
                in_named_scope(LOSS, lambda: stepper.loss(returned, targets) * loss_scale)
                if stepper.training
                else returned
            )

        return (jax.value_and_grad(objective) if stepper.training else objective)(carry.params)

    def evaluate(self, batch: Batch, observer: Observer, loss_scale: float) -> None:
        self._observer = observer
        carry = self._stepper.carry._replace(key=jax.random.key(0), optimizer_state=None, scaler=None)
        outputs, loss, gradients = self._evaluate(carry, batch.args, batch.kwargs, batch.targets, loss_scale)
        jax.effects_barrier()
        for output in _floats_in(outputs):
            observer.output(self.to_host(output))
        observer.prediction(outputs, targets_of(self._stepper.task, batch, labels_only=True))
        if self._stepper.training:
            observer.loss(float(loss))
            for name, gradient in _named(gradients).items():
                observer.gradient(name, self.to_host(gradient))

    def held(self, batch: Batch) -> Held:
        """What autodiff keeps, before XLA fuses some of it away."""
        stepper, carry = self._stepper, self._stepper.carry

        def objective(params: Any) -> Any:
            outputs = stepper.forward(carry._replace(params=params), batch.args, batch.kwargs, True).returned
            return stepper.loss(outputs, batch.targets)

        kept = jax.eval_shape(lambda params: jax.tree.leaves(jax.vjp(objective, params)[1]), carry.params)
        groups = _floats_in((carry.params, carry.state)), carry.params, carry.optimizer_state, kept
        return Held(
            *(
                [Tensor(leaf.shape, leaf.dtype.itemsize) for leaf in jax.tree.leaves(group)]
                for group in groups
            )
        )

    def predict(self, batch: Batch) -> Array:
        return self.to_host(_floats_in(self._assess(self._stepper.carry, batch.args, batch.kwargs)[0])[0])

    def assess(self, batch: Batch) -> Assessment:
        stepper = self._stepper
        returned, outputs = self._assess(stepper.carry, batch.args, batch.kwargs)
        if not stepper.training:
            return Assessment(returned, None)
        return Assessment(outputs, float(stepper.loss(returned, batch.targets)))

    def multiply(self, left: Array, right: Array) -> Array:
        return self.to_host(self.place(left) @ self.place(right))

    def convolve(self, images: Array, kernels: Array) -> Array:
        return self.to_host(jax.lax.conv(self.place(images), self.place(kernels), (1, 1), "VALID"))

    def kernel_seconds(self) -> dict[str, float]:
        return {}

    def _assessment(self, carry: Carry, args: Any, kwargs: Any) -> Any:
        returned, _, outputs = self._stepper.forward(carry, args, kwargs, training=False)
        return cast((returned, outputs), jnp.float32)

    def _observed_layer(self, name: str, call: Callable[[], Any]) -> Any:
        def observe(values: Any) -> None:
            self._observer.layer(name, values.dtype.name, self.to_host(values))

        output = call()
        for array in _floats_in(output)[:1]:
            jax.debug.callback(observe, array, ordered=True)
        return output

    def _observed_step(self, carry: Carry, args: Any, kwargs: Any, targets: Any, loss_scale: Any) -> Any:
        stepper = self._stepper

        def forward(params: Any) -> Any:
            return stepper.forward(
                carry._replace(params=params), args, kwargs, stepper.training, self._observed_layer
            )

        def objective(params: Any) -> Any:
            returned, _, outputs = forward(params)
            loss = stepper.loss(returned, targets)
            return loss * loss_scale, (outputs, loss)

        if not stepper.training:
            return forward(carry.params).returned, None, None
        gradients, (outputs, loss) = jax.grad(objective, has_aux=True)(carry.params)
        return outputs, loss, gradients
