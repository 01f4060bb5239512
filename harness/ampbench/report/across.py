"""Tables that put devices side by side: their speeds, their speeds at once, and the links between them."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from ampbench.analysis import figures
from ampbench.analysis.answer import ACTIVITIES, Answer, environment_title
from ampbench.analysis.frames import Row
from ampbench.analysis.places import work_of
from ampbench.report.columns import ABSENT
from ampbench.report.console import Grid
from ampbench.report.side_by_side import speed_text
from ampbench.store.manifest import Link, Manifest

PINNING = ("torch", "mxnet")


class Table(NamedTuple):
    subject: str
    setting: str
    grid: Grid


class DeviceGroup(NamedTuple):
    subject: str
    setting: str
    answers: list[Answer]


def device_groups(answers: list[Answer], manifest: Manifest) -> Iterator[DeviceGroup]:
    """Of the comparisons that differ only in their one device."""
    groups: dict[str, list[Answer]] = {}
    for answer in answers:
        cell = manifest.plan.cell[answer.rows[0]["cell_id"]]
        if answer.rows[0]["place"] and not cell.devices and manifest.plan.rounds:
            groups.setdefault(work_of(cell), []).append(answer)
    for group in groups.values():
        row = group[0].rows[0]
        subject = (
            f"{row['workload']} {ACTIVITIES[row['mode']]}, {environment_title(row, manifest)}, by device"
        )
        yield DeviceGroup(subject, group[0].setting.partition(", on ")[0], group)


def device_tables(answers: list[Answer], manifest: Manifest) -> Iterator[Table]:
    for subject, setting, group in device_groups(answers, manifest):
        precisions = list(dict.fromkeys(row["precision"] for answer in group for row in answer.rows))
        lines = [_line({row["precision"]: row for row in answer.rows}, precisions) for answer in group]
        explained = (
            f"{setting}; samples a second, and in brackets the speed-up over the same device's baseline"
        )
        yield Table(subject, explained, Grid(["Device", *precisions], lines))
    if manifest.links:
        yield _links(manifest)


def _line(rows: dict[str, Row], precisions: list[str]) -> list[str]:
    return [
        next(iter(rows.values()))["hardware"],
        *(speed_text(rows[name]) if name in rows else ABSENT for name in precisions),
    ]


def _links(manifest: Manifest) -> Table:
    measured = {(link.source, link.target): link for link in manifest.links}
    ends = list(dict.fromkeys([None, *(end for pair in measured for end in pair)]))

    def rate(link: Link | None) -> str:
        if not link or link.failure:
            return "failed" if link else ABSENT
        return figures.significant(median(link.bytes_per_second) / 1e9)

    lines = [
        [source or "host", *(rate(measured.get((source, target))) for target in ends)] for source in ends
    ]
    pageable = any(link.framework not in PINNING for link in manifest.links)
    memory = "pageable" if pageable else "pinned"
    setting = f"GB/s from each line to each column, one copy at a time, with {memory} host memory"
    if any(manifest.plan.devices[end].emulated for end in ends if end):
        setting = "GB/s from each line to each column. An emulated device's copies stay in the host's memory"
    setting += "".join(f". {link.failure}" for link in manifest.links if link.failure)
    return Table("Bandwidth", setting, Grid(["From", *(end or "host" for end in ends)], lines))
