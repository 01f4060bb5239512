"""Turns a Linen module, an NNX module or a plain function into one pure form."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple
from unittest import mock

import jax
from flax import linen, nnx

from ampbench.protocols.subject import Batch
from ampbench.protocols.task import Task
from ampbench.worker.frameworks import wrong_model

# Wraps each layer's call: around(name, call) -> output.
Around = Callable[[str, Callable[[], Any]], Any]


class PureModel(NamedTuple):
    params: Any
    state: Any
    # apply(params, state, key, args, kwargs, training, around) -> (outputs, state)
    apply: Callable[[Any, Any, Any, Any, Any, bool, Around | None], tuple[Any, Any]]


def pure_model(task: Task, first_batch: Callable[[], Batch], key: Any) -> PureModel:
    model = task.model
    if isinstance(model, linen.Module):
        return _from_linen(model, first_batch, key)
    if isinstance(model, nnx.Module):
        return _from_nnx(model)
    if isinstance(model, tuple) and len(model) == 2 and callable(model[0]):
        function, params = model
        return PureModel(
            params, {}, lambda p, state, _, args, kwargs, *__: (function(p, *args, **kwargs), state)
        )
    raise wrong_model(task, "a Flax module or a (function, params) pair")


def _mode_flags(model: Any, training: bool) -> dict[str, bool]:
    flags = {"train": training, "training": training, "deterministic": not training}
    return {
        name: flag for name, flag in flags.items() if name in inspect.signature(model.__call__).parameters
    }


def _from_linen(model: Any, first_batch: Callable[[], Batch], key: Any) -> PureModel:
    if model.scope is not None:  # bound, so it brings its own weights
        model, variables = model.unbind()
    else:
        batch, flags = first_batch(), _mode_flags(model, training=True)
        initialise = jax.jit(lambda args, kwargs: model.init(key, *args, **kwargs, **flags))
        variables = initialise(batch.args, batch.kwargs)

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
                **kwargs,
                **_mode_flags(model, training),
                rngs={"params": key},  # Linen falls back on this stream for any other
                mutable=list(state) if training else [],
            )
        return outputs, {**state, **changed}

    state = {name: values for name, values in variables.items() if name != "params"}
    return PureModel(variables.get("params", {}), state, apply)


def _from_nnx(model: Any) -> PureModel:
    graph, params, state = nnx.split(model, nnx.Param, ...)

    def apply(
        params: Any, state: Any, key: Any, args: Any, kwargs: Any, training: bool, around: Around | None
    ) -> Any:
        merged = nnx.merge(graph, params, state, copy=True)
        for _, layer in nnx.iter_modules(merged):
            # Left unset, its fp32 statistics would promote everything after it.
            if isinstance(layer, nnx.BatchNorm) and layer.dtype is None and layer.use_scale:
                layer.dtype = layer.scale[...].dtype
        merged.train() if training else merged.eval()
        with _around_nnx_layers(merged, around) if around else nullcontext():
            outputs = merged(*args, **kwargs, **_mode_flags(merged, training))
        return outputs, nnx.split(merged, nnx.Param, ...)[2]

    return PureModel(params, state, apply)


def _around_nnx_layers(model: Any, around: Around) -> ExitStack:
    layers = [
        (".".join(map(str, path)), layer)
        for path, layer in nnx.iter_modules(model)
        if path and callable(layer)
    ]
    names = {id(layer): name for name, layer in layers}

    def wrap(original: Any) -> Any:
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            if id(self) not in names:
                return original(self, *args, **kwargs)
            return around(names[id(self)], lambda: original(self, *args, **kwargs))

        return call

    originals = {type(layer): type(layer).__call__ for _, layer in layers}
    stack = ExitStack()
    for kind, original in originals.items():
        stack.enter_context(mock.patch.object(kind, "__call__", wrap(original)))
    return stack
