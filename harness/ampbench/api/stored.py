"""A stored run, as Python callers get it."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ampbench.errors import UsageError
from ampbench.protocols.task import Task
from ampbench.store.folder import claim_for_a_report
from ampbench.studies import studies
from ampbench.text import without_home

Names = str | Sequence[str]
Targets = Names | Task | Callable[..., Task]
PathLike = str | os.PathLike[str]
Interpreters = Mapping[str, PathLike | Sequence[PathLike]] | Names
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

    blocks, workers, audits = _table("blocks"), _table("workers"), _table("audits")
    telemetry, epochs, paces = _table("telemetry"), _table("epochs"), _table("paces")
    experiments, evaluations = _table("experiments"), _table("evaluations")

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

        options = {name: (study.argument, *study.options) for name, study in studies().items()}
        names = self.analysis.recipe_names
        files = {cell_id: without_home(str(self.folder / f"{name}.json")) for cell_id, name in names.items()}
        commands = Commands(self.stored.manifest, options, mending=files)
        return self._study.show(self.analysis, results, commands)

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """The summary has one row for each configuration."""
        return self.view.summary.copy()

    @property
    def answers(self) -> "list[Answer]":
        """There is one for each comparison; its `lead.advice` is the answer in a sentence."""
        return self.source.answers

    @cached_property
    def source(self) -> "Source":
        """This is the run as a report of several takes it."""
        from ampbench.report.overview.machines import Source

        return Source(1, self.view)

    @property
    def tuning(self) -> dict[str, Any] | None:
        """This is what `tune` found, as its --json gives it."""
        return self.analysis.products.get("tuning")

    @property
    def recipe(self) -> dict[str, Any] | None:
        """These are the contents of recipe.json, if `tune` or a check found one that holds."""
        return self.analysis.products.get("recipe")

    def only(self, text: str) -> "Run":
        """Gives the run with its summary cut to the comparisons whose id holds this text, or is it."""
        shown = self.view.shown
        ids = [result.cell.comparison_id for result in shown]
        if not (wanted := {text} if text in ids else {name for name in ids if text.lower() in name}):
            raise UsageError(f"No comparison's id holds {text!r}. They look like {ids[0]}.")
        chosen = [result for result in shown if result.cell.comparison_id in wanted]
        part = copy.copy(self)
        vars(part).pop("source", None)
        part.summary = self.summary[self.summary["cell_id"].isin([kept.cell.cell_id for kept in chosen])]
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
