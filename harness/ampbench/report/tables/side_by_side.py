"""Puts comparisons, environments and runs side by side, and shows the links between devices."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from ampbench import figures
from ampbench.analysis.location import work_of
from ampbench.report.console import ABSENT, Grid, Table
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer
from ampbench.report.wording.setting import activity, joined
from ampbench.report.wording.speed import in_brief
from ampbench.store.manifest import Manifest
from ampbench.store.record_types import WorkerRecord
from ampbench.store.stored_run import StoredRun

PINNING = ("torch", "mxnet")
LACKING = "absent"


class Group(NamedTuple):
    """Comparisons that differ in only one respect."""

    subject: str
    setting: str
    answers: list[Answer]

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(result.label for answer in self.answers for result in answer.results))

    def speeds(self, answer: Answer) -> list[str]:
        """Gives one for each of `labels`."""
        by_label = {result.label: in_brief(result) for result in answer.results}
        return [by_label.get(label, ABSENT) for label in self.labels]


def by_device(view: View) -> Iterator[Group]:
    groups: dict[str, list[Answer]] = {}
    for answer in view.speed_answers:
        if answer.baseline.location.place and not answer.baseline.cell.devices:
            groups.setdefault(work_of(answer.baseline.cell), []).append(answer)
    for answers in groups.values():
        first = answers[0].baseline
        subject = f"{activity(first)}, {view.environment_title(first)}, by device"
        yield Group(subject, view.size(answers[0].results), answers)


def by_environment(answers: list[Answer]) -> Iterator[Group]:
    """A comparison that is like no other makes a group of its own."""
    groups: dict[object, list[Answer]] = {}
    for answer in answers:
        cell, place = answer.baseline.cell, answer.baseline.location.place
        work = cell.workload, cell.mode, cell.batch_size, str(cell.shape), cell.stage and cell.comparison_id
        groups.setdefault((work, cell.device, place), []).append(answer)
    for first, *others in groups.values():
        subject = joined(activity(first.baseline), first.baseline.location.place) if others else first.subject
        yield Group(subject, first.setting, [first, *others])


def device_tables(view: View) -> Iterator[Table]:
    for group in by_device(view):
        lines = [[answer.baseline.location.hardware, *group.speeds(answer)] for answer in group.answers]
        unit = "samples a second, and in brackets the speed-up over the same device's baseline"
        yield Table(group.subject, f"{group.setting}; {unit}", Grid(["Device", *group.labels], lines))
    yield from link_tables(view.manifest)


def link_tables(manifest: Manifest) -> list[Table]:
    if not manifest.links:
        return []
    measured = {(link.source, link.target): link for link in manifest.links}
    ends = list(dict.fromkeys([None, *(end for pair in measured for end in pair)]))

    def rate(source: str | None, target: str | None) -> str:
        if not (link := measured.get((source, target))):
            return ABSENT
        return "failed" if link.failure else figures.significant(median(link.bytes_per_second) / 1e9)

    lines = [[source or "host", *(rate(source, target) for target in ends)] for source in ends]
    memory = "pinned" if all(link.framework in PINNING for link in manifest.links) else "pageable"
    setting = f"GB/s from each line to each column, one copy at a time, with {memory} host memory"
    if any(manifest.plan.devices[end].emulated for end in ends if end):
        setting = "GB/s from each line to each column. An emulated device's copies stay in the host's memory"
    setting += "".join(f". {link.failure}" for link in manifest.links if link.failure)
    return [Table("Bandwidth", setting, Grid(["From", *(end or "host" for end in ends)], lines))]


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
    return lines + sorted(packages, key=lambda line: LACKING in line[1:])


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
    values = {key: [table.get(key, LACKING) for table in tables] for keys in tables for key in keys}
    return [[prefix + key, *row] for key, row in values.items() if len(set(row)) > 1]
