"""Reads matmuls and convolutions from the jaxpr, and checks them against what XLA compiled."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from ampbench.protocols.auditable import Geometry, Operator, Trace
from ampbench.protocols.recipe import WHOLE_MODEL

SCOPE = "layer="
HLO_TYPES = {"float16": "f16", "bfloat16": "bf16"}
HLO_VALUE = re.compile(r"%([\w.-]+) = (\w+)\[")
HLO_HEAVY = re.compile(
    r"(?: dot| convolution| custom-call(?=.*(?:gemm|matmul|conv)))\((?:\w+\[\S* )?%([\w.-]+)"
)


def in_named_scope(name: str, call: Callable[[], Any]) -> Any:
    with jax.named_scope(SCOPE + name.replace("/", ".")):
        return call()


def layer_of(equation: Any) -> str | None:
    scopes = [scope.name for scope in equation.source_info.name_stack.stack if scope.name.startswith(SCOPE)]
    return scopes[-1].removeprefix(SCOPE) if scopes else None


def is_backward(equation: Any) -> bool:
    return "transpose(" in str(equation.source_info.name_stack)


def trace_function(function: Any, arguments: tuple[Any, ...]) -> Trace:
    traced = jax.jit(function).trace(*arguments)
    notes: set[str] = set()
    operators = list(_walk(traced.jaxpr.jaxpr, WHOLE_MODEL, 1, notes))
    upcast = None
    for dtype in HLO_TYPES.keys() & {operator.dtype for operator in operators}:
        traced_narrow = sum(operator.dtype == dtype for operator in operators) / len(operators)
        upcast = _upcast_share(traced.lower().compile().as_text(), HLO_TYPES[dtype], traced_narrow) or upcast
    return Trace(operators, tuple(sorted(notes)), upcast_share=upcast)


def _walk(
    jaxpr: Any, outer_layer: str, repeats: int, notes: set[str], in_backward: bool = False
) -> Iterator[Operator]:
    for equation in jaxpr.eqns:
        layer, backward = layer_of(equation) or outer_layer, in_backward or is_backward(equation)
        if macs := _macs(equation):
            dtypes = (operand.aval.dtype for operand in equation.invars[:2])
            widest = max(dtypes, key=lambda dtype: dtype.itemsize)
            yield Operator(layer, macs * repeats, widest.name, _geometry(equation, macs), backward)
        for inner in jaxprs_in_params(equation.params):
            found = list(_walk(inner, layer, repeats * equation.params.get("length", 1), notes, backward))
            if found and equation.primitive.name in ("while", "cond"):
                notes.add("A loop of unknown length, and each branch of a condition, is counted once.")
            yield from found


def _macs(equation: Any) -> int:
    name = equation.primitive.name
    if name not in ("dot_general", "conv_general_dilated"):
        return 0
    left, right = (operand.aval.shape for operand in equation.invars)
    outputs, numbers = math.prod(equation.outvars[0].aval.shape), equation.params["dimension_numbers"]
    if name == "dot_general":
        return int(outputs * math.prod(left[axis] for axis in numbers[0][0]))
    # A transposed convolution spreads its input out with zeros, which are not work.
    spread = math.prod(equation.params["lhs_dilation"])
    return int(outputs * math.prod(right) // right[numbers.rhs_spec[0]] // spread)


def _geometry(equation: Any, macs: int) -> Geometry | None:
    weight, numbers = equation.invars[1].aval.shape, equation.params["dimension_numbers"]
    if equation.primitive.name == "dot_general":
        inputs = math.prod(weight[axis] for axis in numbers[0][1])
        return None if numbers[1][0] else Geometry.of(macs, inputs, math.prod(weight) // inputs)
    if equation.params["feature_group_count"] * math.prod(equation.params["lhs_dilation"]) > 1:
        return None
    outputs, inputs, *window = (weight[axis] for axis in numbers.rhs_spec)
    return Geometry.of(macs, inputs, outputs, tuple(window))


def _upcast_share(program: str, narrow_type: str, traced_narrow: float) -> float | None:
    types = dict(HLO_VALUE.findall(program))
    compiled = [types.get(operand) for operand in HLO_HEAVY.findall(program)]
    narrow = compiled.count(narrow_type)
    # Fusion merges and splits operators, so only a clear fall is reported.
    if not compiled or narrow / len(compiled) >= traced_narrow / 2:
        return None
    return (len(compiled) - narrow) / len(compiled)
