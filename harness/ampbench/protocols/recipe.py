"""A recipe: the layers, lines and buffers that AMP must leave in fp32."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ampbench.errors import UsageError
from ampbench.protocols.kept_lines import KeptLine, exists
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.text import listed

WHOLE_MODEL = "(model)"
LOSS = "(loss)"  # in the place of a layer's name
RECIPE_ALONE = "recipe"  # the precision of a cell that has one. In -p, it asks for no plain AMP beside it
PRECISIONS = ("fp16", "bf16", *SCALED_FORMATS)
LEAST_HEADROOM = 2.0  # how many times the largest value held in 16 bits should fit in the format
VERSION, WITH_EDITS = 1, 2  # a release that knows only layers must refuse a recipe that has more
SWITCHES = ("master-weights", "fresh-casts")  # the kinds of Change that have no place, and suit a recipe
MAX_BYTES = 2**20
Source = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Edits:
    """The parts of a recipe that are no layers. They hold for the whole program."""

    lines: tuple[KeptLine, ...] = ()
    buffers: tuple[str, ...] = ()  # by the last part of their names
    switches: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.lines or self.buffers or self.switches)

    def __add__(self, other: "Edits") -> "Edits":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Edits(*(tuple(dict.fromkeys((*own, *added))) for own, added in pairs))


class Recipe(NamedTuple):
    precision: str
    keep_fp32: list[str]
    edits: Edits = Edits()

    @property
    def keeps_the_loss(self) -> bool:
        return has_the_loss(self.keep_fp32)

    def as_json(self) -> dict[str, Any]:
        edits = vars(self.edits) | {"lines": [line._asdict() for line in self.edits.lines]}
        return {
            "recipe_version": WITH_EDITS if self.edits else VERSION,
            "precision": self.precision,
            "keep_fp32": list(dict.fromkeys(self.keep_fp32)),
            **{name: list(values) for name, values in edits.items() if values},
        }


def has_the_loss(layers: Iterable[str]) -> bool:
    return any(name.startswith(LOSS) for name in layers)


def read_recipe(source: Source, in_this_python: bool = False) -> Recipe:
    """From a file or its contents. Other keys say how it was found, and change nothing."""
    name, stored = ("The recipe", source) if isinstance(source, Mapping) else (str(source), _load(source))
    kept = stored.get("keep_fp32") if isinstance(stored, Mapping) else None
    if not isinstance(kept, list) or not all(isinstance(layer, str) for layer in kept):
        raise UsageError(f'{name} is not a recipe: it needs "keep_fp32", a list of layers\' names.')
    if stored.get("recipe_version", VERSION) not in (VERSION, WITH_EDITS, str(VERSION), str(WITH_EDITS)):
        raise UsageError(
            f"{name} has version {stored['recipe_version']}, which this ampbench cannot read. Upgrade it."
        )
    typed = str(stored.get("precision")).strip().lower()
    precision = {"float16": "fp16", "bfloat16": "bf16", "float8": "fp8"}.get(typed, typed)
    if precision not in PRECISIONS:
        known = listed(PRECISIONS, "or")
        raise UsageError(f'{name}: "precision" must be {known}, not {stored.get("precision")!r}.')
    edits = _edits(name, stored)
    if lost := next((line for line in edits.lines if not exists(line, in_this_python)), None):
        raise UsageError(
            f"{name} keeps line {lost.line} of {lost.file} in fp32, and that line has changed or is gone. If "
            "you have mended it, leave the recipe out. Otherwise run ampbench check for a new one."
        )
    return Recipe(precision, list(dict.fromkeys(layer.strip() for layer in kept)), edits)


def _edits(name: str, stored: Mapping[str, Any]) -> Edits:
    try:
        lines = tuple(
            KeptLine(str(one["file"]), int(one["line"]), str(one["digest"]), int(one.get("twins_above", 0)))
            for one in stored.get("lines", ())
        )
    except (KeyError, OverflowError, TypeError, ValueError):
        raise UsageError(f'{name}: each of its "lines" needs a "file", a "line" and a "digest".') from None
    buffers, switches = stored.get("buffers", []), stored.get("switches", [])
    if not isinstance(buffers, list) or not all(isinstance(buffer, str) for buffer in buffers):
        raise UsageError(f'{name}: "buffers" must be a list of names.')
    if not isinstance(switches, list) or not all(switch in SWITCHES for switch in switches):
        raise UsageError(f'{name}: "switches" must be a list, which may hold {" and ".join(SWITCHES)}.')
    return Edits(lines, tuple(buffer.strip() for buffer in buffers), tuple(switches))


def _load(source: str | os.PathLike[str]) -> Any:
    path = Path(source).expanduser()
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is not a recipe file of at most 1 MiB.")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None
