"""Runs a jaxpr one equation at a time, each in fp32 too, and shows both results to a FaultTracker."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from ampbench.messages.faults import BACKWARD, FORWARD, Place
from ampbench.worker.diagnosis.frames import innermost
from ampbench.worker.diagnosis.tracker import FaultTracker, Result, summarised
from ampbench.worker.frameworks.jax.operators import layer_of
from ampbench.worker.frameworks.jax.stepper import is_float

# They only wrap a jaxpr. Loops and conditions are watched as single operators.
CALLS = re.compile("p?jit|closed_call|core_call|remat2?|checkpoint|custom_[jv][vj]p_call")
NAMES = {"convert_element_type": "cast", "integer_pow": "pow"}
Held = tuple[Any, int]  # a value, and the key that the tracker knows it by


class Interpreter:
    def __init__(self, tracker: FaultTracker) -> None:
        self._tracker, self._keys = tracker, iter(range(2**62))

    def run(self, function: Any, training: bool, *arguments: Any) -> None:
        """In training, the function's first result is the loss."""
        closed = jax.make_jaxpr(function)(*arguments)
        self._call(
            closed,
            self._fresh(jax.tree.leaves(arguments)),
            Place("(model)"),
            FORWARD,
            _behind_the_loss(closed.jaxpr) if training else None,
        )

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
        exact: list[Any] = [None] * len(outputs)
        if any(map(_is_narrow, [*values, *(value for value, _ in outputs)])):
            parameters = {name: _wide_type(each) for name, each in equation.params.items()}
            with suppress(TypeError, ValueError, AssertionError):  # a loop's body takes only its own types
                exact = _bound(
                    equation, [jnp.float32(each) if _is_narrow(each) else each for each in values], parameters
                )
        else:
            exact = [value for value, _ in outputs]
        results: list[Result] = [
            summarised(
                key, np.asarray(value, np.float32), None if wide is None else np.asarray(wide, np.float32)
            )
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
            needed |= {each for each in equation.invars if not isinstance(each, Literal)}
    return needed


def _bound(equation: Any, values: list[Any], parameters: dict[str, Any]) -> list[Any]:
    outputs = equation.primitive.bind(*values, **parameters)
    return list(outputs) if equation.primitive.multiple_results else [outputs]


def _is_narrow(value: Any) -> bool:
    return is_float(value) and value.dtype.itemsize == 2


def _wide_type(parameter: Any) -> Any:
    is_narrow = isinstance(parameter, np.dtype) and parameter in (jnp.float16, jnp.bfloat16)
    return np.dtype(np.float32) if is_narrow else parameter


def _place(equation: Any, outer: Place) -> Place:
    frames = equation.source_info.traceback.frames if equation.source_info.traceback else []
    # A jitted function's body is traced once, so its own frames may be another caller's.
    file, line = (
        (outer.file, outer.line)
        if outer.operator
        else innermost((each.file_name, each.line_num) for each in frames)
    )
    name = equation.primitive.name
    return Place(layer_of(equation) or outer.layer, NAMES.get(name, name), file, line)
