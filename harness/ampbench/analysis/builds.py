"""What differs between two or more environments of one framework."""

from typing import NamedTuple

from ampbench.store.manifest import Manifest

ABSENT = "absent"


class Difference(NamedTuple):
    title: str
    environments: list[str]
    facts: dict[str, list[str]]  # only those that differ


def differences(manifest: Manifest) -> list[Difference]:
    by_framework: dict[str, list[str]] = {}
    for name, environment in manifest.environments.items():
        if environment.build:
            by_framework.setdefault(environment.framework, []).append(name)
    found = []
    for names in by_framework.values():
        if len(names) > 1:
            environments = [manifest.environments[name] for name in names]
            facts = {"interpreter": [manifest.plan.interpreters[name].path or "" for name in names]}
            facts |= _unequal([each.build for each in environments])
            packages = _unequal([each.packages for each in environments])
            facts |= {f"package {name}": packages[name] for name in sorted(packages)}
            found.append(Difference(environments[0].title, names, facts))
    return found


def _unequal(tables: list[dict[str, str]]) -> dict[str, list[str]]:
    values = {key: [table.get(key, ABSENT) for table in tables] for each in tables for key in each}
    return {key: row for key, row in values.items() if len(set(row)) > 1}
