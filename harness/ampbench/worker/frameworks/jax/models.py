"""Turns a Linen module, an NNX module or a plain function into one pure form."""

import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
from flax import linen

from ampbench.protocols.task import Task
from ampbench.worker.frameworks import wrong_model

# Wraps each layer's call: around(name, call) -> output.
Around = Callable[[str, Callable[[], Any]], Any]


class PureModel(NamedTuple):
    params: Any
    state: Any
    # apply(params, state, key, args, kwargs, training, around) -> (outputs, state)
    apply: Callable[[Any, Any, Any, Any, Any, bool, Around | None], tuple[Any, Any]]


def pure_model(task: Task, first_inputs: Callable[[], Any], key: Any) -> PureModel:
    model = task.model
    if isinstance(model, linen.Module):
        return _from_linen(model, first_inputs, key)
    nnx = sys.modules.get("flax.nnx")  # whoever made an NNX module has imported it
    if nnx and isinstance(model, nnx.Module):
        from ampbench.worker.frameworks.jax.nnx_models import from_nnx

        return from_nnx(model)
    if isinstance(model, tuple) and len(model) == 2 and callable(model[0]):
        function, params = model
        return PureModel(
            params, {}, lambda p, state, _, args, kwargs, *__: (function(p, *args, **kwargs), state)
        )
    raise wrong_model(task, "a Flax module or a (function, params) pair")


def mode_flags(model: Any, training: bool) -> dict[str, bool]:
    flags = {"train": training, "training": training, "deterministic": not training}
    return {
        name: flag for name, flag in flags.items() if name in inspect.signature(model.__call__).parameters
    }


def _from_linen(model: Any, first_inputs: Callable[[], Any], key: Any) -> PureModel:
    if model.scope is not None:  # bound, so it brings its own weights
        model, variables = model.unbind()
    else:
        flags = mode_flags(model, training=True)
        initialise = jax.jit(lambda args, kwargs: model.init(key, *args, **kwargs | flags))
        variables = initialise(*first_inputs())

    def apply(
        params: Any, state: Any, key: Any, args: Any, kwargs: Any, training: bool, around: Around | None
    ) -> Any:
        def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            name = ".".join(context.module.path) if context.module.scope else ""
            if (
                around
                and name
                and context.method_name != "setup"
                and not context.method_name.startswith("_get")
            ):
                return around(name, lambda: method(*args, **kwargs))
            return method(*args, **kwargs)

        with linen.intercept_methods(intercept) if around else nullcontext():
            outputs, changed = model.apply(
                {"params": params, **state},
                *args,
                **kwargs | mode_flags(model, training),
                rngs={"params": key},  # Linen falls back on this stream for any other
                mutable=list(state) if training else [],
            )
        return outputs, {**state, **changed}

    state = {name: values for name, values in variables.items() if name != "params"}
    return PureModel(variables.get("params", {}), state, apply)
