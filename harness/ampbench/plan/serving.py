"""The cells that serving adds: pruned ones, and one for the precision that a model came in."""

from dataclasses import replace

from ampbench.messages.serving import Arrival
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.comparison import regrouped
from ampbench.plan.scripts import with_cells
from ampbench.protocols.device import Device
from ampbench.protocols.precision import INT8, INT8_FORMAT, SERVING_PRECISIONS

SPARSE_CAPABILITY = 8.0


def pruned(dense: Cell, sparsity: str, device: Device) -> Cell:
    refusal = None
    if dense.framework != "torch" or dense.mode == "train" or not dense.audited:
        refusal = "--sparsity is for the linear layers of a PyTorch model, with --mode infer."
    untimed = None
    if (
        device.kind != "cuda"
        or float(device.facts.get("compute capability", SPARSE_CAPABILITY)) < SPARSE_CAPABILITY
    ):
        untimed = "2:4 kernels need an NVIDIA GPU of compute capability 8.0 or later, so it was not timed."
    elif dense.format not in ("fp16", "bf16"):
        untimed = "PyTorch's 2:4 kernels are for fp16 and bf16, so it was not timed."
    return replace(
        dense,
        cell_id=f"{dense.cell_id}-sparse",
        role="candidate",
        variant=sparsity,
        options=dense.options | {"sparsity": sparsity},
        unsupported=dense.unsupported or refusal,
        untimed=untimed,
    )


def with_own_precision(plan: Plan, cells: list[Cell], arrival: Arrival) -> Plan:
    """A model that came halved or quantised is measured as it is. With no fp32 form, it is the only cell."""
    if not (precision := SERVING_PRECISIONS.get(arrival.precision)):
        return plan
    as_it_is = replace(cells[0], precision=precision.name, runs_as=precision.name, format=precision.format)
    if not arrival.can_be_widened:
        changed = regrouped([as_it_is], as_it_is.comparison_id)
    elif any(cell.label == precision.name for cell in cells):
        return plan
    else:
        cell_id = f"{as_it_is.comparison_id}-{precision.name}"
        changed = [*cells, replace(as_it_is, cell_id=cell_id, role="candidate")]
    return replace(with_cells(plan, cells, changed), formats=plan.formats | {INT8.format: INT8_FORMAT})
