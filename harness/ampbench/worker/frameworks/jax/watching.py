"""Runs a jaxpr one equation at a time, each in fp32 too, and shows both results to a FaultTracker."""

import re
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from ampbench.messages.faults import BACKWARD, FORWARD, Place
from ampbench.protocols.recipe import WHOLE_MODEL
from ampbench.worker.diagnosis.frames import innermost
from ampbench.worker.diagnosis.tracker import FaultTracker, summarised
from ampbench.worker.frameworks.jax.operators import layer_of
from ampbench.worker.frameworks.jax.stepper import is_float

# They only wrap a jaxpr. Loops and conditions are watched as single operators.
CALLS = re.compile("p?jit|closed_call|core_call|remat2?|checkpoint|custom_[jv][vj]p_call")
NAMES = {"convert_element_type": "cast", "integer_pow": "pow"}
Held = tuple[Any, int]  # a value, and the key that the tracker knows it by
_on_host = partial(np.asarray, dtype=np.float32)


class Interpreter:
    def __init__(self, tracker: FaultTracker) -> None:
        self._tracker, self._keys = tracker, count()

    def run(self, function: Any, training: bool, *arguments: Any) -> None:
        """In training, the function's first result is the loss."""
        closed = jax.make_jaxpr(function)(*arguments)
        needed = _behind_the_loss(closed.jaxpr) if training else None
        self._call(closed, self._fresh(jax.tree.leaves(arguments)), Place(WHOLE_MODEL), FORWARD, needed)

    def _fresh(self, values: Any) -> list[Held]:
        return [(value, next(self._keys)) for value in values]

    def _call(
        self, program: Any, arguments: list[Held], outer: Place, phase: str, needed: set[Any] | None = None
    ) -> list[Held]:
        jaxpr = getattr(program, "jaxpr", program)
        known = dict(zip(jaxpr.constvars, self._fresh(getattr(program, "consts", ())), strict=True))
        known |= dict(zip(jaxpr.invars, arguments, strict=True))

        def read(variable: Any) -> Held:
            return (variable.val, -1) if isinstance(variable, Literal) else known[variable]

        for equation in jaxpr.eqns:
            is_for_gradients = needed is not None and needed.isdisjoint(equation.outvars)
            inputs, inner = list(map(read, equation.invars)), BACKWARD if is_for_gradients else phase
            called = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
            if called and CALLS.fullmatch(equation.primitive.name):
                outputs = self._call(called, inputs, _place(equation, outer), inner)
            else:
                outputs = self._apply(equation, inputs, outer, inner)
            known |= dict(zip(equation.outvars, outputs, strict=True))
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, inputs: list[Held], outer: Place, phase: str) -> list[Held]:
        values = [value for value, _ in inputs]
        outputs = self._fresh(_bound(equation, values, equation.params))
        own = [value for value, _ in outputs]
        exact = _in_fp32(equation, values) if any(map(_is_narrow, [*values, *own])) else own
        results = [
            summarised(key, _on_host(value), None if wide is None else _on_host(wide))
            for (value, key), wide in zip(outputs, exact, strict=True)
            if is_float(value) and value.size
        ]
        self._tracker.see(phase, partial(_place, equation, outer), [key for _, key in inputs], results)
        return outputs


def _behind_the_loss(jaxpr: Any) -> set[Any]:
    """The variables of the forward pass. JAX works derivatives out beside them, for the backward pass."""
    needed = {jaxpr.outvars[0]}
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            needed |= {operand for operand in equation.invars if not isinstance(operand, Literal)}
    return needed


def _bound(equation: Any, values: list[Any], parameters: dict[str, Any]) -> list[Any]:
    outputs = equation.primitive.bind(*values, **parameters)
    return list(outputs) if equation.primitive.multiple_results else [outputs]


def _in_fp32(equation: Any, values: list[Any]) -> list[Any]:
    parameters = {name: _wide_type(parameter) for name, parameter in equation.params.items()}
    with suppress(TypeError, ValueError, AssertionError):  # a loop's body takes only its own types
        widened = [jnp.float32(value) if _is_narrow(value) else value for value in values]
        return _bound(equation, widened, parameters)
    return [None] * len(equation.outvars)


def _is_narrow(value: Any) -> bool:
    return is_float(value) and value.dtype.itemsize == 2


def _wide_type(parameter: Any) -> Any:
    is_narrow = isinstance(parameter, np.dtype) and parameter in (jnp.float16, jnp.bfloat16)
    return np.dtype(np.float32) if is_narrow else parameter


def _place(equation: Any, outer: Place) -> Place:
    frames = equation.source_info.traceback.frames if equation.source_info.traceback else []
    lines = ((frame.file_name, frame.line_num) for frame in frames)
    # A jitted function's body is traced once, so its own frames may be another caller's.
    file, line = (outer.file, outer.line) if outer.operator else innermost(lines)
    name = equation.primitive.name
    return Place(layer_of(equation) or outer.layer, NAMES.get(name, name), file, line)
