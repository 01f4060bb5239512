"""A comparison's causes, gathered across its cells, and the sentence that concludes from them."""

from typing import NamedTuple

from ampbench.analysis.result import Cause, CellResult
from ampbench.figures import duration, percent
from ampbench.text import listed


class Reason(NamedTuple):
    id: str
    confirmed: bool
    cells: list[str]
    evidence: list[str]  # a line a cell
    remedy: str


def reasons(results: list[CellResult]) -> list[Reason]:
    """In the order of the AMP cells' own rankings. The baseline is left out of those that it shares."""
    grouped: dict[tuple[str, bool], list[tuple[int, CellResult, Cause]]] = {}
    for result in sorted(results, key=lambda each: not each.cell.is_amp):
        for rank, cause in enumerate(result.causes):
            group = grouped.setdefault((cause.id, cause.confirmed), [])
            if result.cell.is_amp or not group:
                group.append((rank, result, cause))

    def order(group: list[tuple[int, CellResult, Cause]]) -> tuple[bool, bool, float]:
        _, result, cause = group[0]
        return not cause.confirmed, not result.cell.is_amp, sum(rank for rank, _, _ in group) / len(group)

    found = []
    for group in sorted(grouped.values(), key=order):
        first, lines = group[0][2], [_line(result, cause) for _, result, cause in group]
        found.append(
            Reason(first.id, first.confirmed, [result.label for _, result, _ in group], lines, first.remedy)
        )
    return found


def main_cause(results: list[CellResult], found: list[Reason]) -> str:
    """Only communication is tested among ranks, so it is never called the main cause."""
    if not (first := next((reason for reason in found if reason.confirmed), None)):
        return ""
    if results[0].cell.ranks > 1:
        return f"Communication limits {listed(first.cells)}. {first.remedy}"
    return f"The main cause is {first.id}, in {listed(first.cells)}. {first.remedy}"


def conclusion(results: list[CellResult], found: list[Reason], next_step: str) -> str:
    confirmed, main = {reason.id for reason in found if reason.confirmed}, main_cause(results, found)
    hints = [reason.id for reason in found if reason.id not in confirmed]
    if not hints or (main and results[0].cell.ranks == 1):
        return main
    return f"{main} The figures suggest {listed(hints, 'or')}. {next_step}".strip()


def _line(result: CellResult, cause: Cause) -> str:
    parts, step = [f"{result.label}: {cause.evidence}"], result.timing.step_seconds
    if cause.seconds and step:
        parts.append(f"It costs {duration(cause.seconds)} a step ({percent(min(cause.seconds / step, 1))}).")
    if cause.expectation:
        parts.append(f"Expect: {cause.expectation}")
    return " ".join(parts)
