"""Submits a job for each comparison that has no results, and follows the jobs to their ends."""

import hashlib
import os
import shutil
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ampbench import plugins
from ampbench.devices import slurm
from ampbench.errors import UsageError
from ampbench.masking import secrets_in
from ampbench.options.declared.cluster import GPUS, PARTITION, SBATCH, TIME
from ampbench.options.request import Request
from ampbench.plan.cell import Cell, Plan
from ampbench.plan.placement import gpu_count
from ampbench.runner import environments
from ampbench.runner.cluster.gathering import gather
from ampbench.runner.cluster.job import FAILURE, NODES, RUN, run_job
from ampbench.runner.probe import hardest_cells
from ampbench.runner.progress import Progress
from ampbench.store.folder import JOBS, MANIFEST
from ampbench.store.ledger import Ledger
from ampbench.store.manifest import Manifest, write_manifest
from ampbench.store.records import RECORDS
from ampbench.text import counted, listed

CORES_A_GPU = 4
FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 1.0, 15.0
SILENT_SECONDS = 300.0  # for which Slurm may give no answer
LATE_FILE_SECONDS = 60.0  # for which a network file system may hide a finished job's files


def start(manifest: Manifest, request: Request, procedure: str, folder: Path, progress: Progress) -> None:
    """`procedure` is the "module:class" that each job carries out."""
    plan = manifest.plan
    if "%" in str(folder.absolute()):
        raise UsageError("Slurm reads a % in a path as a pattern. Choose an --out without one.")
    if plan.no_accelerator:
        progress.say(plan.no_accelerator)
    manifest = replace(manifest, plan=replace(plan, growing=False))
    write_manifest(folder, manifest)
    jobs = Jobs(manifest, procedure, folder, progress)
    try:
        jobs.complete(request)
    except UsageError:
        if not jobs.submitted:  # so that the folder can be used again
            shutil.rmtree(folder / JOBS, ignore_errors=True)
            (folder / MANIFEST).unlink()
        raise


class Jobs:
    def __init__(self, manifest: Manifest, procedure: str, folder: Path, progress: Progress) -> None:
        self._procedure = procedure
        self._manifest, self._folder, self._progress = manifest, folder.absolute(), progress
        self._name = f"ampbench-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:8]}"
        self._awaited: dict[str, Cell] = {}  # by job, a cell of its comparison
        self._ended_at: dict[str, float] = {}
        self._states: dict[str, slurm.JobState] = {}
        self.submitted = False

    def complete(self, request: Request) -> None:
        try:
            self._states = slurm.jobs_named(self._name)
            missing = [cell for cell in self._unfinished() if not self._take_up(cell)]
            if missing:
                _make_environments(self._manifest.plan, self._progress)
                self._progress.say(
                    f"Submitting {counted(len(missing), 'job')} named {self._name}, into {self._folder}"
                )
            for cell in missing:
                self._submit(cell, request)
            self._follow()
        except (KeyboardInterrupt, UsageError):
            self._cancel_all()
            raise

    def _files(self, job: str, cell: Cell) -> Path:
        return self._folder / JOBS / cell.comparison_id / job

    def _unfinished(self) -> list[Cell]:
        ledger = Ledger.read(self._folder, self._manifest.plan).reopened()
        return list({cells[0].comparison_id: cells[0] for _, cells in ledger.pending()}.values())

    def _take_up(self, cell: Cell) -> bool:
        """An earlier ampbench may have been killed while its jobs ran on."""
        for job in sorted((self._folder / JOBS / cell.comparison_id).glob("[0-9]*")):
            known = self._states.get(job.name)
            if (job / NODES).is_file() and (job / RUN / RECORDS / cell.comparison_id).is_dir():
                self._gather(job.name, cell)
                return True
            if known and known.state not in slurm.ENDINGS and known.state != "COMPLETING":
                self._awaited[job.name] = cell
                return True
        return False

    def _submit(self, cell: Cell, request: Request) -> None:
        import submitit

        plan, jobs = self._manifest.plan, self._folder / JOBS / cell.comparison_id
        executor = submitit.SlurmExecutor(jobs / "%j")
        executor.update_parameters(job_name=self._name, **_resources(cell, plan, request))
        cells = tuple(replace(member, nodes=[]) for member in plan.comparison_of(cell))
        part = replace(plan, cells=cells, launcher="local", no_accelerator="")
        os.environ.update(secrets_in(part))  # a job inherits these, and nothing stores them
        try:
            job = executor.submit(run_job, asdict(part), self._procedure, str(jobs))
        except submitit.core.utils.FailedJobError as error:
            raise UsageError(f"Slurm refused a job. {' '.join(str(error).split())}") from None
        self.submitted, self._awaited[str(job.job_id)] = True, cell

    def _follow(self) -> None:
        pause, heard_at, told = FIRST_POLL_SECONDS, time.monotonic(), ""
        while self._awaited:
            time.sleep(pause)
            pause = min(1.1 * pause, LONGEST_POLL_SECONDS)
            try:
                self._states, heard_at = slurm.jobs_named(self._name), time.monotonic()
            except slurm.NoAnswer as error:
                if time.monotonic() - heard_at > SILENT_SECONDS:
                    raise slurm.NoAnswer(f"{error} The jobs may still run; --resume gathers them.") from None
                continue
            for job, cell in list(self._awaited.items()):
                if self._settle(job, cell):
                    del self._awaited[job]
                    pause = FIRST_POLL_SECONDS
            if self._awaited and (news := self._standing()) != told:
                self._progress.say(told := news)

    def _settle(self, job: str, cell: Cell) -> bool:
        """Whether the job is over, and has been dealt with."""
        known, files = self._states.get(job), self._files(job, cell)
        if known and known.hopeless:
            slurm.cancel([job])
            self._lose(job, cell, f"could never start ({known.hopeless})")
        elif known and known.state not in slurm.ENDINGS:
            return False
        elif files / NODES in files.glob("*"):
            self._gather(job, cell)
        elif (files / FAILURE).is_file() and (not known or known.state == "FAILED"):
            self._lose(job, cell, f"failed: {(files / FAILURE).read_text().rstrip('.')}")
        elif known and known.state != "COMPLETED":
            self._lose(job, cell, slurm.ENDINGS[known.state])
        elif time.monotonic() - self._ended_at.setdefault(job, time.monotonic()) > LATE_FILE_SECONDS:
            self._lose(job, cell, slurm.ENDINGS["COMPLETED"])
        else:
            return False
        return True

    def _standing(self) -> str:
        states = [self._states[job] for job in self._awaited if job in self._states]
        waiting = [known.reason for known in states if known.state == "PENDING"]
        reasons = sorted(set(waiting) - {"None"})
        standing = f"Jobs: {len(self._awaited) - len(waiting)} running, {len(waiting)} waiting"
        return f"{standing} ({', '.join(reasons)})" if reasons else standing

    def _gather(self, job: str, cell: Cell) -> None:
        self._manifest, nodes = gather(self._manifest, self._folder, self._files(job, cell))
        self._progress.say(f"Job {job}, {cell.title}: finished on {listed(nodes)}")

    def _lose(self, job: str, cell: Cell, fate: str) -> None:
        where = f"{JOBS}/{cell.comparison_id}/{job}"
        if not any((self._folder / where).glob("*.out")) and fate == slurm.ENDINGS["FAILED"]:
            fate += " without a log, as when the nodes cannot see the run folder"
        reason = f"Its Slurm job {fate}. See {where}; --resume submits it again."
        lost = self._manifest.lost_jobs | {cell.comparison_id: reason}
        self._manifest = replace(self._manifest, lost_jobs=lost)
        write_manifest(self._folder, self._manifest)
        self._progress.say(f"Job {job}, {cell.title}: {fate}")

    def _cancel_all(self) -> None:
        """Cancels them by name, since one may have been submitted a moment ago."""
        try:
            slurm.cancel([f"--name={self._name}"])
        except slurm.NoAnswer as error:
            self._progress.say(f"{error} Cancel the jobs with: scancel --name={self._name}")
            return
        for job, cell in self._awaited.items():
            if (self._files(job, cell) / NODES).is_file():
                self._gather(job, cell)
            else:
                self._lose(job, cell, slurm.ENDINGS["CANCELLED"])


def _resources(cell: Cell, plan: Plan, request: Request) -> dict[str, Any]:
    own: dict[str, str | bool] = {}
    for option in request[SBATCH] or ():
        name, _, value = option.partition("=")
        own[name] = value or True
    # submitit's signal would end the workers early; a pre-empted job is left to --resume.
    options: dict[str, Any] = {"signal": "CONT@1", "no-requeue": True}
    kind, ranks = plan.devices[cell.device].kind, cell.ranks // plan.nodes
    if gpu_count(request) or (kind == "cuda" and "gres" not in own):
        options["gpus-per-node"] = request[GPUS] if gpu_count(request) else ranks
    if not own.keys() & {"cpus-per-task", "cpus-per-gpu", "exclusive"}:
        # Neighbours on a node would spoil the timing of its CPU.
        options |= {"exclusive": True} if kind == "cpu" else {"cpus-per-task": CORES_A_GPU * ranks}
    return {
        "partition": request[PARTITION],
        "time": request[TIME],
        "nodes": plan.nodes,
        "ntasks_per_node": 1,
        "wckey": None,
        "stderr_to_stdout": True,
        "srun_args": ["--cpu-bind=none", "--kill-on-bad-exit=1"],
        "additional_parameters": options | own,
    }


def _make_environments(plan: Plan, progress: Progress) -> None:
    """Makes them here, since the nodes may have no network. One that suits their cards is left to serve."""
    for name, cell in hardest_cells(plan).items():
        interpreter, device = plan.interpreters[name], plan.devices[cell.device]
        wheels = plugins.frameworks[cell.framework].wheels
        if interpreter.source != "managed" or not wheels:
            continue
        made = environments.having(cell.framework, interpreter.packages)
        if not any((found.record["kind"] == "cpu") == device.on_host for found in made):
            try:
                environments.ensure(cell.framework, wheels(device), interpreter.packages, progress)
            except environments.InstallError as error:
                progress.say(f"The environment for {name} could not be made. {error}")
