"""A stored run, as Python callers get it."""

import copy
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ampbench.api.types import PathLike
from ampbench.errors import UsageError
from ampbench.store.folder import claim_for_a_report
from ampbench.studies import studies

if TYPE_CHECKING:
    import pandas as pd

    from ampbench.analysis.result import CellResult
    from ampbench.report.overview.machines import Source
    from ampbench.report.view import View
    from ampbench.report.wording.answer import Answer


def _table(name: str) -> "cached_property[pd.DataFrame]":
    return cached_property(attrgetter(f"stored.{name}"))


class Run:
    """A stored run. Its tables hold the finished rounds."""

    blocks, telemetry, workers, audits = (
        _table("blocks"),
        _table("telemetry"),
        _table("workers"),
        _table("audits"),
    )
    epochs, experiments, evaluations, paces = (
        _table("epochs"),
        _table("experiments"),
        _table("evaluations"),
        _table("paces"),
    )

    def __init__(self, folder: Path) -> None:
        from ampbench.store.stored_run import StoredRun

        self.folder, self.stored = folder, StoredRun(folder)
        self.complete = self.stored.complete
        if (name := self.stored.manifest.plan.study) not in studies():
            raise UsageError(f"{folder} holds a run of {name}, a command that this ampbench does not have.")
        self._study, self._partial = studies()[name], False
        self.analysis = self._study.analyse(self.stored)

    @cached_property
    def view(self) -> "View":
        return self._show(list(self.analysis.results.values()))

    def _show(self, results: "list[CellResult]") -> "View":
        from ampbench.report.wording.commands import Commands

        commands = Commands(
            self.stored.manifest, {name: (each.argument, *each.options) for name, each in studies().items()}
        )
        return self._study.show(self.analysis, results, commands)

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """One row a cell."""
        return self.view.summary.copy()

    @property
    def answers(self) -> "list[Answer]":
        """One for each comparison; its `lead.advice` is the answer in a sentence."""
        return self.source.answers

    @cached_property
    def source(self) -> "Source":
        """As a report of several runs takes it."""
        from ampbench.report.overview.machines import Source

        return Source(1, self.view)

    @property
    def tuning(self) -> dict[str, Any] | None:
        """What `tune` found, as its --json gives it."""
        return self.analysis.products.get("tuning")

    @property
    def recipe(self) -> dict[str, Any] | None:
        """The contents of recipe.json, if `tune` found one that holds."""
        return self.analysis.products.get("recipe")

    def only(self, text: str) -> "Run":
        """With the summary cut to the comparisons whose id holds this text, or is it."""
        shown = self.view.shown
        chosen = [each for each in shown if each.cell.comparison_id == text]
        if not (chosen := chosen or [each for each in shown if text.lower() in each.cell.comparison_id]):
            raise UsageError(
                f"No comparison's id holds {text!r}. They look like {shown[0].cell.comparison_id}."
            )
        part = copy.copy(self)
        vars(part).pop("source", None)
        part.summary = self.summary[self.summary["cell_id"].isin([each.cell.cell_id for each in chosen])]
        part.view, part._partial = self._show(chosen), True
        return part

    def report(self, out: PathLike | None = None) -> Path:
        """Writes summary.csv, the plots and report.html, and returns the page's path."""
        from ampbench.report.files import write_report
        from ampbench.store.secrets import remove_secrets

        target = Path(out).expanduser() if out else self.folder
        if self._partial or not (target.exists() and target.samefile(self.folder)):
            claim_for_a_report(target)
        else:
            remove_secrets(target)
        return write_report(self.view, target)

    def _repr_html_(self) -> str:
        from ampbench.report.files import for_notebook

        return for_notebook(self.view)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"


def load(folder: PathLike) -> Run:
    """Opens a run folder."""
    return Run(Path(folder).expanduser())
