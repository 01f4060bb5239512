"""Records what a release gives, for tests/quick/test_promises.py to hold later code to.

Usage: python tests/snapshots/take.py [RUN_FOLDER...]
With no folder it records the interface, and should be run on the release itself. Existing files are kept.
"""

import importlib
import inspect
import json
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import typer

import ampbench
import ampbench.protocols
from ampbench.cli import app

HERE = Path(__file__).parent


def flags(command=None, name="ampbench"):
    """For each flag of each command: whether it repeats, is a switch, and is required."""
    command, found = command or typer.main.get_command(app), {}
    for each in command.params:
        words = each.opts if each.param_type_name == "option" else ["ARGUMENT"]
        kind = [each.multiple or each.nargs == -1, getattr(each, "is_flag", False), each.required]
        found |= {f"{name} {word}": kind for word in words}
    for word, below in getattr(command, "commands", {}).items():
        found |= flags(below, f"{name} {word}")
    return found


def parameters(function):
    """Each one's name, kind, and whether it may be left out. None for what takes no arguments."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    named = (each for each in found if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
    return [[each.name, each.kind.name, each.default is not each.empty] for each in named]


def public_names():
    """As "module:name" and "module:Class.attribute", with their parameters."""
    found = {f"ampbench:{name}": getattr(ampbench, name) for name in ampbench.__all__}
    for module in (
        f"ampbench.protocols.{each.name}" for each in pkgutil.iter_modules(ampbench.protocols.__path__)
    ):
        for name, value in vars(importlib.import_module(module)).items():
            if not name.startswith("_") and (name.isupper() or getattr(value, "__module__", None) == module):
                found[f"{module}:{name}"] = value
    for name, value in list(found.items()):
        own = vars(value) if inspect.isclass(value) else {}
        found |= {f"{name}.{each}": getattr(value, each) for each in own if not each.startswith("_")}
    return {name: parameters(value) for name, value in found.items() if "TYPE_CHECKING" not in name}


def keep(name, text):
    if not (HERE / name).exists():
        (HERE / name).write_text(text)


def one_a_line(items):
    return (
        "{\n"
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in items.items())
        + "\n}\n"
    )


if __name__ == "__main__":
    if not sys.argv[1:]:
        keep("flags.json", one_a_line(flags()))
        keep("names.json", one_a_line(public_names()))
    for folder in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copytree(folder, Path(scratch, "run"))
            report = [sys.executable, "-m", "ampbench", "report", "run", "--out", "out", "--json"]
            printed = subprocess.run(report, cwd=scratch, capture_output=True, check=True).stdout
            keep(f"{folder.name}.json", json.dumps(json.loads(printed)) + "\n")
            keep(f"{folder.name}.csv", Path(scratch, "out/summary.csv").read_text())
