"""Carries a study out on this machine or a cluster, from the start or from where it stopped."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from ampbench.errors import Interrupted
from ampbench.masking import secrets_in
from ampbench.options.request import Request
from ampbench.options.suite import apply_suite
from ampbench.plan.cell import Plan
from ampbench.runner import execution
from ampbench.runner.cluster import submission
from ampbench.runner.probe import describe_machine
from ampbench.runner.procedure import Procedure
from ampbench.runner.progress import Progress
from ampbench.runner.resume_checks import check_same_files, check_same_imports, check_same_machine
from ampbench.store import folder as folders
from ampbench.store.folder import MANIFEST
from ampbench.store.ledger import Ledger
from ampbench.store.manifest import Manifest
from ampbench.store.secrets import remove_secrets
from ampbench.studies import resuming
from ampbench.studies.study import Study
from ampbench.text import anonymous

Reported = TypeVar("Reported")


def conduct(
    study: Study,
    request: Request,
    folder: Path | None,
    resume: bool,
    quiet: bool,
    report: Callable[[Path], Reported],
) -> Reported:
    """`report` is called last, while the folder is still held."""
    stored = None
    if resume:
        folder = folder or resuming.find_unfinished(study, request)
        stored = resuming.stored_manifest(folder, study, request)
    elif folder:
        folders.check_unused(folder)
    procedure = study.procedure_for(request)
    with procedure.prepared(stored.plan if stored else study.plan(request)) as plan:
        secrets_in((plan.cells, request.given))  # before any work, since this raises if one is missing
        folder = folder or folders.new_folder(plan.cells[0].workload)
        with _resumable(folder), folders.claimed(folder):
            with Progress(quiet) as progress:
                if stored:
                    _resume(study, procedure, stored, folder, progress)
                else:
                    _start(study, procedure, plan, folder, progress)
                    folders.check_holds_no_report(folder)
            return report(folder)


def _start(study: Study, procedure: Procedure, plan: Plan, folder: Path, progress: Progress) -> None:
    request = procedure.request
    folders.check_unused(folder)  # again, now that nobody else can take it
    folders.write_whole(folder / folders.COMMAND, f"{resuming.starting(study, request, folder)}\n".encode())
    command = anonymous(procedure.repeatable(plan).shareable().command(study.name))
    manifest = execution.new_manifest(plan, command, dict(request.shareable().given))
    if plan.launcher == "slurm":
        submission.start(manifest, apply_suite(request), study.procedure, folder, progress)
    else:
        needed_later = "ampbench.runner.audits", study.analysis, study.view, "ampbench.report.files"
        execution.start(manifest, procedure, folder, progress, needed_later=needed_later)


def _resume(study: Study, procedure: Procedure, stored: Manifest, folder: Path, progress: Progress) -> None:
    remove_secrets(folder)
    if (ledger := Ledger.read(folder, stored.plan).reopened()).complete:
        progress.say(f"{folder} is already complete.")
        return
    if stored.plan.launcher != "slurm":
        check_same_machine(stored, describe_machine())
    check_same_files(stored.plan)
    check_same_imports(ledger.sources)
    progress.say(f"Resuming {folder}")
    if stored.plan.launcher == "slurm":
        request = apply_suite(study.stored_request(stored.request).changed(**procedure.request.given))
        submission.Jobs(stored, study.procedure, folder, progress).complete(request)
    else:
        execution.resume(stored, ledger, procedure, folder, progress)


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
            advice = f"The finished rounds are kept in {folder}: make room, and run again with --resume"
            raise OSError(error.errno, f"{error.strerror}. {advice} --out {folder}") from None
        raise
