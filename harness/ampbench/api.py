"""The commands, as Python functions. pandas is imported late, so a wrong call is refused at once."""

import copy
import errno
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ampbench.errors import UsageError
from ampbench.plan.request import Request
from ampbench.protocols.finding import Finding
from ampbench.protocols.workload import ShapeValue
from ampbench.runner import execution
from ampbench.runner.progress import Progress
from ampbench.store import folder as folders
from ampbench.store.folder import MANIFEST
from ampbench.store.manifest import Manifest
from ampbench.studies import resuming
from ampbench.studies.catalogue import plan_study, prepared
from ampbench.studies.cluster import submission
from ampbench.studies.doctor import examine
from ampbench.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from ampbench.analysis.answer import Answer
    from ampbench.analysis.hardware import Source

Names = str | Sequence[str]
PathLike = str | os.PathLike[str]


class Run:
    """A stored run. Its tables hold the finished rounds."""

    def __init__(self, folder: Path) -> None:
        from ampbench.store.tables import read_run

        self.stored = read_run(folder)
        self.folder = folder
        self._partial = False
        self.complete = self.stored.complete
        self.blocks: pd.DataFrame = self.stored.blocks
        self.telemetry: pd.DataFrame = self.stored.telemetry
        self.workers: pd.DataFrame = self.stored.workers
        self.audits: pd.DataFrame = self.stored.audits
        self.epochs: pd.DataFrame = self.stored.epochs
        self.experiments: pd.DataFrame = self.stored.experiments
        self.evaluations: pd.DataFrame = self.stored.evaluations
        self.paces: pd.DataFrame = self.stored.paces

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """One row a cell."""
        from ampbench.analysis.summary import summarise

        return summarise(self.stored)

    @property
    def answers(self) -> "list[Answer]":
        """One for each comparison; its `verdict` is the answer in a sentence."""
        return self.source.answers

    @cached_property
    def source(self) -> "Source":
        """As reports take it."""
        from ampbench.analysis.hardware import Source, labelled

        return labelled(Source(1, self.stored, self.summary))

    @cached_property
    def tuning(self) -> dict[str, Any] | None:
        """What `tune` found, as its --json gives it."""
        from ampbench.analysis.recipes import result

        return result(self.stored) if self.stored.manifest.plan.study == "tune" else None

    @property
    def recipe(self) -> dict[str, Any] | None:
        """The contents of recipe.json, if `tune` found one that holds."""
        from ampbench.analysis.recipes import recipe

        return recipe(self.tuning) if self.tuning else None

    def only(self, text: str) -> "Run":
        """With the summary cut to the comparisons whose id holds this text, or is it."""
        ids = self.summary["comparison_id"]
        chosen = ids == text if (ids == text).any() else ids.str.contains(text.lower(), regex=False)
        if not chosen.any():
            raise UsageError(f"No comparison's id holds {text!r}. They look like {ids.iloc[0]}.")
        part = copy.copy(self)
        vars(part).pop("source", None)
        part.summary, part._partial = self.summary[chosen], True
        return part

    def report(self, out: PathLike | None = None) -> Path:
        """Writes summary.csv, the plots and report.html, and returns the page's path."""
        from ampbench.report.files import write_report

        target = Path(out).expanduser() if out else self.folder
        if (target / MANIFEST).exists() and (self._partial or not target.samefile(self.folder)):
            whose = "a run, whose whole" if self._partial else "another run, whose"
            raise UsageError(
                f"{target} holds {whose} report would be overwritten. Choose a folder with --out."
            )
        return write_report(self.source, target)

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
    shape: Mapping[str, ShapeValue | Sequence[ShapeValue]] | Names | None = None,
    device: Names | None = None,
    rounds: int | None = None,
    control: bool = False,
    python: Mapping[str, PathLike | Sequence[PathLike]] | Names | None = None,
    schedule: str | None = None,
    seconds: float | None = None,
    timeout: float | None = None,
    no_audit: bool = False,
    no_fork: bool = False,
    layout: Names | None = None,
    compile: Names | None = None,
    fused_optimizer: Names | None = None,
    fused_attention: Names | None = None,
    pinned: Names | None = None,
    tuned: bool = False,
    warmup: float | None = None,
    within: float | None = None,
    budget: float | None = None,
    recipe: PathLike | None = None,
    suite: PathLike | None = None,
    data: PathLike | None = None,
    workers: int | None = None,
    prefetch: int | None = None,
    concurrent: bool = False,
    ranks: int | Names | Sequence[int] | None = None,
    comm_precision: Names | None = None,
    launcher: str | None = None,
    nodes: int | None = None,
    partition: str | None = None,
    gpus: int | str | None = None,
    time: int | str | None = None,
    sbatch: Mapping[str, object] | Names | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Run:
    """Does what `ampbench run` does; each argument is the flag of the same name.

    A wrong call raises UsageError. A cell that fails does not raise: see `summary.status`.
    """
    flags = dict(locals())
    return conduct_study("run", flags.pop("targets"), **flags)


def check(*targets: Names, **flags: Any) -> Run:
    """Does what `ampbench check` does, with `run`'s arguments and `as_` for --as. See `summary.numerics`."""
    return conduct_study("check", targets, **flags)


def converge(*workloads: Names, **flags: Any) -> Run:
    """Does what `ampbench converge` does; each argument is the flag of the same name."""
    return conduct_study("converge", workloads, **flags)


def explain(*targets: Names, **flags: Any) -> Run:
    """Does what `ampbench explain` does, with `run`'s arguments. See `summary.causes`."""
    return conduct_study("explain", targets, **flags)


def sweep(*targets: Names, **flags: Any) -> Run:
    """Does what `ampbench sweep` does; each argument is the flag of the same name."""
    return conduct_study("sweep", targets, **flags)


def tune(target: str, **flags: Any) -> Run:
    """Does what `ampbench tune` does; each argument is the flag of the same name. See `recipe`."""
    return conduct_study("tune", [target], **flags)


def watch(*commands: str, **flags: Any) -> Run:
    """Does what `ampbench watch` does; each argument is the flag of the same name."""
    return conduct_study("watch", (), commands=commands, **flags)


def doctor(
    framework: Names | None = None,
    python: Mapping[str, PathLike | Sequence[PathLike]] | Names | None = None,
    gpu: str | None = None,
    timeout: float | None = None,
    quiet: bool = False,
) -> list[Finding]:
    """Does what `ampbench doctor` does; each argument is the flag of the same name."""
    request = Request(framework=framework, python=python, timeout=timeout)
    with Progress(quiet) as progress:
        return examine(request, gpu, progress)


def dry_run(*targets: Names, **flags: Any) -> list[dict[str, Any]]:
    """The cells that `run` would start with, given the same arguments. Nothing is run or written."""
    return [asdict(cell) for cell in plan_study("run", _request(targets, flags)).cells]


def _request(targets: Sequence[Names], flags: dict[str, Any]) -> Request:
    return Request(
        [name for each in targets for name in (each if isinstance(each, (list, tuple)) else [each])], **flags
    )


def conduct_study(
    study: str,
    targets: Sequence[Names],
    out: PathLike | None = None,
    resume: bool = False,
    quiet: bool = False,
    **flags: Any,
) -> Run:
    request = _request(targets, flags)
    folder = Path(out).expanduser() if out else None
    manifest = None
    if resume:
        folder = folder or resuming.find_unfinished(study, request)
        manifest = resuming.stored_manifest(folder, study, request)
    elif folder:
        folders.check_unused(folder)

    with prepared(manifest.plan if manifest else plan_study(study, request), request) as procedure:
        folder = folder or folders.new_folder(procedure.plan.cells[0].workload)
        with _resumable(folder), folders.claimed(folder):
            with Progress(quiet) as progress:
                _execute(request, procedure, manifest, folder, progress)
            result = Run(folder)
            result.report()
    return result


def _execute(
    request: Request,
    procedure: execution.Procedure,
    stored: Manifest | None,
    folder: Path,
    progress: Progress,
) -> None:
    on_cluster = procedure.plan.launcher == "slurm"
    if stored and on_cluster:
        submission.resume(request, stored, folder, progress)
    elif stored:
        execution.resume(stored, folder, progress, procedure)
    else:
        folders.check_unused(folder)  # again, now that nobody else can take it
        command = resuming.command_for(procedure.plan.study, request)
        folders.write_whole(folder / folders.COMMAND, f"{printable(command)}\n".encode())
        if on_cluster:
            submission.start(request, procedure.plan, folder, progress)
        else:
            execution.start(request, procedure, folder, progress)


@contextmanager
def _resumable(folder: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if (folder / MANIFEST).exists():
            raise Interrupted(folder) from None
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and (folder / MANIFEST).exists():
            error.strerror = (
                f"{error.strerror}. The finished rounds are kept in {folder}: make room, and run again with "
                f"--resume --out {folder}"
            )
            raise OSError(error.errno, error.strerror) from None
        raise
