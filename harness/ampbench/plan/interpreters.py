"""Chooses each framework's interpreter: the one named, else this one, else one to be made."""

import importlib.util
import os
import shutil
from pathlib import Path

from ampbench import plugins
from ampbench.errors import Unsupported, UsageError
from ampbench.plan import spelling
from ampbench.plan.cell import Interpreter
from ampbench.protocols.device import Device
from ampbench.text import without_home


def read_python_option(typed: str) -> str:
    """FRAMEWORK=PATH, with the framework's own name and the interpreter's full path."""
    framework, equals, location = (part.strip() for part in typed.partition("="))
    if not equals or not location:
        raise UsageError(f"--python takes FRAMEWORK=PATH, such as torch=env/bin/python, not {typed!r}.")
    framework = spelling.choose("framework", framework, plugins.frameworks)
    path = Path(location).expanduser()
    found = shutil.which(
        path / "bin" / "python" if path.is_dir() else str(path) if os.sep in location else location
    )
    if not found:
        raise UsageError(f"--python: {location} is not an interpreter or an environment's folder.")
    # Links are kept, since a virtual environment's interpreter is one.
    return f"{framework}={without_home(str(Path(found).absolute()))}"


def choose_interpreters(
    framework: str, named: tuple[str, ...], packages: tuple[str, ...]
) -> dict[str, Interpreter]:
    """By environment name. Several named interpreters make the environment an axis."""
    paths = [option.partition("=")[2] for option in named if option.partition("=")[0] == framework]
    if len(paths) > 1:
        return {
            f"{framework}-{n}": Interpreter(framework, "named", path) for n, path in enumerate(paths, start=1)
        }
    if paths:
        return {framework: Interpreter(framework, "named", paths[0])}
    if is_installed(framework):
        return {framework: Interpreter(framework, "current")}
    return {framework: Interpreter(framework, "managed", packages=list(packages))}


def is_installed(framework: str) -> bool:
    specs = map(importlib.util.find_spec, plugins.frameworks[framework].modules)
    # A mere folder of that name has a spec too, but no origin.
    return all(spec and spec.origin for spec in specs)


def why_not_installable(framework: str, device: Device) -> Unsupported | None:
    description = plugins.frameworks[framework]
    if not description.wheels:
        return Unsupported(
            f"{description.title} is not installed. Name an interpreter that has it with --python."
        )
    try:
        description.wheels(device)
    except Unsupported as refusal:
        return refusal
    return None
