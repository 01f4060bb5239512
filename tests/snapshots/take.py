"""Records what a release gives, for tests/quick/test_promises.py to hold later code to.

Usage: python tests/snapshots/take.py [RUN_FOLDER...]
With no folder it records the interface, and should be run on the release itself. Existing files are kept.
"""

import csv
import importlib
import inspect
import io
import json
import pkgutil
import re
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
PROSE = "..."  # in the place of sentences, which may change freely
PROSE_KEYS = {"evidence", "expectation", "engagement_notes", "remedy", "verdict"}


def without_prose(value, key=""):
    if isinstance(value, dict):
        return {name: without_prose(each, name) for name, each in value.items()}
    if value and (key in PROSE_KEYS or (isinstance(value, str) and " " in value and value.endswith("."))):
        return PROSE
    return list(map(without_prose, value)) if isinstance(value, list) else value


def table(text):
    """A CSV's rows, with numbers and lists read."""

    def value(field):
        try:
            return json.loads(field)
        except ValueError:
            return field

    return [{name: value(field) for name, field in row.items()} for row in csv.DictReader(text.splitlines())]


def csv_without_prose(text):
    rows, written = without_prose(table(text)), io.StringIO()
    writer = csv.DictWriter(written, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {key: each if isinstance(each, str) else json.dumps(each) for key, each in row.items()}
        for row in rows
    )
    return written.getvalue()


def is_documented(name):
    """Whether the manual or an example shows it. An attribute needs its class shown too."""
    root = HERE.parents[1]
    pages = [root / "README.md", *root.glob("docs/*/*.md"), *root.glob("examples/**/*.py")]
    code = " ".join(
        " ".join(re.findall(r"`+[^`]+`+", page.read_text())) if page.suffix == ".md" else page.read_text()
        for page in pages
    )
    return set(name.partition(":")[2].split(".")) <= set(re.findall(r"\w+", code))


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
    return {name: parameters(value) for name, value in found.items() if is_documented(name)}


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
            keep(f"{folder.name}.json", json.dumps(without_prose(json.loads(printed))) + "\n")
            keep(f"{folder.name}.csv", csv_without_prose(Path(scratch, "out/summary.csv").read_text()))
