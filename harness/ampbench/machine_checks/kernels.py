"""`doctor`'s trial: a real matmul and convolution in each precision, checked against float64."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ampbench.plan.cell import Cell
from ampbench.protocols.device import Device
from ampbench.protocols.finding import Finding
from ampbench.protocols.precision import FORMATS
from ampbench.runner import diagnosis
from ampbench.runner.processes.launcher import START_SECONDS, Launcher
from ampbench.runner.processes.logs import log_tail
from ampbench.runner.processes.process import WorkerFailure, command
from ampbench.runner.progress import Progress
from ampbench.text import listed
from ampbench.worker.experiments.commands import try_operations
from ampbench.worker.session import Session

ROUNDINGS = 16  # a product's error, in units of its format's rounding, that is still right
FP32_TOLERANCE = 5e-5
TRIAL = "running a matmul and a convolution"


def try_kernels(
    title: str, launcher: Launcher, cells: list[Cell], logs: Path, progress: Progress
) -> Iterator[Finding]:
    """Each precision gets a process, since its settings are process-wide. They import side by side."""
    device, tick = launcher.plan.devices[cells[0].device], progress.tick
    where = f"{device.id} ({device.name})" if device.accelerator else "the CPU"
    right, limit = [], launcher.plan.timeout
    with ExitStack() as cleanup:
        workers = [launcher.start(cell, logs / cell.cell_id, progress) for cell in cells]
        for worker in workers:
            cleanup.callback(worker.kill)
        for cell, worker in zip(cells, workers, strict=True):
            subject = f"{title} in {cell.precision} on {where}"
            try:
                worker.receive("importing its framework", START_SECONDS, tick)
                opening = command(Session.open, setting=launcher.setting(cell))
                worker.ask(opening, "opening the device", limit, tick)
                errors = worker.ask(command(try_operations), TRIAL, limit, tick)
            except WorkerFailure as failure:
                yield _failed_trial(subject, failure, device, log_tail(logs / cell.cell_id))
                continue
            finally:
                worker.kill()
            if wrong := _wrong_result(subject, errors, cell.format):
                yield wrong
            else:
                right.append(f"{cell.precision} (error {max(errors.values()):.0e})")
    if right:
        message = f"{title} ran a matmul and a convolution on {where} in {listed(right)}."
        yield Finding("kernels", "ok", message)


def _wrong_result(subject: str, errors: dict[str, float], number_format: str) -> Finding | None:
    tolerance = max(FP32_TOLERANCE, ROUNDINGS * 2.0 ** -FORMATS.get(number_format, FORMATS["bf16"]).bits)
    for operation, error in errors.items():
        if not error <= tolerance:
            fault = f"gave a {operation} that is off by {error:.1e}, where {tolerance:.0e} is the limit"
            remedy = "Do not trust this build on this device; try another."
            return Finding("wrong-result", "error", f"{subject} {fault}.", remedy)
    return None


def _failed_trial(subject: str, failure: WorkerFailure, device: Device, log: str) -> Finding:
    if failure.outcome.status == "unsupported":
        return Finding("precision-unsupported", "warning", f"{subject}: {failure}", "Use another precision.")
    if known := diagnosis.explain_failure(f"{failure}\n{log}", device.kind, ()):
        return replace(known, message=f"{subject}: {known.message} {failure}")
    remedy = "Install the build afresh, with the libraries that it needs, or try another."
    return Finding("kernel-failed", "error", f"{subject} failed. {failure}", remedy)
