"""A jitted step. JAX has no autocast: AMP is a cast of the fp32 weights and the inputs inside the step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.dynamic_scale import DynamicScale

from ampbench.errors import TaskError
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Task
from ampbench.worker.frameworks import MOMENTUM
from ampbench.worker.frameworks.jax.models import pure_model
from ampbench.worker.frameworks.tasks import Around, PlainStepper

COMPUTE_DTYPES = {"fp16": jnp.float16, "bf16": jnp.bfloat16}


class Carry(NamedTuple):
    params: Any
    state: Any
    key: Any
    optimizer_state: Any = None
    scaler: Any = None


class Forward(NamedTuple):
    returned: Any  # by the model, or by the user's step
    state: Any
    outputs: Any  # of the model's last call


class _Called(Exception):
    """Carries the arguments of a step's first call of the model."""


def is_float(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and bool(jnp.issubdtype(leaf.dtype, jnp.floating))


def cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if is_float(leaf) else leaf, tree)


class JaxStepper(PlainStepper):
    title, instead = "JAX", (("scheduler", "Give the optimizer an Optax schedule as its rate."),)

    def __init__(self, task: Task, setting: Setting) -> None:
        super().__init__(task, setting)
        self.dtype = COMPUTE_DTYPES.get(setting.format)
        # XLA's own generator, since compiling the default one into every initialiser takes far longer.
        first_key = jax.random.key(setting.seed, impl="unsafe_rbg")
        params, state, self._apply = pure_model(task, self._first_inputs, first_key)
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

    def step(self) -> int:
        batch = self._batch = next(self.feed)
        if self.training:
            self.carry, self._result = self._step(self.carry, batch.args, batch.kwargs, batch.targets)
        else:
            self._result = self._step(self.carry, batch.args, batch.kwargs, batch.targets)
        return batch.samples

    def synchronise(self) -> None:
        jax.block_until_ready((self.carry, self._result))

    def loss_scale(self) -> tuple[float, int] | None:
        scaler = self.carry.scaler
        return None if scaler is None else (float(scaler.scale), int(scaler.fin_steps))

    def place(self, array: Any) -> Any:
        return jax.device_put(array if isinstance(array, jax.Array) else np.asarray(array))

    def compiled(self) -> Any:
        return self._step.lower(self.carry, *self._batch[:3]).compile()

    def program_bytes(self) -> int:
        """Sums what XLA plans for the step: its arguments, results and temporaries."""
        plan = self.compiled().memory_analysis()
        buffers = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
        return int(buffers + plan.temp_size_in_bytes)

    def forward(
        self, carry: Carry, args: Any, kwargs: Any, training: bool, around: Around | None = None
    ) -> Forward:
        """A step gets a function in the model's place, which casts its inputs and widens its outputs."""
        params, state, outputs = self._narrowed(carry.params), carry.state, None

        def model(*args: Any, **kwargs: Any) -> Any:
            nonlocal state, outputs
            call = self._narrowed((args, kwargs))
            outputs, state = self._apply(params, state, carry.key, call, training, around)
            return self._widened(outputs) if self.task.step else outputs

        step: Any = self.task.step
        returned = step(model, *args) if step else model(*args, **kwargs)
        return Forward(returned, state, outputs)

    def loss(self, returned: Any, targets: Any) -> Any:
        if self.task.step and not is_float(returned):
            raise TaskError(
                f"Task(step=...) must return the loss as an array, not {type(returned).__name__}."
            )
        return jnp.mean(returned if self.task.step else self._loss_function(self._widened(returned), targets))

    def _narrowed(self, tree: Any) -> Any:
        return cast(tree, self.dtype) if self.dtype else tree

    def _widened(self, tree: Any) -> Any:
        return cast(tree, jnp.float32) if self.dtype else tree

    def _first_inputs(self) -> tuple[Any, Any]:
        """A Linen module makes its weights when it is called with these."""

        def stop(*args: Any, **kwargs: Any) -> None:
            raise _Called(args, kwargs)

        batch = next(self.feed)
        if not callable(self.task.step):
            return batch.args, batch.kwargs
        try:
            self.task.step(stop, *batch.args)
        except _Called as call:
            return call.args[0], call.args[1]
        raise TaskError("Task(step=...) never calls the model.")

    def _train(self, carry: Carry, args: Any, kwargs: Any, targets: Any) -> tuple[Carry, Any]:
        def objective(params: Any) -> Any:
            outputs, state, _ = self.forward(carry._replace(params=params), args, kwargs, training=True)
            return self.loss(outputs, targets), state

        scaler = carry.scaler
        if scaler is None:
            (loss, state), gradients = jax.value_and_grad(objective, has_aux=True)(carry.params)
        else:
            scaled = scaler.value_and_grad(objective, has_aux=True)
            scaler, finite, (loss, state), gradients = scaled(carry.params)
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
    if not isinstance(optimizer, (optax.GradientTransformation, optax.MultiSteps)):
        raise TaskError(
            f"Task.optimizer must be an Optax transformation, such as optax.adam(1e-3), not {optimizer!r}."
        )
    if task.clip_grad_norm:
        optimizer = optax.chain(optax.clip_by_global_norm(task.clip_grad_norm), optimizer)
    return optax.MultiSteps(optimizer, task.accumulate) if task.accumulate > 1 else optimizer
