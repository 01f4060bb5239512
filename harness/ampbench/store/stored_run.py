"""A run folder's finished rounds: as typed records for the analysis, and as pandas tables for users."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import pandas as pd

from ampbench.decoding import decode
from ampbench.errors import UsageError
from ampbench.store.ledger import Ledger
from ampbench.store.manifest import read_manifest
from ampbench.store.record_types import AuditRecord, Stamp
from ampbench.store.records import RECORDS, Record, finished_records

Typed = TypeVar("Typed", bound=Stamp)
KEYS = ["cell_id", "round", "rank", "node", "device", "time"]
# What a kind's table has even if it is empty.
COLUMNS = {
    "worker": [*KEYS, "status", "reason", "traceback", "log", "schedule"],
    "block": [*KEYS, "steps", "samples", "seconds", "finite", "loss", "loss_scale", "skipped_steps"],
    "sample": [*KEYS, "window", "elapsed", "edge"],
    "audit": [*KEYS, "status", "reason", "traceback", "log"],
    "epoch": [*KEYS, "epoch", "seconds", "steps", "loss", "finite", "skipped_steps", "accuracy"],
    "experiment": [*KEYS, "failures"],
    "evaluation": [*KEYS, "number", "kept", "coverage"],
    "pace": [*KEYS, "phase", "steps", "samples", "seconds"],
    "missing": [*KEYS, "reading", "reason"],
}


def _table(kind: str) -> "cached_property[pd.DataFrame]":
    return cached_property(lambda run: run.table(kind))


class StoredRun:
    workers, blocks, telemetry, audits = _table("worker"), _table("block"), _table("sample"), _table("audit")
    epochs, experiments, evaluations = _table("epoch"), _table("experiment"), _table("evaluation")
    paces, missing = _table("pace"), _table("missing")

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, read_manifest(folder)
        ledger = Ledger(self.manifest.plan)
        self._records: dict[str, list[Record]] = defaultdict(list)
        for record in sorted(finished_records(folder), key=lambda record: record["round"]):
            ledger.note(record)
            self._records[record.pop("kind")].append(record)
        self.complete = ledger.complete
        self.to_retry = sorted(ledger.to_retry)  # the cells that --resume would try again

    def has(self, kind: str) -> bool:
        return bool(self._records[kind])

    def by_cell(self, kind: str, as_type: type[Typed]) -> dict[str, list[Typed]]:
        """Gives them in the order of their rounds. A cell with none gives an empty list."""
        found: dict[str, list[Typed]] = defaultdict(list)
        for record in self._records[kind]:
            try:
                found[record["cell_id"]].append(decode(record, as_type))
            except (KeyError, TypeError, ValueError) as error:
                raise UsageError(
                    f"One of the {kind} records in {self.folder / RECORDS} is damaged: {error!r}"
                ) from None
        return found

    @cached_property
    def audit_of(self) -> dict[str, AuditRecord]:
        return {cell_id: audits[-1] for cell_id, audits in self.by_cell("audit", AuditRecord).items()}

    def samples_of(self, cell_id: str) -> pd.DataFrame:
        """They are a table, since each collector plugin adds readings of its own."""
        return self.telemetry.iloc[self._sample_positions.get(cell_id, [])]

    @cached_property
    def _sample_positions(self) -> dict[str, list[int]]:
        return dict(self.telemetry.groupby("cell_id").indices)

    def table(self, kind: str) -> pd.DataFrame:
        table, columns = pd.DataFrame(self._records[kind]), COLUMNS.get(kind, KEYS)
        return table.reindex(columns=[*columns, *(name for name in table if name not in columns)])
