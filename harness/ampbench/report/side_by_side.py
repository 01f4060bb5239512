"""Tables that put frameworks and environments side by side."""

from collections.abc import Iterator

from ampbench.analysis import figures
from ampbench.analysis.answer import ACTIVITIES, Answer, environment_title
from ampbench.analysis.builds import differences
from ampbench.analysis.frames import Row
from ampbench.analysis.notes import trustworthy
from ampbench.report.columns import ABSENT
from ampbench.report.console import Grid
from ampbench.store.manifest import Manifest

UNPAIRED = (
    "Samples a second, and in brackets the speed-up over the same line's baseline. Lines were timed one "
    "after another, so a small difference between them may be the machine's drift."
)


def alike(answers: list[Answer], manifest: Manifest) -> list[list[Answer]]:
    """Groups the comparisons that differ only in framework or environment."""
    groups: dict[object, list[Answer]] = {}
    for answer in answers:
        cell = manifest.plan.cell[answer.rows[0]["cell_id"]]
        groups.setdefault(
            (
                cell.workload,
                cell.mode,
                cell.batch_size,
                cell.device,
                answer.rows[0]["place"],
                str(cell.shape),
                cell.stage and cell.comparison_id,
            ),
            [],
        ).append(answer)
    return list(groups.values())


def group_title(group: list[Answer]) -> str:
    first = group[0].rows[0]
    return (
        group[0].subject
        if len(group) == 1
        else f"{first['workload']} {ACTIVITIES[first['mode']]}" + f", {first['place']}" * bool(first["place"])
    )


def overviews(answers: list[Answer], manifest: Manifest) -> Iterator[tuple[str, str, Grid]]:
    """A title, a setting and a table for each workload that ran in several environments."""
    for group in alike(answers, manifest):
        if len(group) == 1 or manifest.plan.study != "run":
            continue
        precisions = list(dict.fromkeys(row["precision"] for answer in group for row in answer.rows))
        lines = []
        for answer in group:
            rows = {row["precision"]: row for row in answer.rows}
            counts = [
                next((f"{row[key]:,}" for row in answer.rows if row.get(key)), ABSENT)
                for key in ("parameters", "macs")
            ]
            speeds = [speed_text(rows[name]) if name in rows else ABSENT for name in precisions]
            lines.append([environment_title(answer.rows[0], manifest), *speeds, *counts])
        yield (
            group_title(group),
            group[0].setting,
            Grid(["Framework", *precisions, "Parameters", "MACs"], lines),
        )


def build_tables(manifest: Manifest) -> Iterator[tuple[str, Grid]]:
    for title, environments, facts in differences(manifest):
        lines = [[fact, *values] for fact, values in facts.items()]
        yield f"What differs between the {title} environments", Grid(["", *environments], lines)


def speed_text(row: Row) -> str:
    if row["status"] != "ok":
        return str(row["status"])
    if row["throughput"] is None:
        return "broken"
    text = figures.significant(row["throughput"])
    if not trustworthy(row):
        return f"{text} (wrong numbers)"
    if row["engaged"] is False:
        return f"{text} ({'not true fp32' if row['role'] == 'baseline' else 'not engaged'})"
    if row["role"] == "baseline" or row["speedup"] is None:
        return text
    same = row["speedup_low"] is not None and row["speedup_low"] <= 1 <= row["speedup_high"]
    return f"{text} ({'no clear difference' if same else figures.ratio(row['speedup'], None, None)[0] + 'x'})"
