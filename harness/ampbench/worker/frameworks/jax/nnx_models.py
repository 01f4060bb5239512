"""The pure form of an NNX module. It is imported only for one, since NNX breaks with some JAX releases."""

from contextlib import ExitStack, nullcontext
from typing import Any

from flax import nnx

from ampbench.worker.frameworks.jax.models import Around, PureModel, mode_flags
from ampbench.worker.replacing import replaced


def from_nnx(model: Any) -> PureModel:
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
            outputs = merged(*args, **kwargs | mode_flags(merged, training))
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
        stack.enter_context(replaced(kind, __call__=wrap(original)))
    return stack
