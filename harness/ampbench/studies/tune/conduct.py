"""Plans a search, and then the rounds that time what it found."""

from dataclasses import asdict, replace
from pathlib import Path

from ampbench.analysis.findings.accuracy import norm_of
from ampbench.decoding import decode
from ampbench.errors import UsageError
from ampbench.options.declared.work import TARGETS
from ampbench.options.scripts import MODULE
from ampbench.plan.autocast_rules import for_a_gpu
from ampbench.plan.cell import SEARCH, Plan
from ampbench.plan.comparison import regrouped, with_recipe
from ampbench.plan.placement import check_one_device
from ampbench.plan.planner import make_plan
from ampbench.protocols.recipe import PRECISIONS, WHOLE_MODEL
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.runner.procedure import Procedure
from ampbench.runner.processes.launcher import is_engine
from ampbench.store.records import finished_records
from ampbench.studies.tune import AGREEMENT, EVALUATIONS, OBJECTIVE, TOLERANCE
from ampbench.studies.tune.int8.planning import asks_for_int8, cells_to_time, plan_search
from ampbench.studies.tune.int8.records import Int8Choice, is_for_int8
from ampbench.studies.tune.int8.searching import Int8Searcher
from ampbench.studies.tune.records import Choice, Goal
from ampbench.studies.tune.searching import LayerSearcher, search_in
from ampbench.text import listed


class TuneProcedure(Procedure):
    def plan(self) -> Plan:
        request = self.request
        if TARGETS.name not in request.given and not request[MODULE]:
            raise UsageError("Name the model or the script to tune, as in ampbench tune train.py.")
        check_one_device("ampbench tune", request)
        if asks_for_int8(request):
            return plan_search(request)
        if AGREEMENT.name in request.given:
            raise UsageError("--agreement is for -p int8. Other precisions are held to --tolerance.")
        plan = make_plan(request)
        if request[OBJECTIVE] != "speed":  # which is timed, and so is always the real device's
            plan = for_a_gpu(plan, request)
        if any(map(is_engine, plan.cells)):
            raise UsageError("tune cannot search 16 bits in an engine. It takes -f onnxruntime -p int8.")
        if other := next((cell for cell in plan.cells if cell.framework != "torch"), None):
            raise UsageError(
                f"tune searches PyTorch modules only. For {other.framework}, ampbench check names the "
                "first bad layer, which you can then give a dtype of float32 by hand."
            )
        if len(plan.cells) != 2 or plan.cells[1].runs_as not in PRECISIONS or plan.cells[0].runs_as != "fp32":
            raise UsageError(
                f"tune takes one model, in one mode and batch size, and -p {listed(PRECISIONS, 'or')}."
            )
        amp = plan.cells[1]
        objective = request[OBJECTIVE] or (
            "coverage" if amp.autocast_rules or plan.emulates(amp) else "speed"
        )
        if amp.autocast_rules and objective == "speed":
            raise UsageError(
                "A CPU cannot tell what is fastest on a GPU, so --as cuda takes --objective coverage."
            )
        searching = replace(amp, role="baseline", baseline_id=amp.cell_id, stage=SEARCH)
        tolerance, number_format = request.value(TOLERANCE), plan.format_of(amp)
        if number_format.is_scaled and TOLERANCE.name not in request.given:
            tolerance = norm_of(number_format).output.large  # one layer alone is far past the usual default
        goal = Goal(tolerance, objective, request.value(EVALUATIONS), list(plan.cells))
        cells = tuple(regrouped([searching], f"{amp.comparison_id}-search"))
        return replace(plan, cells=cells, study_options=asdict(goal), growing=objective == "speed")

    def will_time(self, plan: Plan) -> bool:
        return plan.growing

    def use_workers(self, runners: list[WorkerRunner]) -> None:
        if not runners[0].cell.guides_search:
            super().use_workers(runners)
        elif is_for_int8(runners[0].plan):
            _search_the_graph(runners)
        else:
            search_in(runners[0], LayerSearcher)

    def extend(self, plan: Plan, folder: Path) -> Plan:
        """The search's own races are in one process, and show nothing on their own."""
        records = (record for record in finished_records(folder) if record["kind"] == "worker")
        search = next((record for record in records if record["cell_id"] == plan.cells[-1].cell_id), {})
        if is_for_int8(plan):
            timed = cells_to_time(plan, decode(search, Int8Choice))
            return replace(plan, cells=(*plan.cells, *timed), growing=False)
        kept = decode(search, Choice).kept_fp32
        searched = plan.cells[0]  # a script's mode and batch size were learnt after the goal was set
        cells = [
            replace(cell, mode=searched.mode, batch_size=searched.batch_size, script=searched.script)
            for cell in (() if kept is None else Goal.of(plan).cells)
        ]
        if kept and kept != [WHOLE_MODEL]:
            cells.append(with_recipe(cells[1], kept))
        return replace(plan, cells=(*plan.cells, *cells), growing=False)


def _search_the_graph(runners: list[WorkerRunner]) -> None:
    """The baseline is there only to be exported. The cells that are timed later take that export over."""
    launcher = runners[0].round.launcher
    for runner in runners:
        if runner.cell != launcher.plan.cells[-1]:
            runner.leave("worker")
            continue
        search_in(runner, Int8Searcher)
        launcher.export_folder(runner.cell).rename(launcher.export_folder(Goal.of(launcher.plan).cells[-1]))
