"""A run folder as pandas tables."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ampbench.store.ledger import Ledger
from ampbench.store.manifest import Manifest, read_manifest
from ampbench.store.records import Record, finished_records

KEYS = ["cell_id", "round", "rank", "node", "device", "time"]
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
    "cuda_audit": [*KEYS, "status", "reason", "traceback", "log"],
}


@dataclass(frozen=True, repr=False, eq=False)
class StoredRun:
    folder: Path
    manifest: Manifest
    complete: bool
    workers: pd.DataFrame  # one row for each cell in each round
    blocks: pd.DataFrame
    telemetry: pd.DataFrame
    missing: pd.DataFrame  # why a reading could not be had
    audits: pd.DataFrame  # one row a cell
    epochs: pd.DataFrame
    experiments: pd.DataFrame
    evaluations: pd.DataFrame
    paces: pd.DataFrame  # the blocks that a cell with several workers is held against
    cuda_audits: pd.DataFrame  # of the cells that showed a fault on a CPU, again under CUDA's rules
    to_retry: list[str]  # the cells that --resume would try again


def read_run(folder: Path) -> StoredRun:
    manifest = read_manifest(folder)
    ledger = Ledger(manifest.plan)
    rows: dict[str, list[Record]] = defaultdict(list)
    for record in finished_records(folder):
        ledger.note(record)
        rows[record.pop("kind")].append(record)
    tables = {kind: _table(rows[kind], columns) for kind, columns in COLUMNS.items()}
    return StoredRun(
        folder,
        manifest,
        ledger.complete,
        workers=tables["worker"],
        blocks=tables["block"],
        telemetry=tables["sample"],
        missing=tables["missing"],
        audits=tables["audit"],
        epochs=tables["epoch"],
        experiments=tables["experiment"],
        evaluations=tables["evaluation"],
        paces=tables["pace"],
        cuda_audits=tables["cuda_audit"],
        to_retry=sorted(ledger.to_retry),
    )


def _table(rows: list[Record], columns: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    table = table.reindex(columns=[*columns, *(name for name in table if name not in columns)])
    return table.sort_values("round", kind="stable", ignore_index=True)
