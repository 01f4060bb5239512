"""What differs between the environments of one framework, and between two runs."""

from collections.abc import Iterator

from ampbench.report.console import Grid
from ampbench.store.manifest import Manifest
from ampbench.store.record_types import WorkerRecord
from ampbench.store.stored_run import StoredRun

ABSENT = "absent"


def build_tables(manifest: Manifest) -> Iterator[tuple[str, Grid]]:
    by_framework: dict[str, list[str]] = {}
    for name, environment in manifest.environments.items():
        if environment.build:
            by_framework.setdefault(environment.framework, []).append(name)
    for names in (names for names in by_framework.values() if len(names) > 1):
        environments = [manifest.environments[name] for name in names]
        lines = [["interpreter", *(manifest.plan.interpreters[name].path or "" for name in names)]]
        lines += _unequal([environment.build for environment in environments])
        lines += sorted(_unequal([environment.packages for environment in environments], "package "))
        title = f"What differs between the {environments[0].title} environments"
        yield title, Grid(["", *names], lines, has_long_text=True)


def differences(base: StoredRun, new: StoredRun) -> list[list[str]]:
    """Gives each fact that differs, with its value in either run."""
    shared = [name for name in base.manifest.environments if name in new.manifest.environments]
    lines, packages = _unequal([_facts(base), _facts(new)]), []
    for name in shared:
        lines += _unequal([_build(run, name) for run in (base, new)], f"{name}: ")
        packages += _unequal([_packages(run, name) for run in (base, new)], f"{name}: package ")
    # Packages that only one side has are many and seldom matter, and a long list is cut.
    return lines + sorted(packages, key=lambda line: ABSENT in line[1:])


def _facts(run: StoredRun) -> dict[str, str]:
    manifest, plan = run.manifest, run.manifest.plan
    hardware: dict[str, set[str]] = {}
    devices = ({"device": device.name, **device.facts} for device in plan.devices.values())
    for facts in (manifest.machine, *manifest.nodes, *devices):
        for name, value in facts.items():
            hardware.setdefault(name, set()).add(value)
    digests = {name.rpartition("/")[2]: digest for name, digest in plan.file_digests.items() if digest}
    return {
        **{name: "; ".join(sorted(values)) for name, values in hardware.items()},
        "ampbench": manifest.ampbench_version,
        "seconds a round": f"{plan.seconds:g}",
        "schedule": plan.schedule,
        "workers start": "forked, which lowers host RSS" if plan.fork else "afresh",
        "real images": str(plan.images.images) if plan.images else "none",
        **{f"digest of {name}": digest[:12] for name, digest in digests.items()},
    }


def _build(run: StoredRun, environment: str) -> dict[str, str]:
    facts = dict(run.manifest.environments[environment].build)
    for cell_id, workers in run.by_cell("worker", WorkerRecord).items():
        for worker in workers:
            if run.manifest.plan.cell[cell_id].environment == environment and "threads" in worker.settings:
                facts["threads"] = worker.settings["threads"]
    return facts


def _packages(run: StoredRun, environment: str) -> dict[str, str]:
    packages = run.manifest.environments[environment].packages
    return {name.replace("_", "-"): packages[name] for name in sorted(packages)}


def _unequal(tables: list[dict[str, str]], prefix: str = "") -> list[list[str]]:
    values = {key: [table.get(key, ABSENT) for table in tables] for keys in tables for key in keys}
    return [[prefix + key, *row] for key, row in values.items() if len(set(row)) > 1]
