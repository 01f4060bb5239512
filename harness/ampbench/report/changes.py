"""A comparison of two runs, for a terminal and as Markdown for a pull request."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console

from ampbench.analysis import figures
from ampbench.analysis.answer import paths_of
from ampbench.analysis.frames import Row
from ampbench.report.columns import ABSENT
from ampbench.report.console import Grid, print_grid, say
from ampbench.text import anonymous, counted, printable

MOST_DIFFERENCES = 30
MOST_MARKDOWN_LINES = 150  # a pull request's comment holds 65,536 characters


class Account(NamedTuple):
    headline: str
    cells: Grid
    reasons: list[str]
    method: str
    differences: Grid


def account(rows: Sequence[Row], differences: list[list[str]], limit: float | None) -> Account:
    rows = sorted(
        rows, key=lambda row: (not row["trips"], row["verdict"] in ("within limit", "not run", "not timed"))
    )
    counts = ", ".join(
        f"{count} {verdict}" for verdict, count in Counter(row["verdict"] for row in rows).items()
    )
    headline = f"{counted(len(rows), 'cell')}: {counts}."
    if any(row["trips"] for row in rows):
        headline = f"The gate tripped. {headline}"
    elif limit is not None:
        unsure = any(row["verdict"] == "undecided" for row in rows)
        headline = (
            f"No slowdown past {limit:g}% is "
            f"shown{', though the data cannot rule one out' * unsure}. {headline}"
        )
    lines = [
        [
            _name(row),
            *(_change(row, key) for key in ("throughput_ratio", "memory_ratio", "speedup_ratio")),
            _from_to(*(_engagement(row, side) for side in ("base", "new"))),
            _from_to(row["base_numerics"], row["new_numerics"]),
            row["verdict"],
        ]
        for row in rows
    ]
    drifts = " or ".join(f"{drift:g}%" for drift in sorted({row["drift_percent"] for row in rows}))
    more = len(differences) - MOST_DIFFERENCES
    return Account(
        headline,
        Grid(["Cell", "Throughput", "Memory", "AMP speed-up", "Engaged", "Numerics", "Verdict"], lines),
        [
            f"{_name(row)}: {row['reason']}"
            for row in rows
            if row["verdict"] not in ("within limit", "not run", "not timed")
        ],
        f"Brackets hold 95% intervals over unpaired rounds. Throughput's is widened by {drifts} for "
        "drift between "
        "the runs (--drift); a speed-up needs no such allowance.",
        Grid(
            ["What differs", "Base", "New"],
            differences[:MOST_DIFFERENCES] + [[f"and {more} more", "", ""]] * (more > 0),
        ),
    )


def print_account(console: Console, found: Account) -> None:
    print_grid(console, found.cells)
    for reason in found.reasons:
        say(console, f"- {reason}")
    say(console, found.method, "dim")
    say(console)
    if found.differences.lines:
        print_grid(console, found.differences, numbers=False)
    else:
        say(console, "The machines and environments are recorded as the same.")
    say(console)
    say(console, found.headline, "bold")


def markdown(found: Account) -> str:
    parts = [f"**{_escaped(found.headline)}**", _table(found.cells)]
    parts.append("\n".join(f"- {_escaped(reason)}" for reason in found.reasons[: MOST_MARKDOWN_LINES // 3]))
    parts.append(_escaped(found.method))
    parts.append(
        _table(found.differences)
        if found.differences.lines
        else "The machines and environments are recorded as the same."
    )
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(grid: Grid) -> str:
    lines = [grid.headings, ["---"] * len(grid.headings)]
    lines += [list(map(_escaped, line)) for line in grid.lines[:MOST_MARKDOWN_LINES]]
    more = len(grid.lines) - MOST_MARKDOWN_LINES
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + f"\n\nAnd {more} more." * (more > 0)


def _escaped(text: str) -> str:
    """A word joiner after @ and # keeps them from mentioning anyone or anything."""
    plain = " ".join(printable(anonymous(text)).split())
    return re.sub(r"(\\[@#])", "\\1\u2060", re.sub(r"([\\`*_\[\]<>|~&$!@#])", r"\\\1", plain))


def _name(row: Row) -> str:
    batch = row["batch_size"] and f"batch {row['batch_size']}"
    parts = (
        row["workload"],
        row["environment"],
        row["mode"],
        batch,
        paths_of(row),
        row["place"] or row["stage"],
        row["precision"],
        row["variant"],
    )
    return ", ".join(filter(None, parts))


def _change(row: Row, key: str) -> str:
    value, low, high = (row[key + part] for part in ("", "_low", "_high"))
    if value is None:
        return ABSENT
    return f"{value - 1:+.1%}" + (
        "" if low is None else f" ({100 * (low - 1):+.1f} to {100 * (high - 1):+.1f})"
    )


def _engagement(row: Row, side: str) -> str | None:
    share, engaged = row[f"{side}_low_precision_share"], row[f"{side}_engaged"]
    return (
        figures.percent(share)
        if share is not None
        else None
        if engaged is None
        else "yes"
        if engaged
        else "no"
    )


def _from_to(before: str | None, after: str | None) -> str:
    return before or ABSENT if before == after else f"{before or ABSENT} to {after or ABSENT}"
