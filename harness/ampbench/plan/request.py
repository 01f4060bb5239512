"""What the user asked for, validated on construction. None means "not said"."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import attrs
from attrs.converters import optional

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.plan import spelling
from ampbench.plan.interpreters import read_python_option
from ampbench.plan.targets import target_name
from ampbench.protocols.paths import PATHS
from ampbench.protocols.workload import MODES, ShapeValue
from ampbench.text import anonymous, without_home

SCHEDULES = ("auto", "turns", "alone")
MAX_BATCH_SIZE = 2**20
MAX_ROUNDS = 1000
MAX_WORKERS = 256
MAX_SECONDS = 86_400

Item = TypeVar("Item")
Shapes = dict[str, ShapeValue | list[ShapeValue]]


def _each(flag: str, value: object, read: Callable[[str], Item]) -> tuple[Item, ...]:
    if not (items := spelling.split(value)):
        raise UsageError(f"{flag} is empty.")
    return tuple(dict.fromkeys(map(read, items)))


def _targets(value: Any) -> tuple[str, ...]:
    names: list[str] = []
    for typed in map(os.fspath, value):
        # A file's or a model's name may hold a comma.
        names += [typed] if ".py" in typed or ":" in typed else _each("The target", typed, str)
    return tuple(dict.fromkeys(map(target_name, names)))


def _frameworks(value: object) -> tuple[str, ...]:
    choices = [*plugins.frameworks, "all"]
    return _each("--framework", value, lambda typed: spelling.choose("framework", typed, choices))


def _pythons(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        paths = {name: each if isinstance(each, (list, tuple)) else [each] for name, each in value.items()}
        value = [f"{name}={path}" for name, each in paths.items() for path in each]
    return tuple(dict.fromkeys(map(read_python_option, [value] if isinstance(value, str) else value)))


def _precisions(value: object) -> tuple[str, ...]:
    # Checked in the plan, since a workload may bring its own.
    return _each("--precision", value, str)


def _modes(value: object) -> tuple[str, ...]:
    return _each("--mode", value, lambda typed: spelling.choose("mode", typed, MODES))


def _batch_sizes(value: object) -> tuple[int, ...]:
    return _each("--batch-size", value, partial(spelling.whole_number, "--batch-size", most=MAX_BATCH_SIZE))


def _shape(value: object) -> Shapes:
    """A key with several values makes a comparison of each."""
    if isinstance(value, Mapping):
        value = [f"{key}={', '.join(spelling.split(item))}" for key, item in value.items()]
    for typed in value if isinstance(value, (list, tuple)) else [value]:
        if match := re.search(r"=\s*(\d{1,2},\d{3})(?!\d)", str(typed)):
            one, two = match[1].replace(",", ""), match[1].replace(",", ", ")
            raise UsageError(
                f'--shape: {match[1]} may be one number or two. Write {one}, or "{two}" with a space.'
            )
    shape: dict[str, list[ShapeValue]] = {}
    values: list[ShapeValue] | None = None
    for item in spelling.split(value) or [""]:
        if match := re.fullmatch(r"([A-Za-z_][\w-]*)\s*=\s*(.+)", item):
            values, item = shape.setdefault(match[1].replace("-", "_"), []), match[2]
        elif values is None or "=" in item:
            raise UsageError(f"--shape takes KEY=VALUE, such as image_size=128, not {item!r}.")
        values += [each for each in [spelling.scalar(item)] if each not in values]
    return {key: values if len(values) > 1 else values[0] for key, values in shape.items()}


def _tolerance(value: object) -> float:
    text = str(value).strip()
    number = spelling.scalar(text.removesuffix("%"))
    if isinstance(number, str) or not 0 < (fraction := number / 100 if text.endswith("%") else number) < 1:
        raise UsageError(
            f"--tolerance must be a relative error between 0 and 1, such as 1e-2 or 1%, not {text!r}."
        )
    return float(fraction)


def _objective(value: object) -> str:
    return spelling.choose("objective", str(value), ("speed", "coverage"))


def _evaluations(value: object) -> int:
    return spelling.whole_number("--evaluations", value, MAX_ROUNDS, least=2)


def _device(value: object) -> str:
    return re.sub(r"^gpu\b", "cuda", str(value).strip().lower())


def _rounds(value: object) -> int:
    return spelling.whole_number("--rounds", value, MAX_ROUNDS)


def _schedule(value: object) -> str:
    return spelling.choose("schedule", str(value), SCHEDULES)


def _seconds(value: object) -> float:
    return spelling.duration("--seconds", value, MAX_SECONDS)


def _timeout(value: object) -> float:
    return spelling.duration("--timeout", value, MAX_SECONDS)


def _seeds(value: object) -> int:
    return spelling.whole_number("--seeds", value, MAX_ROUNDS)


def _epochs(value: object) -> int:
    return spelling.whole_number("--epochs", value, MAX_ROUNDS)


def _data(value: Any) -> str:
    return without_home(os.fspath(value))


def _path(name: str, value: object) -> tuple[str, ...]:
    flag = name.replace("_", "-")
    return _each(f"--{flag}", value, lambda typed: spelling.choose(flag, typed, PATHS[name]))


def _path_field(name: str) -> Any:
    return attrs.field(default=None, converter=optional(partial(_path, name)))


def _warmup(value: object) -> float:
    return spelling.duration("--warmup", value, MAX_SECONDS)


def _budget(value: object) -> float:
    return spelling.duration("--budget", value, MAX_SECONDS)


def _within(value: object) -> float:
    return spelling.percentage("--within", value)


def _workers(value: object) -> int:
    return spelling.whole_number("--workers", value, MAX_WORKERS, least=0)


def _prefetch(value: object) -> int:
    return spelling.whole_number("--prefetch", value, MAX_WORKERS)


def _memory_cap(value: object) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?)(b?))?", str(value).strip().lower())
    if match:
        base = 1000 if match[4] and not match[3] else 1024
        if (size := round(float(match[1]) * base ** " kmgt".index(match[2] or " "))) >= 2**24:
            return int(size)
    raise UsageError(f"--memory-cap must be a size of 16 MiB or more, such as 4GiB, not {str(value)!r}.")


def _commands(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value))


def _target(value: object) -> float:
    text = str(value).strip()
    number = spelling.scalar(text.removesuffix("%"))
    if not isinstance(number, str):
        fraction = number / 100 if text.endswith("%") or number > 1 else float(number)
        if 0 < fraction <= 1:
            return fraction
    raise UsageError(f"--target must be an accuracy such as 0.95 or 95%, not {text!r}.")


def _learning_rate(value: object) -> float:
    number = spelling.scalar(str(value))
    if isinstance(number, str) or number <= 0:
        raise UsageError(f"--learning-rate must be a number above 0, not {str(value)!r}.")
    return float(number)


@attrs.frozen
class Request:
    """Apart from `targets` and `commands`, each field is the flag of the same name."""

    targets: tuple[str, ...] = attrs.field(default=(), converter=_targets)
    framework: tuple[str, ...] | None = attrs.field(default=None, converter=optional(_frameworks))
    precision: tuple[str, ...] | None = attrs.field(default=None, converter=optional(_precisions))
    mode: tuple[str, ...] | None = attrs.field(default=None, converter=optional(_modes))
    batch_size: tuple[int, ...] | None = attrs.field(default=None, converter=optional(_batch_sizes))
    shape: Shapes | None = attrs.field(default=None, converter=optional(_shape))
    device: str | None = attrs.field(default=None, converter=optional(_device))
    rounds: int | None = attrs.field(default=None, converter=optional(_rounds))
    control: bool = False
    python: tuple[str, ...] | None = attrs.field(default=None, converter=optional(_pythons))
    schedule: str | None = attrs.field(default=None, converter=optional(_schedule))
    seconds: float | None = attrs.field(default=None, converter=optional(_seconds))
    timeout: float | None = attrs.field(default=None, converter=optional(_timeout))
    no_audit: bool = False
    no_fork: bool = False
    layout: tuple[str, ...] | None = _path_field("layout")
    compile: tuple[str, ...] | None = _path_field("compile")
    fused_optimizer: tuple[str, ...] | None = _path_field("fused_optimizer")
    fused_attention: tuple[str, ...] | None = _path_field("fused_attention")
    pinned: tuple[str, ...] | None = _path_field("pinned")
    tuned: bool = False
    warmup: float | None = attrs.field(default=None, converter=optional(_warmup))
    within: float | None = attrs.field(default=None, converter=optional(_within))
    budget: float | None = attrs.field(default=None, converter=optional(_budget))
    suite: str | None = attrs.field(default=None, converter=optional(_data))
    data: str | None = attrs.field(default=None, converter=optional(_data))
    workers: int | None = attrs.field(default=None, converter=optional(_workers))
    prefetch: int | None = attrs.field(default=None, converter=optional(_prefetch))
    memory_cap: int | None = attrs.field(default=None, converter=optional(_memory_cap))
    commands: tuple[str, ...] = attrs.field(default=(), converter=_commands)
    recipe: str | None = attrs.field(default=None, converter=optional(_data))
    tolerance: float | None = attrs.field(default=None, converter=optional(_tolerance))
    objective: str | None = attrs.field(default=None, converter=optional(_objective))
    evaluations: int | None = attrs.field(default=None, converter=optional(_evaluations))
    seeds: int | None = attrs.field(default=None, converter=optional(_seeds))
    epochs: int | None = attrs.field(default=None, converter=optional(_epochs))
    target: float | None = attrs.field(default=None, converter=optional(_target))
    learning_rate: float | None = attrs.field(default=None, converter=optional(_learning_rate))

    def with_defaults(self, **defaults: Any) -> "Request":
        return Request(**defaults | self.given())

    def changed(self, **changes: Any) -> "Request":
        return attrs.evolve(self, **changes)

    def shareable(self) -> "Request":
        """As a run folder stores it."""
        return self.changed(commands=map(anonymous, self.commands))

    def shapes(self) -> dict[str, list[ShapeValue]]:
        return {
            key: value if isinstance(value, list) else [value] for key, value in (self.shape or {}).items()
        }

    def paths(self) -> dict[str, tuple[str, ...]]:
        return {name: values for name in PATHS if (values := getattr(self, name))}

    def frameworks(self) -> tuple[str, ...]:
        """Those asked for by --framework or, without it, by --python."""
        named = tuple(dict.fromkeys(option.partition("=")[0] for option in self.python or ()))
        asked = tuple(plugins.frameworks) if "all" in (self.framework or ()) else self.framework or named
        if unused := [name for name in named if name not in asked]:
            raise UsageError(f"--python names {unused[0]}, which --framework leaves out.")
        return asked

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in attrs.asdict(self).items() if value or type(value) is int}

    def command(self, verb: str = "run") -> str:
        """The shell command that makes this request."""
        words = ["ampbench", verb]
        for name, value in self.given().items():
            flag = "--" + name.replace("_", "-")
            if name == "targets":
                words += [f"./{target}" if target.startswith("-") else target for target in value]
            elif name == "commands":
                words += value
            elif name == "python":
                words += [word for option in value for word in (flag, option)]
            elif isinstance(value, str):
                words += [flag, value]
            elif value is True:
                words.append(flag)
            elif isinstance(value, dict):
                words += [
                    flag,
                    ",".join(f"{key}={', '.join(spelling.split(item))}" for key, item in value.items()),
                ]
            else:
                words += [flag, ",".join(spelling.split(f"{value:g}" if isinstance(value, float) else value))]
        return shlex.join(words)
