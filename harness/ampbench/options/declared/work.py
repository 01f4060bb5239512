"""What to run, and in which environment."""

import importlib.util
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.options import kinds, spelling
from ampbench.options.kinds import Kind
from ampbench.options.option import Group, Option
from ampbench.protocols.workload import MODES, ShapeValue
from ampbench.text import without_home

MAX_BATCH_SIZE = 2**20
OWN_TARGETS = ", or your own file.py:function or package.module:function"
DOTTED = r"[^\W\d]\w*(\.[^\W\d]\w*)*"
BOOLS = {"true": True, "false": False}
Shapes = dict[str, ShapeValue | list[ShapeValue]]
PAGE = "../tasks/protection.md"


def _targets(flag: str, value: Any) -> tuple[str, ...]:
    names: list[str] = []
    for typed in map(os.fspath, value):
        # A file's or a model's name may hold a comma.
        is_one = re.search(r"\.py|\.onnx|:", typed, re.IGNORECASE)
        names += [typed] if is_one else kinds.several(kinds.NAME).read("The target", typed)
    return tuple(dict.fromkeys(map(_target, names)))


def _target(typed: str) -> str:
    if typed.rpartition(":")[0].endswith(".py") or typed.endswith(".py") or typed.lower().endswith(".onnx"):
        return without_home(typed)
    if typed.endswith(".py:"):
        raise UsageError(f"Name the function that builds the Task, as in {typed.removesuffix(':')}:build.")
    family, colon, model = typed.partition(":")
    try:
        family = spelling.choose("workload", family, plugins.workloads, hint=OWN_TARGETS)
    except UsageError:
        if family == "python" or (re.fullmatch(rf"{DOTTED}:{DOTTED}", typed) and _may_be_a_module(family)):
            return typed
        raise
    if not plugins.workloads[family].takes_name:
        if colon:
            raise UsageError(f"{family} takes no name after it; {typed!r} has one.")
        return family
    if not model.strip():
        raise UsageError(f"Name the model, as in {family}:NAME.")
    return f"{family}:{without_home(model.strip())}"


def _may_be_a_module(name: str) -> bool:
    """A single word that is no module is more likely a misspelt workload."""
    is_here = any(Path(folder, name + ending).exists() for folder in (".", "src") for ending in ("", ".py"))
    return "." in name or is_here or importlib.util.find_spec(name) is not None


def _not_flags(targets: tuple[str, ...]) -> list[str]:
    return [f"./{target}" if target.startswith("-") else target for target in targets]


def _framework(flag: str, typed: str) -> str:
    return spelling.choose("framework", typed, [*plugins.frameworks, "all"])


def _shapes(flag: str, value: object) -> Shapes:
    if isinstance(value, Mapping):
        value = _assignments(value)
    for typed in spelling.as_list(value):
        if match := re.search(r"=\s*(\d{1,2},\d{3})(?!\d)", str(typed)):
            one, two = match[1].replace(",", ""), match[1].replace(",", ", ")
            raise UsageError(
                f'{flag}: {match[1]} may be one number or two. Write {one}, or "{two}" with a space.'
            )
    shape: dict[str, list[ShapeValue]] = {}
    values: list[ShapeValue] | None = None
    for item in spelling.split(value) or [""]:
        if match := re.fullmatch(r"([A-Za-z_][\w-]*)\s*=\s*(.+)", item):
            values, item = shape.setdefault(match[1].replace("-", "_"), []), match[2]
        elif values is None or "=" in item:
            raise UsageError(f"{flag} takes KEY=VALUE, such as image_size=128, not {item!r}.")
        if (read := BOOLS.get(item.lower(), spelling.scalar(item))) not in values:
            values.append(read)
    return {key: values if len(values) > 1 else values[0] for key, values in shape.items()}


def _assignments(shapes: Mapping[str, object]) -> list[str]:
    return [f"{key}={', '.join(spelling.split(values))}" for key, values in shapes.items()]


def _shape_words(shapes: Shapes) -> list[str]:
    return [",".join(_assignments(shapes))]


def _interpreters(flag: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        value = [f"{name}={path}" for name, paths in value.items() for path in spelling.as_list(paths)]
    return tuple(dict.fromkeys(map(_interpreter, [value] if isinstance(value, str) else value)))


def _interpreter(typed: str) -> str:
    """Gives FRAMEWORK=PATH, with the framework's own name and the interpreter's full path."""
    framework, equals, location = (part.strip() for part in typed.partition("="))
    if not equals or not location:
        raise UsageError(f"--python takes FRAMEWORK=PATH, such as torch=env/bin/python, not {typed!r}.")
    framework = spelling.choose("framework", framework, plugins.frameworks)
    path = Path(location).expanduser()
    # Path drops a leading "./", and a bare name would be looked for on PATH.
    program = str(path.absolute()) if os.sep in location else location
    if not (found := shutil.which(path / "bin" / "python" if path.is_dir() else program)):
        raise UsageError(f"--python: {location} is not an interpreter or an environment's folder.")
    # Links are kept, since a virtual environment's interpreter is one.
    return f"{framework}={without_home(str(Path(found).absolute()))}"


TARGETS = Option(
    "targets", Kind(_targets, "[TARGET]...", "Targets", repeats=True, words=_not_flags),
    "A workload's name, timm:NAME, hf:NAME, your own file.py:function or package.module:function, or a "
    "model.onnx.",
    default=("resnet50",),
)  # fmt: skip
FRAMEWORK = Option(
    "framework", kinds.several(Kind(_framework, "NAME")),
    "torch, tensorflow, mxnet, jax, or all four. For inference, also onnxruntime and tensorrt.",
    Group.WORK, default_text="torch, or the one that your file imports", short="-f", per_workload=True,
)  # fmt: skip
# The plan checks the names, since a workload may bring precisions of its own.
PRECISION = Option(
    "precision", kinds.several(kinds.NAME),
    "fp32, tf32, fp16, bf16, fp8, mxfp8, nvfp4. For inference, also fp16-pure, bf16-pure and int8. fp32 is "
    "always added.",
    Group.WORK, default_text="those that suit the device", short="-p", see="method.md#defaults-on-a-cpu",
    per_workload=True,
)  # fmt: skip
MODE = Option(
    "mode", kinds.several(kinds.choice(MODES)),
    "Training, inference, solving a linear system, or generating text.",
    Group.WORK, default_text="the workload's first, usually train", per_workload=True,
)  # fmt: skip
BATCH_SIZE = Option(
    "batch_size", kinds.several(kinds.whole_number(MAX_BATCH_SIZE)), "Samples in a step.", Group.WORK,
    default_text="the workload's own; 32 for your own file", short="-b", per_workload=True,
)  # fmt: skip
_SHAPES = "Mapping[str, ShapeValue | Sequence[ShapeValue]] | Names"
SHAPE = Option(
    "shape", Kind(_shapes, "KEY=VALUE,...", _SHAPES, repeats=True, words=_shape_words),
    "Change a size that ampbench list shows. Give several, as in image_size=128,224, to run each.",
    Group.WORK, per_workload=True, may_hold_secrets=True,
)  # fmt: skip
CONTROL = Option(
    "control", kinds.SWITCH, "Also time fp32 against itself, to show the noise.", Group.WORK, handed_on=False
)
PYTHON = Option(
    "python", Kind(_interpreters, "FRAMEWORK=PATH", "Interpreters", repeats=True, words=list),
    "That framework's interpreter. Give two to compare builds.", Group.WORK, see="environments.md",
    in_suites=False,
)  # fmt: skip
TIMEOUT = Option(
    "timeout", kinds.SECONDS, "The limit for each of a worker's stages, such as warm-up.", Group.WORK,
    default_text="300, or 1,800 when compiling",
)  # fmt: skip
NO_FORK = Option(
    "no_fork", kinds.SWITCH, "Start every worker from nothing, which is slower.", Group.WORK,
    see="method.md#starting-workers", adjust=lambda plan, _: replace(plan, fork=False),
)  # fmt: skip
RECIPE = Option(
    "recipe", kinds.path("FILE"), "Also measure this recipe, from tune or check.", Group.WORK,
    see="../tasks/fixing-overflow.md", in_suites=False,
)  # fmt: skip
SUITE = Option(
    "suite", kinds.path("FILE"), "A TOML matrix, or quick or standard. Flags override it.",
    see="#suites", in_suites=False, handed_on=False,
)  # fmt: skip
ALLOW_WRITES = Option(
    "allow_writes", kinds.SWITCH, "Let your code change your files.", Group.WORK, see=f"{PAGE}#your-files",
    in_suites=False, adjust=lambda plan, _: replace(plan, allow_writes=True),
)  # fmt: skip
WRITE_LIMIT = Option(
    "write_limit", kinds.SIZE, "The most that each of your processes may write, to be thrown away.",
    Group.WORK, default_text="a sixteenth of the machine's memory", see=f"{PAGE}#your-files",
    in_suites=False, adjust=lambda plan, limit: replace(plan, write_limit=limit),
)  # fmt: skip
ALLOW_NETWORK = Option(
    "allow_network", kinds.SWITCH, "Let your code change things over the network.", Group.WORK,
    see=f"{PAGE}#the-network", in_suites=False, adjust=lambda plan, _: replace(plan, allow_network=True),
)  # fmt: skip
