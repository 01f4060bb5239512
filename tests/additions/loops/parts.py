from dataclasses import dataclass, replace

from ampbench.studies.loops import GOAL

from ampbench.analysis.results import Analysis
from ampbench.report.tables.comparison import Column
from ampbench.report.view import View
from ampbench.runner.cells.command import CommandRunner
from ampbench.runner.procedure import time_round
from ampbench.studies.watch.conduct import WatchProcedure


class LoopsProcedure(WatchProcedure):
    def plan(self):
        return replace(super().plan(), study_options={"goal": self.request[GOAL]})

    def conduct(self, current):
        cells = current.rotated(current.cells)
        time_round([CommandRunner(cell, current, cell.options["command"], {}) for cell in cells])


@dataclass(frozen=True)
class Goal:
    reaches_goal: bool


class LoopsAnalysis(Analysis):
    def own_columns(self, result):
        return Goal(result.ran and result.throughput.value >= self.plan.study_options["goal"])


class LoopsView(View):
    def column_groups(self, results, everything):
        goal = Column(
            "Goal", lambda each: "reached" if self.analysis.own_columns(each).reaches_goal else "missed"
        )
        return [*super().column_groups(results, everything), [goal]]
