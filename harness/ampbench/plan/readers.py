"""Reads each option's value, whether it comes from a flag, a suite file or Python."""

import math
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.plan import spelling
from ampbench.plan.interpreters import read_python_option
from ampbench.plan.targets import target_name
from ampbench.protocols.paths import PATHS
from ampbench.protocols.ranks import COMM_PRECISIONS
from ampbench.protocols.workload import MODES, ShapeValue
from ampbench.text import without_home

SCHEDULES = ("auto", "turns", "alone")
MAX_BATCH_SIZE = 2**20
MAX_ROUNDS = 1000
MAX_WORKERS = 256
MAX_RANKS, MAX_NODES = 64, 256
MAX_MINUTES = 365 * 24 * 60
MAX_SECONDS = 86_400

OWN_SBATCH_OPTIONS = {
    **{name: f"Use --{name}." for name in ("partition", "time", "nodes", "gpus")},
    "gpus-per-node": "Use --gpus.",
    **dict.fromkeys(
        ("job-name", "output", "error", "array", "ntasks", "ntasks-per-node", "signal", "requeue", "wait"),
        "ampbench needs it to follow its jobs.",
    ),
}

Item = TypeVar("Item")
Shapes = dict[str, ShapeValue | list[ShapeValue]]


def _each(flag: str, value: object, read: Callable[[str], Item]) -> tuple[Item, ...]:
    if not (items := spelling.split(value)):
        raise UsageError(f"{flag} is empty.")
    return tuple(dict.fromkeys(map(read, items)))


def target_names(value: Any) -> tuple[str, ...]:
    names: list[str] = []
    for typed in map(os.fspath, value):
        # A file's or a model's name may hold a comma.
        names += [typed] if ".py" in typed or ":" in typed else _each("The target", typed, str)
    return tuple(dict.fromkeys(map(target_name, names)))


def frameworks(value: object) -> tuple[str, ...]:
    choices = [*plugins.frameworks, "all"]
    return _each("--framework", value, lambda typed: spelling.choose("framework", typed, choices))


def pythons(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        paths = {name: each if isinstance(each, (list, tuple)) else [each] for name, each in value.items()}
        value = [f"{name}={path}" for name, each in paths.items() for path in each]
    return tuple(dict.fromkeys(map(read_python_option, [value] if isinstance(value, str) else value)))


def precisions(value: object) -> tuple[str, ...]:
    # Checked in the plan, since a workload may bring its own.
    return _each("--precision", value, str)


def modes(value: object) -> tuple[str, ...]:
    return _each("--mode", value, lambda typed: spelling.choose("mode", typed, MODES))


def batch_sizes(value: object) -> tuple[int, ...]:
    return _each("--batch-size", value, partial(spelling.whole_number, "--batch-size", most=MAX_BATCH_SIZE))


def shapes(value: object) -> Shapes:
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


def tolerance(value: object) -> float:
    text = str(value).strip()
    number = spelling.scalar(text.removesuffix("%"))
    if isinstance(number, str) or not 0 < (fraction := number / 100 if text.endswith("%") else number) < 1:
        raise UsageError(
            f"--tolerance must be a relative error between 0 and 1, such as 1e-2 or 1%, not {text!r}."
        )
    return float(fraction)


def objective(value: object) -> str:
    return spelling.choose("objective", str(value), ("speed", "coverage"))


def autocast_rules(value: object) -> str:
    return spelling.choose("--as", device(value), ("cpu", "cuda"))


def evaluations(value: object) -> int:
    return spelling.whole_number("--evaluations", value, MAX_ROUNDS, least=2)


def device(value: object) -> str:
    """After `cuda:0`, a bare 1 is `cuda:1`."""
    names: list[str] = []
    for typed in spelling.split(value) or [""]:
        name = re.sub(r"^gpu\b", "cuda", typed.lower())
        names.append(f"{names[-1].partition(':')[0]}:{name}" if names and name.isdecimal() else name)
    return ",".join(names)


def rounds(value: object) -> int:
    return spelling.whole_number("--rounds", value, MAX_ROUNDS)


def schedule(value: object) -> str:
    return spelling.choose("schedule", str(value), SCHEDULES)


def seconds(value: object) -> float:
    return spelling.duration("--seconds", value, MAX_SECONDS)


def timeout(value: object) -> float:
    return spelling.duration("--timeout", value, MAX_SECONDS)


def seeds(value: object) -> int:
    return spelling.whole_number("--seeds", value, MAX_ROUNDS)


def epochs(value: object) -> int:
    return spelling.whole_number("--epochs", value, MAX_ROUNDS)


def file_path(value: Any) -> str:
    return without_home(os.fspath(value))


def tuned_path(name: str, value: object) -> tuple[str, ...]:
    flag = name.replace("_", "-")
    return _each(f"--{flag}", value, lambda typed: spelling.choose(flag, typed, PATHS[name]))


def warmup(value: object) -> float:
    return spelling.duration("--warmup", value, MAX_SECONDS)


def budget(value: object) -> float:
    return spelling.duration("--budget", value, MAX_SECONDS)


def within(value: object) -> float:
    return spelling.percentage("--within", value)


def workers(value: object) -> int:
    return spelling.whole_number("--workers", value, MAX_WORKERS, least=0)


def prefetch(value: object) -> int:
    return spelling.whole_number("--prefetch", value, MAX_WORKERS)


def memory_cap(value: object) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?)(b?))?", str(value).strip().lower())
    if match:
        base = 1000 if match[4] and not match[3] else 1024
        if (size := round(float(match[1]) * base ** " kmgt".index(match[2] or " "))) >= 2**24:
            return int(size)
    raise UsageError(f"--memory-cap must be a size of 16 MiB or more, such as 4GiB, not {str(value)!r}.")


def commands(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value))


def target(value: object) -> float:
    text = str(value).strip()
    number = spelling.scalar(text.removesuffix("%"))
    if not isinstance(number, str):
        fraction = number / 100 if text.endswith("%") or number > 1 else float(number)
        if 0 < fraction <= 1:
            return fraction
    raise UsageError(f"--target must be an accuracy such as 0.95 or 95%, not {text!r}.")


def learning_rate(value: object) -> float:
    number = spelling.scalar(str(value))
    if isinstance(number, str) or number <= 0:
        raise UsageError(f"--learning-rate must be a number above 0, not {str(value)!r}.")
    return float(number)


def ranks(value: object) -> tuple[int, ...]:
    return _each("--ranks", value, partial(spelling.whole_number, "--ranks", most=MAX_RANKS))


def comm_precisions(value: object) -> tuple[str, ...]:
    return _each(
        "--comm-precision", value, lambda typed: spelling.choose("--comm-precision", typed, COMM_PRECISIONS)
    )


def launcher(value: object) -> str:
    return spelling.choose("launcher", str(value), ("local", "slurm"))


def nodes(value: object) -> int:
    return spelling.whole_number("--nodes", value, MAX_NODES)


def partition(value: object) -> str:
    names = spelling.split(value)
    if not names or not all(re.fullmatch(r"\w[\w.+-]*", name) for name in names):
        raise UsageError(f"--partition takes a partition's name, not {str(value)!r}.")
    return ",".join(names)


def gpus(value: object) -> str:
    """A count, or a type and a count."""
    kind, colon, count = str(value).strip().rpartition(":")
    if colon and not re.fullmatch(r"\w[\w.-]*", kind):
        raise UsageError(f"--gpus takes N or TYPE:N, such as a100:4, not {str(value)!r}.")
    return f"{kind}{colon}{spelling.whole_number('--gpus', count, MAX_RANKS, least=0)}"


def minutes(value: object) -> int:
    """Slurm reads 1:30 as 90 seconds and people as 90 minutes, so that is refused."""
    text = str(value).strip().lower()
    total = 0.0
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(m|min|h|d|)", text):
        total = float(match[1]) * {"h": 60, "d": 1440}.get(match[2], 1)
    elif match := re.fullmatch(r"(?:(\d{1,3})-)?(\d{1,4}):(\d\d):(\d\d)", text):
        total = sum(
            int(part or 0) * unit for part, unit in zip(match.groups(), (1440, 60, 1, 1 / 60), strict=True)
        )
    if not 0 < total <= MAX_MINUTES:
        raise UsageError(f"--time takes minutes, a form such as 2h, or [DAYS-]HH:MM:SS, not {str(value)!r}.")
    return math.ceil(total)


def sbatch(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        value = [key if item is True else f"{key}={item}" for key, item in value.items()]
    options = []
    for typed in map(str, value if isinstance(value, (list, tuple)) else [value]):
        if not (match := re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(?:\s*=\s*(\S.*))?", typed.strip())):
            raise UsageError(f"--sbatch takes OPTION or OPTION=VALUE, such as account=lab, not {typed!r}.")
        name = match[1].replace("_", "-")
        if name in OWN_SBATCH_OPTIONS:
            raise UsageError(f"--sbatch cannot set {name}. {OWN_SBATCH_OPTIONS[name]}")
        options.append(f"{name}={match[2]}" if match[2] else name)
    return tuple(options)
