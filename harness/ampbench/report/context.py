"""What the terminal and the page both say about a run as a whole."""

from typing import NamedTuple

import pandas as pd

from ampbench.plan.cell import SEARCH, Cell, Plan
from ampbench.store.manifest import Manifest
from ampbench.store.tables import StoredRun
from ampbench.text import counted, listed


class Failure(NamedTuple):
    logs: list[str]
    traceback: str


def notices(run: StoredRun) -> list[str]:
    plan = run.manifest.plan
    found, audited = [], any(cell.audited for cell in plan.cells)
    began = not (run.workers.empty and run.audits.empty)
    if began and not any(device.accelerator for device in plan.devices.values()):
        found.append(f"{_on_the_cpu(plan)} {plan.no_accelerator}".strip())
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
    if plan.study in ("run", "sweep") and audited and run.audits.empty and not run.blocks.empty:
        found.append("No audit was made, so whether AMP engaged and its numbers are right is not known.")
    if plan.study == "watch":
        found.append("Figures cover each whole command, start-up included. Its numbers were not audited.")
    if plan.images and plan.images["strays"]:
        found.append(
            f"Left out of --data, as not JPEG, PNG or BMP: {counted(plan.images['strays'], 'file')}."
        )
    if not run.complete:
        found.append(
            "The run is unfinished, and the figures are from its finished rounds. --resume completes it."
        )
    return found


def _on_the_cpu(plan: Plan) -> str:
    if any(cell.autocast_rules for cell in plan.cells):
        return "This ran on the CPU under CUDA's autocast rules. A GPU's kernels may still round differently."
    if plan.rounds:
        return "This ran on the CPU, and says nothing of speed on a GPU."
    caution = "This ran on the CPU, and a GPU's kernels may round differently."
    if any(cell.framework == "torch" for cell in plan.cells):
        caution += " PyTorch's autocast has other rules on a GPU; --as cuda follows them."
    return caution


def _short_of_cores(cell: Cell, manifest: Manifest) -> bool:
    cores = manifest.machine_of(cell).get("cores")
    return bool(cores and not cell.unsupported and cell.ranks // manifest.plan.nodes > int(cores))


def failures(run: StoredRun) -> list[Failure]:
    """An error in a model's file fails every cell alike, and is shown once."""
    workers = pd.concat(
        [
            table[["cell_id", "status", "traceback", "log"]].astype(object)
            for table in (run.workers, run.audits)
        ]
    )
    searched = workers["cell_id"].isin(
        [cell.cell_id for cell in run.manifest.plan.cells if cell.stage == SEARCH]
    )
    failed = workers[
        ~workers["status"].isin(["ok", "unsupported"]) & ~(searched & (workers["status"] == "oom"))
    ]
    logs: dict[str, list[str]] = {}
    for traceback, log in zip(failed["traceback"].fillna(""), failed["log"], strict=True):
        if log not in logs.setdefault(traceback, []):
            logs[traceback].append(log)
    return [Failure(paths, traceback) for traceback, paths in logs.items()]
