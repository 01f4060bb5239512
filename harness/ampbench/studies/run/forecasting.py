"""The forecast that goes with a run: for a common card if there was none, or for the card that ran it."""

from dataclasses import replace

from ampbench.devices.nvidia.cards import data_sheet, data_sheet_of
from ampbench.options.request import Request
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.forecasts import PRECISIONS, at_a_cards_size, chosen_sizes, is_pytorch_step
from ampbench.runner.cells.base import Round
from ampbench.runner.forecasting import record_forecast

COMMON_CARD = "A100"
SECONDS = 15.0  # after which a run goes without its forecast
FOR_A_CARD = (
    "forecast"  # in a plan's study_options: the comparison to forecast, and the sizes that were chosen
)


def with_forecast(plan: Plan, request: Request) -> Plan:
    first = next(filter(_is_plain, plan.cells), None)
    if not plan.no_accelerator or not first:
        return plan
    wanted = {"comparison_id": first.comparison_id, "chosen": chosen_sizes(request, first)}
    return replace(plan, study_options=plan.study_options | {FOR_A_CARD: wanted})


def add_forecast(current: Round) -> None:
    """Its workers have ids of their own, so whatever happens to them leaves the run's cells as they are."""
    plan = current.launcher.plan
    cells = [cell for cell in current.cells if _is_plain(plan.cell[cell.cell_id])]
    if not cells or (baseline := cells[0]).role != "baseline":
        return
    wanted = plan.study_options.get(FOR_A_CARD, {})
    if wanted.get("comparison_id") == baseline.comparison_id:
        card, baseline = data_sheet(COMMON_CARD), at_a_cards_size(baseline, plan, wanted["chosen"])
        name = next(
            (cell.precision for cell in reversed(cells) if cell.precision in ("fp16", "bf16")), "bf16"
        )
        cells = [baseline, replace(baseline, precision=name, runs_as=name, format=name)]
    elif own := data_sheet_of(plan.devices[baseline.device]):
        card = own
    else:
        return
    apart = [replace(cell, cell_id=f"{baseline.comparison_id}-forecast-{cell.precision}") for cell in cells]
    record_forecast(current, apart, [card], SECONDS)


def _is_plain(cell: Cell) -> bool:
    is_varied = cell.stage or cell.devices or cell.variant or cell.options.get("compile", "off") != "off"
    return is_pytorch_step(cell) and cell.precision in PRECISIONS and not (is_varied or cell.unsupported)
