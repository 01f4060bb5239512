"""A JAX task, opened for audits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ampbench.protocols.auditable import Array, Assessment, Batch, Held, Observer, Trace
from ampbench.protocols.recipe import LOSS
from ampbench.worker.diagnosis.tracker import FaultTracker
from ampbench.worker.frameworks.jax.operators import in_named_scope, trace_function
from ampbench.worker.frameworks.jax.stepper import Carry, JaxStepper, cast, is_float
from ampbench.worker.frameworks.jax.watching import Interpreter
from ampbench.worker.frameworks.tasks import Around, Evaluation, OpenedTask, sizes_of


def _name(path: Any) -> str:
    return str(jax.tree_util.keystr(path, simple=True, separator=".")).removesuffix(".value")


def _named(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if is_float(leaf)}


class JaxAuditableTask(OpenedTask[JaxStepper]):
    """Dropout stays on: a key gives the same mask in every precision."""

    def __init__(self, stepper: JaxStepper) -> None:
        super().__init__(stepper)
        self._observer: Observer
        # An NNX model counts its random draws in its state, and steps would move the count on.
        self._counters = {
            _name(path): jnp.copy(leaf)
            for path, leaf in jax.tree.leaves_with_path(stepper.carry.state)
            if not is_float(leaf)
        }
        self._evaluate = jax.jit(lambda *arguments: self._pass(self._observed_layer, *arguments)[1])
        self._assess = jax.jit(self._assessment)

    def to_host(self, array: Any) -> Array:
        return np.array(array, np.float32 if is_float(array) and array.dtype.itemsize < 4 else None)

    def weights(self) -> dict[str, Array]:
        named = _named(self.stepper.carry.params) | _named(self.stepper.carry.state)
        return {name: self.to_host(leaf) for name, leaf in named.items()}

    def trainable(self) -> list[str]:
        return list(_named(self.stepper.carry.params))

    def load(self, weights: dict[str, Array]) -> None:
        def loaded(path: Any, leaf: Any) -> Any:
            if is_float(leaf):
                return jnp.array(weights[_name(path)], leaf.dtype)
            return jnp.copy(self._counters.get(_name(path), leaf))

        carry = self.stepper.carry
        params, state = (jax.tree.map_with_path(loaded, tree) for tree in (carry.params, carry.state))
        self.stepper.carry = carry._replace(params=params, state=state)

    def trace(self, batch: Batch) -> Trace:
        found = trace_function(self._named_pass, (self.stepper.carry, *batch[:3], 1.0))
        return found._replace(notes=(*self.stepper.notes, *found.notes))

    def watch(self, batch: Batch, loss_scale: float, tracker: FaultTracker) -> None:
        arguments = self._unmoved_carry(), *batch[:3], jnp.float32(loss_scale)
        Interpreter(tracker).run(self._named_pass, self.stepper.training, *arguments)

    def _pass(self, around: Around, carry: Carry, args: Any, kwargs: Any, targets: Any, scale: Any) -> Any:
        """Gives the scaled loss, and then the outputs, the loss and the gradients."""
        stepper = self.stepper
        if not stepper.training:
            return None, (stepper.forward(carry, args, kwargs, False, around).returned, None, None)

        def objective(params: Any) -> Any:
            returned, _, outputs = stepper.forward(carry._replace(params=params), args, kwargs, True, around)
            loss = in_named_scope(LOSS, lambda: stepper.loss(returned, targets))
            return in_named_scope(LOSS, lambda: loss * scale), (outputs, loss)

        (scaled, (outputs, loss)), gradients = jax.value_and_grad(objective, has_aux=True)(carry.params)
        return scaled, (outputs, loss, gradients)

    def _named_pass(self, *arguments: Any) -> Any:
        """Each layer's name is on its equations."""
        scaled, (outputs, _, gradients) = self._pass(in_named_scope, *arguments)
        return (scaled, gradients) if self.stepper.training else outputs

    def _observed_pass(self, batch: Batch, observer: Observer, loss_scale: float) -> Evaluation:
        self._observer = observer
        outputs, loss, gradients = self._evaluate(self._unmoved_carry(), *batch[:3], loss_scale)
        jax.effects_barrier()
        return outputs, loss, _named(gradients)

    def held(self, batch: Batch) -> Held:
        """It counts what autodiff keeps, before XLA fuses some of that away."""
        stepper, carry = self.stepper, self.stepper.carry

        def objective(params: Any) -> Any:
            outputs = stepper.forward(carry._replace(params=params), batch.args, batch.kwargs, True).returned
            return stepper.loss(outputs, batch.targets)

        kept = jax.eval_shape(lambda params: jax.tree.leaves(jax.vjp(objective, params)[1]), carry.params)
        groups = self._floats_in((carry.params, carry.state)), carry.params, carry.optimizer_state, kept
        return Held(*(sizes_of(jax.tree.leaves(group)) for group in groups))

    def predict(self, batch: Batch) -> Array:
        return self.to_host(self._floats_in(self._assess(self.stepper.carry, *batch[:2])[0])[0])

    def assess(self, batch: Batch) -> Assessment:
        stepper = self.stepper
        returned, outputs = self._assess(stepper.carry, batch.args, batch.kwargs)
        if not stepper.training:
            return Assessment(returned, None)
        return Assessment(outputs, float(stepper.loss(returned, batch.targets)))

    def multiply(self, left: Array, right: Array) -> Array:
        return self.to_host(self.place(left) @ self.place(right))

    def convolve(self, images: Array, kernels: Array) -> Array:
        return self.to_host(jax.lax.conv(self.place(images), self.place(kernels), (1, 1), "VALID"))

    def _floats_in(self, value: Any) -> list[Any]:
        return [leaf for leaf in jax.tree.leaves(value) if is_float(leaf)]

    def _unmoved_carry(self) -> Carry:
        """It has the same key however many steps were taken, and nothing that only an update needs."""
        return Carry(self.stepper.carry.params, self.stepper.carry.state, jax.random.key(0))

    def _assessment(self, carry: Carry, args: Any, kwargs: Any) -> Any:
        returned, _, outputs = self.stepper.forward(carry, args, kwargs, training=False)
        return cast((returned, outputs), jnp.float32)

    def _observed_layer(self, name: str, call: Callable[[], Any]) -> Any:
        def observe(values: Any) -> None:
            self._observer.layer(name, values.dtype.name, self.to_host(values))

        output = call()
        for array in self._floats_in(output)[:1]:
            jax.debug.callback(observe, array, ordered=True)
        return output
