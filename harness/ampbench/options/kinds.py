"""The types of options. Each reads a value, whether it comes from a flag, a suite file or Python."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from ampbench.errors import UsageError
from ampbench.options import spelling
from ampbench.text import without_home

MAX_SECONDS = 86_400
Value = TypeVar("Value")


def _with_commas(value: object) -> list[str]:
    return [",".join(spelling.split(repr(value).removesuffix(".0") if isinstance(value, float) else value))]


@dataclass(frozen=True)
class Kind(Generic[Value]):
    read: Callable[[str, Any], Value]  # given the flag, for its messages, and what was typed
    metavar: str
    annotation: str = "str"  # of the Python argument
    limits: str = ""
    repeats: bool = False  # the flag may be given several times
    is_path: bool = False  # in a suite, it is then relative to the suite's file
    words: Callable[[Value], Sequence[str]] = _with_commas  # in a command, each follows the flag


def whole_number(most: int, least: int = 1) -> Kind[int]:
    return Kind(partial(spelling.whole_number, most=most, least=least), "N", "int", f"At most {most:,}.")


def choice(choices: Iterable[str]) -> Kind[str]:
    return Kind(lambda flag, typed: spelling.choose(flag[2:], str(typed), choices), "|".join(choices))


def several(kind: Kind[Value]) -> Kind[tuple[Value, ...]]:
    """Reads a list, which may be written with commas, as repeated flags or as a Python sequence."""

    def read(flag: str, typed: object) -> tuple[Value, ...]:
        if not (items := spelling.split(typed)):
            raise UsageError(f"{flag} is empty.")
        return tuple(dict.fromkeys(kind.read(flag, item) for item in items))

    metavar = kind.metavar.replace("|", ",") if "|" in kind.metavar else f"{kind.metavar},..."
    annotation = "Names" if kind.annotation == "str" else f"{kind.annotation} | Names | Sequence[int]"
    return Kind(read, metavar, annotation, kind.limits, repeats=True)


def path(metavar: str) -> Kind[str]:
    return Kind(_path, metavar, "PathLike", is_path=True, words=lambda value: [value])


def _path(flag: str, typed: object) -> str:
    if not isinstance(typed, (str, os.PathLike)):
        raise UsageError(f"{flag} takes a path, not {typed!r}.")
    return without_home(os.fspath(typed))


def _switch(flag: str, typed: object) -> bool:
    meanings = {"on": True, "1": True, "off": False, "0": False, "": False}
    if (word := spelling.canonical(str(typed))) not in meanings:
        raise UsageError(f"{flag} must be true or false, not {typed!r}.")
    return meanings[word]


def _bytes(flag: str, typed: object) -> int:
    if match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?)(b?))?", str(typed).strip().lower()):
        base = 1000 if match[4] and not match[3] else 1024
        if (size := round(float(match[1]) * base ** " kmgt".index(match[2] or " "))) >= 2**24:
            return int(size)
    raise UsageError(f"{flag} must be a size of 16 MiB or more, such as 4GiB, not {str(typed)!r}.")


SIZE = Kind(_bytes, "SIZE", "int | str")
SWITCH = Kind(_switch, "", "bool")
NAME = Kind(lambda _, typed: str(typed), "NAME")
SECONDS = Kind(partial(spelling.duration, most=MAX_SECONDS), "S", "float")
PERCENT = Kind(spelling.percentage, "PERCENT", "float | str")
