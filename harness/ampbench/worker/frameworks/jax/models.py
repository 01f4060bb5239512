"""Turns a Linen module, an NNX module or a plain function into one pure form."""

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
from flax import linen

from ampbench.protocols.task import Task
from ampbench.worker.data.arranging import Call
from ampbench.worker.frameworks.tasks import (
    Around,
    wrong_model,
)
from ampbench.worker.replacing import intercepted, together


class PureModel(NamedTuple):
    params: Any
    state: Any
    # apply(params, state, key, call, training, around) -> (outputs, state)
    apply: Callable[[Any, Any, Any, Call, bool, Around | None], tuple[Any, Any]]


def pure_model(task: Task, first_inputs: Callable[[], Any], key: Any) -> PureModel:
    model = task.model
    if isinstance(model, linen.Module):
        return _from_linen(model, first_inputs, key)
    # NNX breaks with some JAX releases, so it is not imported here. Whoever made an NNX module has done so.
    nnx = sys.modules.get("flax.nnx")
    if nnx and isinstance(model, nnx.Module):
        return _from_nnx(model, nnx)
    if isinstance(model, tuple) and len(model) == 2 and callable(model[0]):
        return _from_function(*model)
    raise wrong_model(task, "a Flax module or a (function, params) pair")


def _mode_flags(model: Any, training: bool) -> dict[str, bool]:
    flags = {"train": training, "training": training, "deterministic": not training}
    taken = inspect.signature(model.__call__).parameters
    return {name: flag for name, flag in flags.items() if name in taken}


def _from_function(function: Any, params: Any) -> PureModel:
    def apply(params: Any, state: Any, key: Any, call: Call, training: bool, around: Around | None) -> Any:
        return function(params, *call[0], **call[1]), state

    return PureModel(params, {}, apply)


def _from_linen(model: Any, first_inputs: Callable[[], Any], key: Any) -> PureModel:
    if model.scope is not None:  # bound, so it brings its own weights
        model, variables = model.unbind()
    else:
        flags = _mode_flags(model, training=True)
        initialise = jax.jit(lambda args, kwargs: model.init(key, *args, **kwargs | flags))
        variables = initialise(*first_inputs())

    def apply(params: Any, state: Any, key: Any, call: Call, training: bool, around: Around | None) -> Any:
        def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            name = ".".join(context.module.path) if context.module.scope else ""
            is_a_call = context.method_name != "setup" and not context.method_name.startswith("_get")
            if around and name and is_a_call:
                return around(name, lambda: method(*args, **kwargs))
            return method(*args, **kwargs)

        args, kwargs = call
        with linen.intercept_methods(intercept) if around else nullcontext():
            outputs, changed = model.apply(
                {"params": params, **state},
                *args,
                **kwargs | _mode_flags(model, training),
                rngs={"params": key},  # Linen falls back on this stream for any other
                mutable=list(state) if training else [],
            )
        return outputs, {**state, **changed}

    state = {name: values for name, values in variables.items() if name != "params"}
    return PureModel(variables.get("params", {}), state, apply)


def _from_nnx(model: Any, nnx: Any) -> PureModel:
    graph, params, state = nnx.split(model, nnx.Param, ...)

    def apply(params: Any, state: Any, key: Any, call: Call, training: bool, around: Around | None) -> Any:
        merged = nnx.merge(graph, params, state, copy=True)
        for _, layer in nnx.iter_modules(merged):
            # Left unset, its fp32 statistics would promote everything after it.
            if isinstance(layer, nnx.BatchNorm) and layer.dtype is None and layer.use_scale:
                layer.dtype = layer.scale[...].dtype
        merged.train() if training else merged.eval()
        with _around_nnx_layers(nnx.iter_modules(merged), around) if around else nullcontext():
            outputs = merged(*call[0], **call[1] | _mode_flags(merged, training))
        return outputs, nnx.split(merged, nnx.Param, ...)[2]

    return PureModel(params, state, apply)


def _around_nnx_layers(modules: Any, around: Around) -> AbstractContextManager[None]:
    layers = {".".join(map(str, path)): layer for path, layer in modules if path and callable(layer)}
    names = {id(layer): name for name, layer in layers.items()}

    def intercept(method: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = partial(method, layer, *args, **kwargs)
        return around(names[id(layer)], call) if id(layer) in names else call()

    return together(*(intercepted(kind, "__call__", intercept) for kind in set(map(type, layers.values()))))
