"""The cells that are made from others: by an option, or by what a first look at the target showed."""

from collections.abc import Iterator
from dataclasses import replace

from ampbench.messages.scripts import OWN, ScriptSurvey
from ampbench.messages.timing import OwnPrecision
from ampbench.options.declared.devices import COMM_PRECISION
from ampbench.options.declared.speed import SPARSITY
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.comparison import Comparison, regrouped, why_not_timed, with_recipe
from ampbench.protocols.device import Device
from ampbench.protocols.precision import INT8, INT8_FORMAT, SERVING_PRECISIONS
from ampbench.protocols.recipe import Recipe

SPARSE_CAPABILITY = 8.0


def with_variants(cells: list[Cell], recipe: Recipe | None, comparison: Comparison) -> Iterator[Cell]:
    """Gives each cell, and after it those that --comm-precision and --sparsity make of it."""
    wires, sparsity = comparison.request[COMM_PRECISION] or (), comparison.request[SPARSITY]
    tuned = [
        replace(with_recipe(cell, recipe.keep_fp32), edits=recipe.edits)
        for cell in cells
        if recipe and cell.precision == recipe.precision
    ]
    for cell in cells + tuned:
        yield cell
        if cell.ranks > 1 and cell.role != "control":
            yield from (_compressed(cell, wire) for wire in wires if wire != cell.comm_precision)
        if sparsity and cell.role in ("baseline", "candidate") and not cell.variant:
            yield _pruned(cell, sparsity, comparison.device)


def _compressed(plain: Cell, wire: str) -> Cell:
    varied = _variant(plain, f"{wire}-comm", f"{wire} comm")
    return replace(varied, reference_id=None, comm_precision=wire, uncompressed_id=plain.cell_id)


def _pruned(dense: Cell, sparsity: str, device: Device) -> Cell:
    if dense.framework != "torch" or dense.mode == "train" or not dense.audited:
        dense = dense.refused("--sparsity is for the linear layers of a PyTorch model, with --mode infer.")
    capability, untimed = float(device.facts.get("compute capability", SPARSE_CAPABILITY)), None
    if device.kind != "cuda" or capability < SPARSE_CAPABILITY:
        untimed = "2:4 kernels need an NVIDIA GPU of compute capability 8.0 or later, so it was not timed."
    elif dense.format not in ("fp16", "bf16"):
        untimed = "PyTorch's 2:4 kernels are for fp16 and bf16, so it was not timed."
    options = dense.options | {"sparsity": sparsity}
    return replace(_variant(dense, "sparse", sparsity), options=options, untimed=untimed)


def _variant(plain: Cell, suffix: str, variant: str) -> Cell:
    return replace(plain, cell_id=f"{plain.cell_id}-{suffix}", role="candidate", variant=variant)


def with_survey(plan: Plan, own: list[Cell], survey: ScriptSurvey, own_is_named: bool) -> Plan:
    """Gives the plan what the script's first steps showed: its mode, its batch size and its own AMP."""
    survey = replace(survey, batch_size=survey.samples or survey.batch_size)
    cells = [
        replace(cell, mode=survey.mode, batch_size=survey.batch_size or 1, script=survey) for cell in own
    ]
    if (survey.own_format or own_is_named) and not cells[0].chosen_as:
        as_written = _as_written(cells, survey.own_format)
        cells.append(replace(as_written, untimed=why_not_timed(as_written, plan.devices_of(as_written))))
    return plan.with_cells(own, cells)


def _as_written(cells: list[Cell], own_format: str | None) -> Cell:
    reference_id = next((cell.cell_id for cell in cells if cell.role == "reference"), None)
    cell_id = f"{cells[0].comparison_id}-{OWN}"
    candidate = replace(cells[0], cell_id=cell_id, role="candidate", reference_id=reference_id)
    # If it has shown no AMP, either 16-bit type will count as some.
    return replace(candidate, precision=OWN, runs_as=OWN, format=own_format or "bf16")


def expected_cells(plan: Plan) -> tuple[Cell, ...]:
    """For a dry run. Only starting a script shows whether it has AMP of its own, so that is assumed."""
    for cells in plan.comparisons().values():
        if cells[0].target.shows_its_steps and not cells[0].chosen_as:
            plan = plan.with_cells(cells, [*cells, _as_written(cells, None)])
    return plan.cells


def with_own_precision(plan: Plan, cells: list[Cell], came_as: OwnPrecision) -> Plan:
    """A model that came halved or quantised is measured as it is. With no fp32 form, it is the only cell."""
    if not (precision := SERVING_PRECISIONS.get(came_as.precision)):
        return plan
    as_it_is = replace(cells[0], precision=precision.name, runs_as=precision.name, format=precision.format)
    if not came_as.can_be_widened:
        changed = regrouped([as_it_is], as_it_is.comparison_id)
    elif any(cell.label == precision.name for cell in cells):
        return plan
    else:
        cell_id = f"{as_it_is.comparison_id}-{precision.name}"
        changed = [*cells, replace(as_it_is, cell_id=cell_id, role="candidate")]
    return replace(plan.with_cells(cells, changed), formats=plan.formats | {INT8.format: INT8_FORMAT})
