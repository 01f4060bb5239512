"""A jitted step. JAX has no autocast: AMP is a cast of the fp32 weights and the inputs inside the step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.dynamic_scale import DynamicScale

from ampbench.errors import TaskError
from ampbench.protocols.auditable import Batch
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Health, Prepared, Task
from ampbench.worker.feed import Feed, outputs_are_finite
from ampbench.worker.frameworks import MOMENTUM, require_loss
from ampbench.worker.frameworks.jax.models import Around, pure_model

COMPUTE_DTYPES = {"fp16": jnp.float16, "bf16": jnp.bfloat16}


class Carry(NamedTuple):
    params: Any
    state: Any
    key: Any
    optimizer_state: Any = None
    scaler: Any = None


def is_float(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and bool(jnp.issubdtype(leaf.dtype, jnp.floating))


def cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if is_float(leaf) else leaf, tree)


class JaxStepper:
    def __init__(self, task: Task, setting: Setting, mode: str) -> None:
        require_loss(task, mode)
        self.training = mode == "train"
        self.dtype = COMPUTE_DTYPES.get(setting.format)
        self.feed = Feed(task, self.place)
        self._loss_function: Any = task.loss
        # XLA's own generator, since compiling the default one into every initialiser takes far longer.
        first_key = jax.random.key(setting.seed, impl="unsafe_rbg")
        params, state, self._apply = pure_model(task, lambda: next(self.feed), first_key)
        self.carry = Carry(jax.device_put(params), jax.device_put(state), jax.random.key(setting.seed))
        if self.training:
            self._optimizer = _optimizer(task, setting)
            # As arrays, or the second step would compile again.
            scaler = DynamicScale(fin_steps=jnp.int32(0), scale=jnp.float32(2**16))
            self.carry = self.carry._replace(
                optimizer_state=jax.jit(self._optimizer.init)(params),
                scaler=scaler if setting.format == "fp16" else None,
            )
        self._step = jax.jit(self._train, donate_argnums=0) if self.training else jax.jit(self._infer)
        self._batch: Batch
        self._result: Any = None

    def prepare(self) -> Prepared:
        return self.feed.prepared

    def step(self) -> int:
        batch = self._batch = next(self.feed)
        if self.training:
            self.carry, self._result = self._step(self.carry, batch.args, batch.kwargs, batch.targets)
        else:
            self._result = self._step(self.carry, batch.args, batch.kwargs, batch.targets)
        return batch.samples

    def synchronise(self) -> None:
        jax.block_until_ready((self.carry, self._result))

    def check(self) -> Health:
        shape, scaler = self.feed.sample_shape, self.carry.scaler
        if not self.training:
            return Health(finite=outputs_are_finite(self._result, np.asarray), input_shape=shape)
        if scaler is None:
            return Health.of_loss(self._result, None, None, shape)
        return Health.of_loss(self._result, float(scaler.scale), int(scaler.fin_steps), shape)

    def place(self, array: Any) -> Any:
        return jax.device_put(array if isinstance(array, jax.Array) else np.asarray(array))

    def compiled(self) -> Any:
        batch = self._batch
        return self._step.lower(self.carry, batch.args, batch.kwargs, batch.targets).compile()

    def program_bytes(self) -> int:
        """What XLA plans for the step: its arguments, results and temporaries."""
        plan = self.compiled().memory_analysis()
        buffers = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
        return int(buffers + plan.temp_size_in_bytes)

    def forward(
        self, carry: Carry, args: Any, kwargs: Any, training: bool, around: Around | None = None
    ) -> Any:
        params = carry.params
        if self.dtype:
            params, args, kwargs = cast((params, args, kwargs), self.dtype)
        return self._apply(params, carry.state, carry.key, args, kwargs, training, around)

    def loss(self, outputs: Any, targets: Any) -> Any:
        return jnp.mean(self._loss_function(cast(outputs, jnp.float32) if self.dtype else outputs, targets))

    def _train(self, carry: Carry, args: Any, kwargs: Any, targets: Any) -> tuple[Carry, Any]:
        def objective(params: Any) -> Any:
            outputs, state = self.forward(carry._replace(params=params), args, kwargs, training=True)
            return self.loss(outputs, targets), state

        scaler = carry.scaler
        if scaler is None:
            (loss, state), gradients = jax.value_and_grad(objective, has_aux=True)(carry.params)
        else:
            scaler, finite, (loss, state), gradients = scaler.value_and_grad(objective, has_aux=True)(
                carry.params
            )
        updates, optimizer_state = self._optimizer.update(gradients, carry.optimizer_state, carry.params)
        trained = optax.apply_updates(carry.params, updates), optimizer_state
        if scaler is not None:
            untrained = carry.params, carry.optimizer_state
            trained = jax.tree.map(lambda new, old: jnp.where(finite, new, old), trained, untrained)
        return Carry(trained[0], state, jax.random.fold_in(carry.key, 1), trained[1], scaler), loss

    def _infer(self, carry: Carry, args: Any, kwargs: Any, targets: Any) -> Any:
        return self.forward(carry, args, kwargs, training=False)[0]


def _optimizer(task: Task, setting: Setting) -> Any:
    optimizer = task.optimizer or optax.sgd(setting.learning_rate, MOMENTUM)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TaskError(
            f"Task.optimizer must be an Optax transformation, such as optax.adam(1e-3), not {optimizer!r}."
        )
    return optimizer
