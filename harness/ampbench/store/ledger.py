"""Which rounds of a plan are done, which cells have dropped out, and what is left to do."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from ampbench.plan.cell import SEARCH, SPLIT, Cell, Plan
from ampbench.store.records import AUDIT, Record, finished_records

MOST_FITTED_ROUNDS = 40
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
        cell_id = record["cell_id"]
        self.took_part[cell_id].add(record["round"])
        if record["kind"] == "worker" and record["status"] != "ok":
            self.dropped[cell_id] = record["status"]
        if record["kind"] in ("worker", "audit") and self._may_pass(record):
            self.to_retry.setdefault(cell_id, set()).add(record["round"])

    def reopened(self) -> "Ledger":
        """Lets the cells that were killed, timed out or ran out of memory back in, where they left."""
        for cell_id, numbers in self.to_retry.items():
            self.dropped.pop(cell_id, None)
            self.took_part[cell_id] -= numbers
        self.to_retry = {}
        return self

    def rounds_of(self, cells: list[Cell]) -> int:
        """With `cell_seconds`, the count goes by how long the first rounds took, never by their results."""
        comparison_id = cells[0].comparison_id
        if cells[0].stage == SEARCH:
            return 1
        planned, spent = self.plan.rounds_of(comparison_id), self.seconds.get(comparison_id, {})
        first = [spent[number] for number in range(1, planned + 1) if number in spent]
        if not self.plan.cell_seconds or not first:
            return planned
        budget = self.plan.cell_seconds * sum(not cell.unsupported for cell in cells)
        return max(planned, min(int(budget / median(first)), MOST_FITTED_ROUNDS), *spent)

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
            audited = [cells for cells in comparisons if cells[0].audited]
            yield from self._unfinished(
                AUDIT, [each for each in audited if each[0].stage not in (SEARCH, SPLIT)]
            )

    @property
    def complete(self) -> bool:
        return not self.plan.growing and next(self.pending(), None) is None

    @property
    def search_is_interrupted(self) -> bool:
        """If so, planning on from it would take an interruption for a result."""
        return any(self.plan.cell[cell_id].stage == SEARCH for cell_id in self.to_retry)

    def _unfinished(self, number: int, comparisons: list[list[Cell]]) -> Iterator[tuple[int, list[Cell]]]:
        for cells in comparisons:
            live = [cell for cell in cells if not cell.unsupported and cell.cell_id not in self.dropped]
            if any(number not in self.took_part[cell.cell_id] for cell in live):
                yield number, live

    def _may_pass(self, record: Record) -> bool:
        """Whether it is a failure that need not happen again."""
        cell = self.plan.cell.get(record["cell_id"])
        if cell is None or record["status"] == "ok":
            return False
        if record.get("signal") in STOP_SIGNALS:
            return True
        seeks_a_limit = cell.stage == SEARCH and cell.series  # reaching it is then the result
        return not seeks_a_limit and (
            record["status"] in ("oom", "timeout") or record.get("signal") == KILL_SIGNAL
        )
