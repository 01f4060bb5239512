"""A search for an int8 graph is analysed and shown in its own way. These choose, by the run's plan."""

from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis
from ampbench.report.view import View
from ampbench.report.wording.commands import Commands
from ampbench.store.stored_run import StoredRun
from ampbench.studies.tune.int8.records import is_for_int8
from ampbench.studies.tune.int8.results import Int8Analysis
from ampbench.studies.tune.int8.view import Int8View
from ampbench.studies.tune.results import TuneAnalysis
from ampbench.studies.tune.view import TuneView


def analysis_of(run: StoredRun) -> Analysis:
    return (Int8Analysis if is_for_int8(run.manifest.plan) else TuneAnalysis)(run)


def view_of(analysis: Analysis, shown: list[CellResult], commands: Commands) -> View:
    return (Int8View if is_for_int8(analysis.plan) else TuneView)(analysis, shown, commands)
