"""What the terminal and the page both say about a run as a whole."""

from typing import NamedTuple

from ampbench.plan.cell import SEARCH, Cell
from ampbench.store.manifest import Manifest
from ampbench.store.record_types import AuditRecord, WorkerRecord
from ampbench.store.stored_run import StoredRun
from ampbench.text import counted, listed

NO_GPU = "No NVIDIA GPU can be used. "


class Failure(NamedTuple):
    logs: list[str]
    traceback: str


def notices(run: StoredRun, cpu_caveat: str) -> list[str]:
    plan = run.manifest.plan
    found = []
    began = run.has("worker") or run.has("audit")
    if began and not any(device.accelerator for device in plan.devices.values()):
        why = plan.no_accelerator
        if any(cell.autocast_rules for cell in plan.cells):
            cpu_caveat = (
                "This ran on the CPU under CUDA's autocast rules. A GPU's kernels may still round "
                "differently."
            )
            why += " For the CPU's own rules, pass --device cpu." if why else ""
        found.append(f"{cpu_caveat} {why.removeprefix(NO_GPU)}".strip())
    if plan.left_out:
        names = listed(plan.left_out)
        found.append(
            f"This CPU only emulates {names}, which was therefore left out. To time it, name it with -p."
        )
    if emulated := [name for name, device in plan.devices.items() if device.emulated]:
        found.append(
            f"The host's CPU did the arithmetic of {listed(emulated)}, which says nothing of a chip's speed."
        )
    if crowded := [cell for cell in plan.cells if _short_of_cores(cell, run.manifest)]:
        found.append(f"{crowded[0].ranks} ranks had fewer cores than that, so they could not scale.")
    if plan.images and plan.images.strays:
        found.append(f"Left out of --data, as not JPEG, PNG or BMP: {counted(plan.images.strays, 'file')}.")
    if not run.complete:
        found.append(
            "The run is unfinished, and the figures are from its finished rounds. --resume completes it."
        )
    return found


def _short_of_cores(cell: Cell, manifest: Manifest) -> bool:
    cores = manifest.machine_of(cell).get("cores")
    return bool(cores and not cell.unsupported and cell.ranks // manifest.plan.nodes > int(cores))


def failures(run: StoredRun) -> list[Failure]:
    """An error in a model's file fails every cell alike, and is shown once."""

    def explained(audit: AuditRecord) -> bool:
        """A finding then gives its line, and the log has its traceback."""
        baseline = run.audit_of.get(run.manifest.plan.cell[audit.cell_id].baseline_id)
        return bool(baseline and baseline.ok)

    attempts = [each for workers in run.by_cell("worker", WorkerRecord).values() for each in workers]
    logs: dict[str, dict[str, None]] = {}
    ended: list[WorkerRecord | AuditRecord] = [*attempts, *run.audit_of.values()]
    for each in ended:
        found_a_limit = each.status == "oom" and run.manifest.plan.cell[each.cell_id].stage == SEARCH
        if each.status not in ("ok", "unsupported") and not found_a_limit:
            is_explained = bool(
                (audit := run.audit_of.get(each.cell_id)) and audit.raised and explained(audit)
            )
            logs.setdefault("" if is_explained else each.traceback or "", {})[str(each.log)] = None
    return [Failure(list(paths), traceback) for traceback, paths in logs.items()]
