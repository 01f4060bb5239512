"""Suite files: a request written in TOML, with overrides by workload and exclusions."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.options import spelling
from ampbench.options.declared.work import SHAPE, SUITE, TARGETS
from ampbench.options.kinds import SWITCH
from ampbench.options.request import Exclusion, Request

SHIPPED = Path(__file__).with_name("suites")
MAX_BYTES = 2**20
ALIASES = {"target": "workload", "model": "workload", "batch": "batch_size", "exclusion": "exclude"}


def apply_suite(request: Request) -> Request:
    """Gives the request with the suite's values wherever no flag was given."""
    if (name := request[SUITE]) is None:
        return request
    path = _find(name)
    try:
        return _apply(request, _read(path), path.parent)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def _find(name: str) -> Path:
    for path in (Path(name).expanduser(), SHIPPED / f"{name.lower()}.toml"):
        if path.is_file():
            return path
    shipped = ", ".join(sorted(path.stem for path in SHIPPED.glob("*.toml")))
    raise UsageError(f"--suite: there is no file {name}. The suites that come with ampbench: {shipped}.")


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError("a suite file may be at most 1 MiB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        # With escapes, since a pasted quote or space looks like a plain one.
        at, lines = re.search(r"at line (\d+)", str(error)), text.split("\n")
        line = f" in {lines[int(at[1]) - 1][:100]!a}" if at else ""
        raise UsageError(
            f"it is not valid TOML: {error}{line}. Use plain spaces, and plain quotes round names."
        ) from None
    if not document:
        raise UsageError("it is empty.")
    return document


def _apply(request: Request, document: dict[str, Any], folder: Path) -> Request:
    blank = Request(request.options)
    options = [
        option for name, option in request.options.items() if option.in_suites and name != TARGETS.name
    ]
    values = _table(document, ("workload", *(option.name for option in options), "override", "exclude"))
    by_workload, rules = values.pop("override", {}), values.pop("exclude", [])
    for option in (option for option in options if option.name in values):
        if option.kind is SWITCH and not isinstance(values[option.name], bool):
            raise UsageError(f"{option.name} must be true or false, without quotes.")
        if option.kind.is_path:
            values[option.name] = folder / Path(str(values[option.name])).expanduser()
    own = blank.changed(targets=_workloads(values.pop("workload", []), folder), **values)
    own_shape, given_shape = own[SHAPE] or {}, request[SHAPE] or {}
    merged = own.changed(**request.given).changed(shape=(own_shape | given_shape) or None)
    listed = (*own.given.get(TARGETS.name, ()), *merged.given.get(TARGETS.name, ()))
    if not isinstance(by_workload, dict):
        raise UsageError("overrides go by workload, as in [override.resnet50].")
    axes, overrides = [option.name for option in options if option.per_workload], {}
    for typed, table in by_workload.items():
        name, changes = _listed_workloads(typed, folder, listed)[0], blank.changed(**_table(table, axes))
        shape = own_shape | (changes[SHAPE] or {}) | given_shape
        unflagged = {key: value for key, value in changes.given.items() if key not in request.given}
        overrides[name] = unflagged | {SHAPE.name: shape or None}
    keys = ("workload", *(axis for axis in axes if axis != SHAPE.name), "ranks")
    tables = (_table(table, keys) for table in spelling.as_list(rules))
    exclusions = tuple(_exclusion(table, blank, folder, listed) for table in tables)
    return replace(merged, overrides=overrides, exclusions=exclusions)


def _table(table: object, keys: Iterable[str]) -> dict[str, Any]:
    """Gives it with each key under its own name, however it was spelt. A plural means the same."""
    if not isinstance(table, dict):
        raise UsageError(f"expected a table of keys and values, not {table!r}.")
    own = {key: key for key in keys}
    names = own | {alias: key for alias, key in ALIASES.items() if key in own}
    spelt = {spelling.canonical(name + ending): key for name, key in names.items() for ending in ("s", "")}
    found: dict[str, Any] = {}
    for typed, value in table.items():
        key = spelt.get(spelling.canonical(typed)) or spelling.choose("key", typed, own)
        if key in found:
            raise UsageError(f"{key} is given twice.")
        found[key] = value
    return found


def _workloads(value: object, folder: Path) -> tuple[str, ...]:
    """A model's file is found from the suite's folder."""
    names = map(str, value) if isinstance(value, list) else spelling.split(value)
    targets = [folder / Path(name).expanduser() if ".py:" in name else name for name in names]
    return TARGETS.kind.read("workloads", targets)


def _listed_workloads(value: object, folder: Path, listed: tuple[str, ...]) -> tuple[str, ...]:
    names = _workloads(value, folder)
    if not names or set(names) - set(listed):
        raise UsageError(f"{value!r} has an override or an exclusion, but is not among the workloads.")
    return names


def _exclusion(values: dict[str, Any], blank: Request, folder: Path, listed: tuple[str, ...]) -> Exclusion:
    if not values:
        raise UsageError("an empty [[exclude]] would exclude everything.")
    rule: dict[str, tuple[Any, ...]] = {}
    for key, typed in values.items():
        if key == "workload":
            rule[key] = _listed_workloads(typed, folder, listed)
        else:
            rule[key] = blank.options[key].kind.read(blank.options[key].flag, typed)
    if "precision" in rule:
        offered = (plugin.precisions for plugin in plugins.frameworks.values())
        known = {precision.name: None for precisions in offered for precision in precisions[1:]}
        hint = " (the baseline cannot be excluded)"
        rule["precision"] = tuple(
            spelling.choose("precision", name, known, hint) for name in rule["precision"]
        )
    return rule
