"""Suite files: a request written in TOML, with overrides by workload and exclusions."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.plan import spelling
from ampbench.plan.places import CLUSTER_OPTIONS
from ampbench.plan.request import Request
from ampbench.protocols.paths import PATHS

SHIPPED = Path(__file__).with_name("suites")
MAX_BYTES = 2**20
AXES = ("framework", "precision", "mode", "batch_size", *PATHS)
SWITCHES = ("control", "tuned", "no_audit", "no_fork", "concurrent")
SETTINGS = (
    "device",
    "rounds",
    "seconds",
    "schedule",
    "timeout",
    "warmup",
    "within",
    "budget",
    "workers",
    "prefetch",
    "ranks",
    "comm_precision",
    "launcher",
    "nodes",
    *CLUSTER_OPTIONS,
)
ALIASES = {"target": "workload", "model": "workload", "batch": "batch_size", "exclusion": "exclude"}
Rule = dict[str, tuple[Any, ...]]  # matches what has one of the values under every key


@dataclass(frozen=True)
class Suite:
    overrides: dict[str, dict[str, Any]] = field(default_factory=dict)  # by workload
    exclusions: list[Rule] = field(default_factory=list)

    def excludes(self, facts: Mapping[str, object]) -> bool:
        return any(all(facts.get(key) in values for key, values in rule.items()) for rule in self.exclusions)


def apply_suite(request: Request) -> tuple[Request, Suite]:
    """The request with the suite's values wherever no flag was given."""
    if request.suite is None:
        return request, Suite()
    path = _find(request.suite)
    try:
        return _apply(request, _read(path), path.parent)
    except UsageError as error:
        raise UsageError(f"{request.suite}: {error}") from None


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


def _apply(request: Request, document: dict[str, Any], folder: Path) -> tuple[Request, Suite]:
    values = _table(
        document, ("workload", *AXES, "shape", *SWITCHES, *SETTINGS, "data", "override", "exclude")
    )
    by_workload, rules = values.pop("override", {}), values.pop("exclude", [])
    for name in SWITCHES:
        if not isinstance(values.get(name, False), bool):
            raise UsageError(f"{name} must be true or false, without quotes.")
    if "data" in values:
        values["data"] = folder / Path(str(values["data"])).expanduser()
    own = Request(_workloads(values.pop("workload", []), folder), **values)
    flags = request.given()
    merged = own.changed(**flags).changed(shape=((own.shape or {}) | (request.shape or {})) or None)
    if not isinstance(by_workload, dict):
        raise UsageError("overrides go by workload, as in [override.resnet50].")
    overrides = {}
    for typed, table in by_workload.items():
        name = _listed_workloads(typed, folder, (*own.targets, *merged.targets))[0]
        changes = Request(**_table(table, (*AXES, "shape"))).given()
        shape = (own.shape or {}) | changes.pop("shape", {}) | (request.shape or {})
        overrides[name] = {key: value for key, value in changes.items() if key not in flags} | {
            "shape": shape or None
        }
    rules = rules if isinstance(rules, list) else [rules]
    return merged, Suite(
        overrides, [_rule(table, folder, (*own.targets, *merged.targets)) for table in rules]
    )


def _table(table: object, keys: Iterable[str]) -> dict[str, Any]:
    """With each key under its own name, however it was spelt. A plural means the same."""
    if not isinstance(table, dict):
        raise UsageError(f"expected a table of keys and values, not {table!r}.")
    names = {key: key for key in keys}
    names |= {alias: key for alias, key in ALIASES.items() if key in names}
    spelt = {spelling.canonical(name + ending): key for name, key in names.items() for ending in ("s", "")}
    found: dict[str, Any] = {}
    for typed, value in table.items():
        key = spelt.get(spelling.canonical(typed)) or spelling.choose(
            "key", typed, dict.fromkeys(names.values())
        )
        if key in found:
            raise UsageError(f"{key} is given twice.")
        found[key] = value
    return found


def _workloads(value: object, folder: Path) -> tuple[str, ...]:
    """A model's file is found from the suite's folder."""
    names = map(str, value) if isinstance(value, list) else spelling.split(value)
    return Request([folder / Path(name).expanduser() if ".py:" in name else name for name in names]).targets


def _listed_workloads(value: object, folder: Path, listed: tuple[str, ...]) -> tuple[str, ...]:
    names = _workloads(value, folder)
    if not names or set(names) - set(listed):
        raise UsageError(f"{value!r} has an override or an exclusion, but is not among the workloads.")
    return names


def _rule(table: object, folder: Path, listed: tuple[str, ...]) -> Rule:
    values = _table(table, ("workload", *AXES, "ranks"))
    if not values:
        raise UsageError("an empty [[exclude]] would exclude everything.")
    rule = (
        {"workload": _listed_workloads(values.pop("workload"), folder, listed)}
        if "workload" in values
        else {}
    )
    rule |= {key: tuple(value) for key, value in Request(**values).given().items()}
    if "precision" in rule:
        offered = (plugin.precisions for plugin in plugins.frameworks.values())
        known = {precision.name: None for precisions in offered for precision in precisions[1:]}
        hint = " (the baseline cannot be excluded)"
        rule["precision"] = tuple(
            spelling.choose("precision", typed, known, hint) for typed in rule["precision"]
        )
    return rule
