"""Plans a run, and adds to it while --tuned searches or --within is not met."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ampbench.errors import UsageError
from ampbench.options.declared.speed import TUNED
from ampbench.options.declared.timing import ROUNDS, SECONDS, WITHIN
from ampbench.options.declared.work import CONTROL
from ampbench.options.request import Request
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.placement import check_one_device
from ampbench.runner.procedure import Procedure
from ampbench.studies import within
from ampbench.studies.run import forecasting, speed_search
from ampbench.studies.search import results_so_far

if TYPE_CHECKING:
    from ampbench.runner.audits.capture import Capture

SHORT_ROUND_SECONDS, CELL_SECONDS = 0.4, 12.0


class RunProcedure(Procedure):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.adds_models_precision = not request[TUNED]

    def plan(self) -> Plan:
        request = self.request
        if request[TUNED]:
            check_one_device(TUNED.flag, request)
            if request[CONTROL]:
                raise UsageError("--tuned is for ampbench run, without --control.")
            return within.plan_within(speed_search.plan_search(super().plan(), request), request)
        plan = forecasting.with_forecast(within.plan_within(super().plan(), request), request)
        on_a_card = any(device.accelerator for device in plan.devices.values())
        is_chosen = request[ROUNDS] or request[SECONDS] or request[WITHIN]
        if is_chosen or on_a_card or any(cell.devices for cell in plan.cells):
            return plan
        # On a CPU, many short rounds give a narrower interval than a few long ones in the same time.
        return replace(plan, seconds=SHORT_ROUND_SECONDS, cell_seconds=CELL_SECONDS)

    def wants_profile(self, cell: Cell) -> bool:
        return speed_search.is_first_look(cell) or super().wants_profile(cell)

    def after_audits(self, capture: "Capture") -> None:
        forecasting.add_forecast(capture.round)

    def extend(self, plan: Plan, folder: Path) -> Plan:
        grown = speed_search.extend(plan, results_so_far(folder)) if speed_search.is_searched(plan) else plan
        if grown.cells != plan.cells:
            return replace(grown, growing=grown.growing or bool(plan.within))
        return within.extend(plan, folder) if plan.within else grown
