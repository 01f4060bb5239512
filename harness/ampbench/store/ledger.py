"""Which rounds of a plan are done, which cells have dropped out, and what is left to do."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from ampbench.decoding import decode
from ampbench.messages.outcome import Outcome
from ampbench.plan.cell import Cell, Plan
from ampbench.store.records import AUDIT, Record, finished_records

MOST_FITTED_ROUNDS = 40
SLOW_CELL_SECONDS = 5.0  # in a round. Such cells get one round fewer, to keep a default run under 2 minutes
# Signals that come from outside. A crash's would only come again.
STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP")
KILL_SIGNAL = "SIGKILL"


@dataclass
class Ledger:
    plan: Plan
    seconds: dict[str, dict[int, float]] = field(default_factory=dict)  # by comparison, then round
    dropped: dict[str, str] = field(default_factory=dict)  # each cell's status
    # By cell: the rounds that it was in, and those that a busy machine may have cost it.
    took_part: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    to_retry: dict[str, set[int]] = field(default_factory=dict)
    raised: set[str] = field(default_factory=set)  # the cells that dropped out with an exception
    sources: dict[str, str] = field(default_factory=dict)  # digests of what the user's code imported

    @classmethod
    def read(cls, folder: Path, plan: Plan) -> "Ledger":
        ledger = cls(plan)
        for record in finished_records(folder):
            ledger.note(record)
        return ledger

    def note(self, record: Record) -> None:
        if record["kind"] == "round":
            self.seconds.setdefault(record["comparison_id"], {})[record["round"]] = record["seconds"]
            return
        cell_id, number = record["cell_id"], record["round"]
        if record["kind"] == "user_code":
            self.sources = record["sources"] | self.sources
            return
        self.took_part[cell_id].add(number)
        if record["kind"] in ("worker", "audit") and not (outcome := decode(record, Outcome)).ok:
            if number != AUDIT:
                self.dropped[cell_id] = outcome.status
                if outcome.traceback:
                    self.raised.add(cell_id)
            if cell_id in self.plan.cell and _may_pass(outcome, self.plan.cell[cell_id]):
                self.to_retry.setdefault(cell_id, set()).add(number)

    def raised_beside(self, live: list[Cell]) -> list[Cell]:
        """Gives the cells that raised while their baseline ran. An audit may find out why."""
        others = self.plan.comparisons()[live[0].comparison_id] if live[0].role == "baseline" else []
        return [cell for cell in others if cell.cell_id in self.raised and not cell.devices]

    def reopened(self) -> "Ledger":
        """Lets the cells that were killed, timed out or ran out of room back in, where they left."""
        for cell_id, numbers in self.to_retry.items():
            self.dropped.pop(cell_id, None)
            self.took_part[cell_id] -= numbers
        self.to_retry = {}
        return self

    def rounds_of(self, cells: list[Cell]) -> int:
        """With `cell_seconds`, the count goes by how long the first rounds took, never by their results."""
        comparison_id = cells[0].comparison_id
        if cells[0].guides_search:
            return 1
        planned, spent = self.plan.rounds_of(comparison_id), self.seconds.get(comparison_id, {})
        first = [spent[number] for number in range(1, planned + 1) if number in spent]
        if not self.plan.cell_seconds or not first:
            return planned
        cost = median(first) / sum(not cell.unsupported for cell in cells)
        fewest = planned - 1 if cost > SLOW_CELL_SECONDS else planned
        return max(fewest, min(int(self.plan.cell_seconds / cost), MOST_FITTED_ROUNDS), *spent)

    def pending(self) -> Iterator[tuple[int, list[Cell]]]:
        """Round 1 of every comparison comes first, so that drift treats them alike. Audits come last.

        A round that lacks a live cell is repeated whole, since its cells are compared with each other.
        """
        comparisons = self.plan.comparisons().values()
        number = 1
        while due := [cells for cells in comparisons if number <= self.rounds_of(cells)]:
            yield from self._unfinished(number, due)
            number += 1
        if self.plan.audit:
            audited = [cells for cells in comparisons if cells[0].audited and not cells[0].is_supporting]
            yield from self._unfinished(AUDIT, audited)

    @property
    def complete(self) -> bool:
        return not self.plan.growing and next(self.pending(), None) is None

    @property
    def search_is_interrupted(self) -> bool:
        """Planning on from an interrupted search would take an interruption for a result."""
        return any(self.plan.cell[cell_id].guides_search for cell_id in self.to_retry)

    def _unfinished(self, number: int, comparisons: list[list[Cell]]) -> Iterator[tuple[int, list[Cell]]]:
        for cells in comparisons:
            live = [cell for cell in cells if not cell.unsupported and cell.cell_id not in self.dropped]
            live = [cell for cell in live if number == AUDIT or not cell.untimed]
            if any(number not in self.took_part[cell.cell_id] for cell in live):
                yield number, live


def _may_pass(failure: Outcome, cell: Cell) -> bool:
    """Whether the failure need not happen again."""
    if failure.signal in STOP_SIGNALS or failure.met_a_full_disk:
        return True
    seeks_a_limit = cell.guides_search and cell.series  # reaching it is then the result
    return not seeks_a_limit and (failure.status in ("oom", "timeout") or failure.signal == KILL_SIGNAL)
