"""`ampbench.run` and `ampbench.load`. pandas is imported late, so a wrong call is refused at once."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ampbench.errors import UsageError
from ampbench.plan.planner import make_plan
from ampbench.plan.request import Request
from ampbench.protocols.workload import ShapeValue
from ampbench.runner import execution, resuming
from ampbench.runner.progress import Progress
from ampbench.store import folder as folders
from ampbench.store.manifest import MANIFEST, read_manifest

if TYPE_CHECKING:
    import pandas as pd

    from ampbench.analysis.answer import Answer

Names = str | Sequence[str]
PathLike = str | os.PathLike[str]


class Run:
    """A stored run. Its tables hold the finished rounds."""

    def __init__(self, folder: Path) -> None:
        from ampbench.store.tables import read_run

        self.stored = read_run(folder)
        self.folder = folder
        self.complete = self.stored.complete
        self.blocks: pd.DataFrame = self.stored.blocks
        self.telemetry: pd.DataFrame = self.stored.telemetry
        self.workers: pd.DataFrame = self.stored.workers

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """One row a cell."""
        from ampbench.analysis.summary import summarise

        return summarise(self.stored)

    @cached_property
    def answers(self) -> "list[Answer]":
        """One for each comparison; its `verdict` is the answer in a sentence."""
        from ampbench.analysis.answer import answers

        return answers(self.summary, self.stored.manifest)

    def report(self, out: PathLike | None = None) -> Path:
        """Writes summary.csv, the plots and report.html, and returns the page's path."""
        from ampbench.report.files import write_report

        target = Path(out).expanduser() if out else self.folder
        if (target / MANIFEST).exists() and not target.samefile(self.folder):
            raise UsageError(f"{target} holds another run, whose report would be overwritten.")
        return write_report(self.stored, self.summary, target)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run whose finished rounds are in `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"The finished rounds are in {folder}.")
        self.folder = folder


def load(folder: PathLike) -> Run:
    """Opens a run folder."""
    return Run(Path(folder).expanduser())


def run(
    *targets: Names,
    framework: Names | None = None,
    precision: Names | None = None,
    mode: Names | None = None,
    batch_size: int | Names | Sequence[int] | None = None,
    shape: Mapping[str, ShapeValue] | Names | None = None,
    device: str | None = None,
    rounds: int | None = None,
    control: bool = False,
    schedule: str | None = None,
    seconds: float | None = None,
    timeout: float | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Run:
    """Does what `ampbench run` does; each argument is the flag of the same name.

    A wrong call raises UsageError. A cell that fails does not raise: see `summary.status`.
    """
    request = Request(
        targets=[name for each in targets for name in (each if isinstance(each, (list, tuple)) else [each])],
        framework=framework,
        precision=precision,
        mode=mode,
        batch_size=batch_size,
        shape=shape,
        device=device,
        rounds=rounds,
        control=control,
        schedule=schedule,
        seconds=seconds,
        timeout=timeout,
    )
    given = Path(out).expanduser() if out else None
    if resume:
        folder = given or resuming.find_unfinished(request)
        manifest = read_manifest(folder)
        resuming.check_same_request(manifest, request)
    else:
        plan = make_plan(request)
        folder = given or folders.new_folder(plan.cells[0].workload)
        folders.check_unused(folder)

    try:
        with folders.claimed(folder):
            with Progress(quiet) as progress:
                if resume:
                    execution.resume(manifest, folder, progress)
                else:
                    folders.check_unused(folder)  # again, now that nobody else can take it
                    execution.start(request, plan, folder, progress)
            result = Run(folder)
            result.report()
    except KeyboardInterrupt:
        if (folder / MANIFEST).exists():
            raise Interrupted(folder) from None
        raise
    return result
