"""Which cells can be forecast, and at what size."""

from collections.abc import Collection
from dataclasses import replace

from ampbench import plugins
from ampbench.options.declared.work import BATCH_SIZE, SHAPE
from ampbench.options.request import Request
from ampbench.plan.cell import Cell, Plan

# No published pair has any other, so nothing could say how wrong its forecast is.
PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "fp16-pure", "bf16-pure")


def is_pytorch_step(cell: Cell) -> bool:
    return cell.framework == "torch" and cell.mode != "solve" and not cell.target.is_exported


def may_be_fake(cell: Cell, plan: Plan) -> bool:
    """Code that may change things for good must not save or send fake weights."""
    return cell.builder not in plan.file_digests or not (plan.allow_writes or plan.allow_network)


def chosen_sizes(request: Request, cell: Cell) -> list[str]:
    """Names the sizes that the user gave."""
    own = request.for_workload(cell.workload)
    return [*(own[SHAPE] or ()), *([BATCH_SIZE.name] if own[BATCH_SIZE] else [])]


def at_a_cards_size(cell: Cell, plan: Plan, chosen: Collection[str]) -> Cell:
    """A CPU gets a small size of a built-in workload by default, which nobody would run on a card."""
    workload = (
        None if cell.builder in plan.file_digests else plugins.workloads.get(cell.workload.partition(":")[0])
    )
    if not workload:
        return cell
    shape = {**workload.standard.shape, **{key: size for key, size in cell.shape.items() if key in chosen}}
    batch_size = cell.batch_size if BATCH_SIZE.name in chosen else workload.standard.batch_size
    return replace(cell, batch_size=batch_size, shape=shape)
