"""Turns JSON values into dataclasses, in the harness's process. Workers do without it."""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import cattrs

from ampbench.protocols.workload import ShapeValue

Decoded = TypeVar("Decoded")
FLAT = {"flat": True}  # marks a field whose own fields are stored among those of its owner
_converter = cattrs.Converter(detailed_validation=False)
_converter.register_structure_hook(ShapeValue, lambda value, _: value)


def _number(value: object, _: type) -> object:
    """As it was written: cattrs would turn 0 into 0.0, and round 0.5 to 0."""
    if not isinstance(value, (int, float)):
        raise TypeError(f"{value!r} is not a number")
    return value


_converter.register_structure_hook(int, _number)
_converter.register_structure_hook(float, _number)


def decode(value: Any, kind: type[Decoded]) -> Decoded:
    """Keys that the dataclass lacks are passed over."""
    if is_dataclass(kind):
        value = {**value, **{field.name: value for field in fields(kind) if field.metadata == FLAT}}
    return _converter.structure(value, kind)
