"""What the terminal and the page both say about a run as a whole."""

from itertools import chain
from typing import NamedTuple

from ampbench.plan.cell import Cell
from ampbench.store.manifest import Manifest
from ampbench.store.record_types import AuditRecord, WorkerRecord
from ampbench.store.stored_run import StoredRun
from ampbench.text import counted, listed

UNDER_CUDAS_RULES = (
    "This ran on the CPU under CUDA's autocast rules. A GPU's kernels may still round differently."
)
UNFINISHED = "The run is unfinished, and the figures are from its finished rounds. --resume completes it."


class Failure(NamedTuple):
    logs: list[str]
    traceback: str


def notices(run: StoredRun, cpu_caveat: str, with_cause: bool) -> list[str]:
    plan, found = run.manifest.plan, []
    began = run.has("worker") or run.has("audit")
    if began and not any(device.accelerator for device in plan.devices.values()):
        why = plan.no_accelerator if with_cause else ""
        if any(cell.autocast_rules for cell in plan.cells):
            cpu_caveat = UNDER_CUDAS_RULES
            why += " For the CPU's own rules, pass --device cpu." if why else ""
        found.append(f"{cpu_caveat} {why}".strip())
    if plan.left_out:
        names = listed(plan.left_out)
        found.append(
            f"This CPU only emulates {names}, which was therefore left out. To time it, name it with -p."
        )
    if chips := [name for name, device in plan.devices.items() if device.emulated]:
        found.append(
            f"The host's CPU did the arithmetic of {listed(chips)}, which says nothing of a chip's speed."
        )
    if crowded := [cell for cell in plan.cells if _short_of_cores(cell, run.manifest)]:
        found.append(f"{crowded[0].ranks} ranks had fewer cores than that, so they could not scale.")
    if plan.images and plan.images.strays:
        found.append(f"Left out of --data, as not JPEG, PNG or BMP: {counted(plan.images.strays, 'file')}.")
    return found if run.complete else [*found, UNFINISHED]


def _short_of_cores(cell: Cell, manifest: Manifest) -> bool:
    cores = manifest.machine_of(cell).get("cores")
    return bool(cores and not cell.unsupported and cell.ranks // manifest.plan.nodes > int(cores))


def failures(run: StoredRun) -> list[Failure]:
    """An error in a model's file fails every cell alike, and is shown once."""
    logs: dict[str, dict[str, None]] = {}
    ended: list[WorkerRecord | AuditRecord] = [*chain(*run.by_cell("worker", WorkerRecord).values())]
    for record in [*ended, *run.audit_of.values()]:
        cell = run.manifest.plan.cell[record.cell_id]
        if record.status in ("ok", "unsupported") or (record.status == "oom" and cell.guides_search):
            continue
        audit, baseline = run.audit_of.get(cell.cell_id), run.audit_of.get(cell.baseline_id)
        # A finding then gives the line, and the log has the traceback.
        is_explained = audit and audit.raised and baseline and baseline.ok
        logs.setdefault("" if is_explained else record.traceback or "", {})[str(record.log)] = None
    return [Failure(list(paths), traceback) for traceback, paths in logs.items()]
