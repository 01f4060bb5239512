"""A forecast is a plan with one round, in which each cell is traced on the CPU and none is timed."""

from dataclasses import replace

from ampbench.devices.nvidia.cards import data_sheet
from ampbench.errors import UsageError
from ampbench.messages.scripts import OWN
from ampbench.options import spelling
from ampbench.options.declared.devices import DEVICE
from ampbench.options.declared.work import PRECISION, TARGETS
from ampbench.options.request import Request
from ampbench.options.scripts import MODULE
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.comparison import regrouped
from ampbench.plan.forecasts import PRECISIONS, at_a_cards_size, chosen_sizes, is_pytorch_step
from ampbench.plan.planner import make_plan
from ampbench.protocols.precision import STANDARD_PRECISIONS
from ampbench.runner.cells.base import Round
from ampbench.runner.forecasting import record_forecast
from ampbench.runner.procedure import Procedure
from ampbench.studies.forecast import GPU


class ForecastProcedure(Procedure):
    measures_links, only_traces = False, True

    def plan(self) -> Plan:
        cards = {(card := data_sheet(name)).name: card for name in self.request.value(GPU)}
        typed = self.request[PRECISION] or ()
        if others := [name for name in typed if not spelling.is_among(name, (*PRECISIONS, OWN))]:
            raise UsageError(f"There is no forecast for {others[0]}. Choose from: {', '.join(PRECISIONS)}.")
        plan = make_plan(self.request.with_option(DEVICE, "cpu"))
        if other := next((cell for cell in plan.cells if not is_pytorch_step(cell)), None):
            raise UsageError(f"A forecast is for a PyTorch model or script, which {other.workload} is not.")
        usual = [
            one.name for one in STANDARD_PRECISIONS if any(one.format in c.teraflops for c in cards.values())
        ]
        plan = make_plan(self.request.with_option(DEVICE, "cpu").changed(precision=typed or usual))
        cells = [cell for own in plan.comparisons().values() for cell in self._for_a_card(own, plan)]
        return replace(plan, cells=tuple(cells), rounds=1, audit=False, study_options={GPU.name: list(cards)})

    def _for_a_card(self, cells: list[Cell], plan: Plan) -> list[Cell]:
        first, lacked_here = cells[0], plan.devices["cpu"].formats.values()
        sized = [at_a_cards_size(cell, plan, chosen_sizes(self.request, first)) for cell in cells]
        allowed = [
            replace(cell, unsupported=None) if cell.unsupported in lacked_here else cell for cell in sized
        ]
        return regrouped(allowed, f"{first.comparison_id.rpartition('-b')[0]}-b{sized[0].batch_size}")

    def will_time(self, plan: Plan) -> bool:
        return False

    def repeatable(self, plan: Plan) -> Request:
        targets = self.request.given.get(TARGETS.name) if self.request[MODULE] else self.request[TARGETS]
        return self.request.changed(targets=targets, gpu=plan.study_options[GPU.name])

    def conduct(self, current: Round) -> None:
        cards = list(map(data_sheet, current.launcher.plan.study_options[GPU.name]))
        outcomes = record_forecast(current, current.cells, cards)
        for cell in current.cells:
            current.writer.write(cell, "worker", outcomes[cell.cell_id])
