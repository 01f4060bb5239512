"""Raw records: a file of JSON lines for each attempt at each round of each comparison."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ampbench.errors import UsageError
from ampbench.plan.cell import SEARCH, SPLIT, Cell, Plan
from ampbench.store.folder import LOGS

RECORDS = "records"
AUDIT = 0  # the round number of a comparison's audit
Record = dict[str, Any]


class RoundWriter:
    """Appends records as they arrive. A round counts only once `finish` has marked it."""

    def __init__(
        self, folder: Path, comparison_id: str, number: int, note: Callable[[Record], None] = lambda _: None
    ) -> None:
        self._note = note
        self.folder = folder
        self.number = number
        self._comparison_id = comparison_id
        directory = folder / RECORDS / comparison_id
        directory.mkdir(parents=True, exist_ok=True)
        self._stem = name = "audit" if number == AUDIT else f"round-{number}"
        attempt = 1
        while (directory / f"{self._stem}.jsonl").exists():
            attempt += 1
            self._stem = f"{name}-attempt-{attempt}"
        self._file = (directory / f"{self._stem}.jsonl").open("x", encoding="utf-8", buffering=1)

    def log_name(self, cell: Cell) -> str:
        return f"{LOGS}/{cell.cell_id}.{self._stem}.log"

    def write(self, cell: Cell, kind: str, fields: Record) -> None:
        self._append(
            kind, {"cell_id": cell.cell_id, "rank": 0, "node": 0, "device": cell.device_id, **fields}
        )

    def finish(self, seconds: float) -> None:
        self._append("round", {"comparison_id": self._comparison_id, "seconds": seconds})
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _append(self, kind: str, fields: Record) -> None:
        record = {"kind": kind, "round": self.number, "time": round(time.time(), 3), **fields}
        finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
        self._file.write(json.dumps(finite, separators=(",", ":"), default=float) + "\n")
        self._note(record)


def finished_records(folder: Path) -> Iterator[Record]:
    """The records of every finished round. Half-finished attempts stay on disk, and are not used."""
    for path in sorted((folder / RECORDS).glob("*/*.jsonl")):
        # What follows the last newline was cut off in mid-write.
        lines = path.read_bytes().split(b"\n")[:-1]
        records = [_parse(line, path, number) for number, line in enumerate(lines, start=1) if line.strip()]
        if records and records[-1]["kind"] == "round":
            yield from records


def _parse(line: bytes, path: Path, number: int) -> Record:
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    if not isinstance(record, dict) or "kind" not in record:
        raise UsageError(
            f"{path} is damaged at line {number}. Delete that file, and --resume repeats its round."
        )
    return record


@dataclass
class Ledger:
    """Which rounds of a plan are done, and which cells have dropped out."""

    plan: Plan
    seconds: dict[str, dict[int, float]] = field(default_factory=dict)  # by comparison, then round
    dropped: dict[str, str] = field(default_factory=dict)  # each cell's status

    @classmethod
    def read(cls, folder: Path, plan: Plan) -> "Ledger":
        ledger = cls(plan)
        for record in finished_records(folder):
            ledger.note(record)
        return ledger

    def note(self, record: Record) -> None:
        if record["kind"] == "round":
            self.seconds.setdefault(record["comparison_id"], {})[record["round"]] = record["seconds"]
        elif record["kind"] == "worker" and record["status"] != "ok":
            self.dropped[record["cell_id"]] = record["status"]

    def pending(self) -> Iterator[tuple[int, list[Cell]]]:
        """Round 1 of every comparison comes first, so that drift treats them alike. Audits come last."""
        comparisons = self.plan.comparisons()
        for number in [
            *range(1, max([self.plan.rounds, *self.plan.more_rounds.values()]) + 1),
            *[AUDIT] * self.plan.audit,
        ]:
            for comparison_id, cells in comparisons.items():
                live = [cell for cell in cells if not cell.unsupported and cell.cell_id not in self.dropped]
                stage = cells[0].stage
                last = 1 if stage == SEARCH else self.plan.rounds_of(comparison_id)
                wanted = (
                    cells[0].audited and stage not in (SEARCH, SPLIT) if number == AUDIT else number <= last
                )
                if live and wanted and number not in self.seconds.get(comparison_id, {}):
                    yield number, live

    @property
    def complete(self) -> bool:
        return not self.plan.growing and next(self.pending(), None) is None
