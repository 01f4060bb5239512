"""What the declaration of a study holds. It names its parts, so that --help need not import them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from ampbench.options.declared.work import TARGETS
from ampbench.options.option import Option
from ampbench.options.request import Request
from ampbench.options.suite import apply_suite

if TYPE_CHECKING:
    from ampbench.analysis.result import CellResult
    from ampbench.analysis.results import Analysis
    from ampbench.plan.cell import Plan
    from ampbench.report.view import View
    from ampbench.report.wording.commands import Commands
    from ampbench.runner.procedure import Procedure
    from ampbench.store.stored_run import StoredRun


@dataclass(frozen=True)
class Study:
    name: str
    summary: str
    options: tuple[Option[Any], ...]
    argument: Option[Any] = TARGETS  # the positional one
    position: int = 100  # in lists of commands
    fails_if: str = ""  # when its command exits with 1, beside a cell that fails
    shares_streams: bool = False  # with the user's program, so its report goes to standard error
    conductor: str = "ampbench.studies.conducting:conduct"  # or another, if it has no rounds
    # Each is "module:class", of a subclass of its default.
    procedure: str = "ampbench.runner.procedure:Procedure"
    analysis: str = "ampbench.analysis.results:Analysis"
    view: str = "ampbench.report.view:View"

    def request(self, positional: Sequence[Any] = (), /, **values: Any) -> Request:
        return Request.of((self.argument, *self.options), **{self.argument.name: positional} | values)

    def stored_request(self, stored: dict[str, Any]) -> Request:
        """Earlier releases stored some options that had no effect on the study."""
        known = {option.name for option in (self.argument, *self.options)}
        return self.request(**{name: value for name, value in stored.items() if name in known})

    def plan(self, request: Request) -> "Plan":
        from ampbench.plan.comparison import why_not_timed

        procedure = self.procedure_for(apply_suite(request))
        plan = replace(procedure.plan(), study=self.name)
        if not procedure.will_time(plan):
            return plan
        cells = (cell.refused(why_not_timed(cell, plan.devices_of(cell))) for cell in plan.cells)
        return replace(plan, cells=tuple(cells))

    def procedure_for(self, request: Request) -> "Procedure":
        return resolve_name(self.procedure)(request)  # type: ignore[no-any-return]

    def analyse(self, run: "StoredRun") -> "Analysis":
        return resolve_name(self.analysis)(run)  # type: ignore[no-any-return]

    def show(self, analysis: "Analysis", results: list["CellResult"], commands: "Commands") -> "View":
        return resolve_name(self.view)(analysis, results, commands)  # type: ignore[no-any-return]
