"""Chooses each framework's interpreter: the one named, else this one, else one to be made."""

import importlib.util

from ampbench import plugins
from ampbench.errors import Unsupported, UsageError
from ampbench.options.declared.work import FRAMEWORK, PYTHON
from ampbench.options.request import Request
from ampbench.plan.cell import Interpreter
from ampbench.protocols.device import Device


def training_frameworks() -> list[str]:
    """These are what `all` means. Engines and solvers must be named."""
    return [name for name, framework in plugins.frameworks.items() if "train" in framework.modes]


def frameworks_asked(request: Request) -> tuple[str, ...]:
    """Gives the frameworks asked for by --framework or, without it, by --python."""
    named = tuple(dict.fromkeys(option.partition("=")[0] for option in request[PYTHON] or ()))
    asked = request[FRAMEWORK] or named
    if "all" in asked:
        return tuple(dict.fromkeys([*training_frameworks(), *(name for name in asked if name != "all")]))
    baselines = [plugins.frameworks[name].baseline for name in asked]
    if unused := [name for name in named if name not in (*asked, *baselines)]:
        raise UsageError(f"--python names {unused[0]}, which --framework leaves out.")
    return asked


def choose_interpreters(
    framework: str, named: tuple[str, ...], packages: tuple[str, ...]
) -> dict[str, Interpreter]:
    """Gives them by environment. Several named interpreters make the environment an axis."""
    paths = [option.partition("=")[2] for option in named if option.partition("=")[0] == framework]
    if len(paths) > 1:
        return {f"{framework}-{n}": Interpreter(framework, "named", path) for n, path in enumerate(paths, 1)}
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
