"""What differs between two or more environments of one framework."""

from collections.abc import Iterator

from ampbench.analysis.changes import ABSENT
from ampbench.report.console import Grid
from ampbench.store.manifest import Manifest


def build_tables(manifest: Manifest) -> Iterator[tuple[str, Grid]]:
    by_framework: dict[str, list[str]] = {}
    for name, environment in manifest.environments.items():
        if environment.build:
            by_framework.setdefault(environment.framework, []).append(name)
    for names in (names for names in by_framework.values() if len(names) > 1):
        environments = [manifest.environments[name] for name in names]
        lines = [["interpreter", *(manifest.plan.interpreters[name].path or "" for name in names)]]
        lines += _unequal([environment.build for environment in environments], "")
        lines += sorted(_unequal([environment.packages for environment in environments], "package "))
        title = f"What differs between the {environments[0].title} environments"
        yield title, Grid(["", *names], lines, has_long_text=True)


def _unequal(tables: list[dict[str, str]], prefix: str) -> list[list[str]]:
    values = {key: [table.get(key, ABSENT) for table in tables] for keys in tables for key in keys}
    return [[prefix + key, *row] for key, row in values.items() if len(set(row)) > 1]
