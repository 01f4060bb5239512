"""A comparison of two runs, for a terminal and as Markdown for a pull request."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console

from ampbench import figures
from ampbench.analysis.changes import Change
from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import CellResult
from ampbench.report.console import ABSENT, Grid, print_grid, say
from ampbench.report.wording.setting import joined, speed_options
from ampbench.text import anonymous, counted, printable

MOST_DIFFERENCES = 30
UNREMARKABLE = ("within limit", "not run", "not timed")
MOST_MARKDOWN_LINES = 150  # a pull request's comment holds 65,536 characters


class Account(NamedTuple):
    headline: str
    cells: Grid
    reasons: list[str]
    method: str
    differences: Grid


def account(changes: Sequence[Change], differences: list[list[str]], limit: float | None) -> Account:
    changes = sorted(changes, key=lambda each: (not each.trips, not _remarks(each)))
    counts = ", ".join(
        f"{count} {verdict}" for verdict, count in Counter(each.verdict for each in changes).items()
    )
    headline = f"{counted(len(changes), 'configuration')}: {counts}."
    if regressed := sum(bool(each.regressions) for each in changes):
        headline += f" Memory or numerics got worse in {regressed}."
    if any(each.trips for each in changes):
        headline = f"The gate tripped. {headline}"
    elif limit is not None:
        doubt = (
            ", though the data cannot rule one out"
            if any(each.verdict == "undecided" for each in changes)
            else ""
        )
        headline = f"No slowdown past {limit:g}% is shown{doubt}. {headline}"
    lines = [
        [
            _name(each.result),
            *map(_change, (each.throughput_ratio, each.memory_ratio, each.speedup_ratio)),
            _from_to(_engagement(each.base), _engagement(each.new)),
            _from_to(*(side.verdict.numerics if side else None for side in (each.base, each.new))),
            each.verdict,
        ]
        for each in changes
    ]
    drifts = " or ".join(f"{drift:g}%" for drift in sorted({each.drift_percent for each in changes}))
    if (more := len(differences) - MOST_DIFFERENCES) > 0:
        differences = [*differences[:MOST_DIFFERENCES], [f"and {more} more", "", ""]]
    return Account(
        headline,
        Grid(
            ["Configuration", "Throughput", "Memory", "AMP speed-up", "Engaged", "Numbers", "Verdict"], lines
        ),
        [f"{_name(each.result)}: {_remarks(each)}" for each in changes if _remarks(each)],
        f"Brackets hold 95% intervals over unpaired rounds. Throughput's is widened by {drifts} for drift "
        "between the runs (--drift); a speed-up needs no such allowance.",
        Grid(["What differs", "Base", "New"], differences),
    )


def _remarks(change: Change) -> str:
    return " ".join([*change.regressions, *([] if change.verdict in UNREMARKABLE else [change.reason])])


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
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + (
        f"\n\nAnd {more} more." if more > 0 else ""
    )


def _escaped(text: str) -> str:
    """A word joiner after @ and # keeps them from mentioning anyone or anything."""
    plain = " ".join(printable(anonymous(text)).split())
    return re.sub(r"(\\[@#])", "\\1\u2060", re.sub(r"([\\*_\[\]<>|~&$!@#])", r"\\\1", plain))


def _name(result: CellResult) -> str:
    cell, batch = result.cell, f"batch {result.batch_size}" if result.batch_size else ""
    work = joined(cell.workload, cell.environment, cell.mode, batch, speed_options(result))
    return joined(work, result.location.place or cell.stage, cell.precision, cell.variant)


def _change(ratio: Estimate) -> str:
    interval = (
        f" ({100 * (ratio.low - 1):+.1f} to {100 * (ratio.high - 1):+.1f})" if ratio.has_interval else ""
    )
    return f"{ratio.value - 1:+.1%}{interval}" if ratio else ABSENT


def _engagement(result: CellResult | None) -> str | None:
    if result is None or result.engagement.engaged is None:
        return None
    if (share := result.engagement.low_precision_share) is not None:
        return figures.percent(share)
    return "yes" if result.engagement.engaged else "no"


def _from_to(before: str | None, after: str | None) -> str:
    return before or ABSENT if before == after else f"{before or ABSENT} to {after or ABSENT}"
