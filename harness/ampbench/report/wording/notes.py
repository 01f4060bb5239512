"""What a reader must know before relying on a comparison's figures, or on the run as a whole."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ampbench.analysis.causes.card import was_held_back
from ampbench.analysis.result import CellResult, Timing
from ampbench.analysis.timing import widest
from ampbench.figures import percent, ratio_with_interval, size
from ampbench.messages.outcome import BY_PYTHON, STATUS_WORDS
from ampbench.plan.cell import Cell, Plan
from ampbench.report.wording.scripts import script_notes
from ampbench.store.manifest import Manifest
from ampbench.store.record_types import AuditRecord, WorkerRecord
from ampbench.store.stored_run import StoredRun
from ampbench.text import counted, listed, without_home

MOST_REQUESTS = 5  # that are named
UNDER_CUDAS_RULES = (
    "This ran on the CPU under CUDA's autocast rules. A GPU's kernels may still round differently."
)
IDLE_BECAUSE = {
    "layout": "the step has no convolution or other operator on images",
    "compile": "no compiled code ran",
    "fused_optimizer": "no fused update ran",
    "fused_attention": "the model does not call PyTorch's own attention",
    "pinned": "the step copies nothing between the host and a GPU",
}
UNFINISHED = "The run is unfinished, and the figures are from its finished rounds. --resume completes it."


def shared_lines(remarks: Iterable[tuple[CellResult, str | None]]) -> list[str]:
    """Cells with the same remark share one line."""
    shared: dict[str, list[str]] = {}
    for result, remark in remarks:
        if remark:
            shared.setdefault(remark, []).append(result.label)
    return [f"{listed(labels)}: {remark}" for remark, labels in shared.items()]


def on_protection(results: list[CellResult]) -> Iterator[str]:
    stopped = dict.fromkeys(
        request for result in results for request in result.protected.stopped_requests or ()
    )
    if requests := list(stopped):
        requests[MOST_REQUESTS:] = (
            [f"{len(stopped) - MOST_REQUESTS} more"] if len(stopped) > MOST_REQUESTS else []
        )
        yield (
            f"ampbench kept your code from changing things over the network. It stopped {listed(requests)}. "
            "To let such requests through, pass --allow-network."
        )
    if any(result.protected.file_protection == BY_PYTHON for result in results):
        yield (
            "This machine's kernel cannot protect your files, so ampbench threw away only the writes that "
            "Python could see. Those of child processes and of most native code were real."
        )


def cell_notes(result: CellResult) -> Iterator[str]:
    cell, outcome, timing, read = result.cell, result.outcome, result.timing, result.readings
    if not result.ran and result.findings:
        return  # the answer starts with it
    if not result.ran:
        yield f"{STATUS_WORDS[outcome.status]}. {outcome.reason}"
        if finding := outcome.finding:
            known = finding.message in str(outcome.reason) or finding.id == "import-failed"
            if finding.remedy not in str(outcome.reason):
                yield f"{'' if known else finding.message + ' '}{finding.remedy}"
        return
    if timing.finite is False and not result.verdict.is_broken:
        yield (
            f"the {'loss' if cell.mode == 'train' else 'output'} was NaN or infinite, so its figures are of "
            "no use."
        )
    if timing.skipped_steps and result.throughput:
        yield (
            f"the loss scaler skipped {timing.skipped_steps:,} of "
            f"{counted(timing.steps or 0, 'timed step')}. A skipped step updates no weight, and takes less "
            "time."
        )
    if cell.target.owns_loop:
        yield from script_notes(result)
    elif result.batch_size not in (cell.batch_size, None):
        yield (
            f"the data came in batches of {result.batch_size}, not the {cell.batch_size} asked for, "
            "and is counted as it came. If samples lie along another axis, set Task(batch_axis=...) "
            "or Task(samples=...)."
        )
    yield from _unsteadiness(timing)
    yield from _idle_options(result)
    yield from filter(None, [_on_the_graph(result)])
    if result.engagement.audited_compiled is False and cell.framework != "jax":
        yield (
            "Its numbers were checked without compilation. The compiled step was checked only for NaN and "
            "infinity."
        )
    if read.spilled_bytes:
        yield (
            f"it held {size(read.spilled_bytes)} more than the card has. That spills into the host's "
            "memory, as under WSL and Windows, and is slow: distrust any speed-up that involves it, and "
            "lower --batch-size."
        )
    if was_held_back(read):
        yield f"the device's clocks were held back at times ({read.throttle_reasons})."
    if cell.role == "control" and result.speedup.shows_no_difference:
        yield (
            f"the baseline timed against itself gives {ratio_with_interval(result.speedup)}. That shows how "
            "noisy this machine is."
        )
    elif cell.role == "control" and result.speedup.has_interval:
        yield (
            f"the baseline differs from itself, by {ratio_with_interval(result.speedup)}. Distrust "
            "differences of that size, and try more --rounds or a quieter machine."
        )


def _on_the_graph(result: CellResult) -> str | None:
    """Gives a remark on any cell that ran a graph of ampbench's making."""
    graph = result.serving.graph
    if not graph or graph.is_the_targets:
        return None
    if result.serving.graph_path:
        return f"its graph is {graph_file(result)}."
    if graph.graph_file:
        return f"its graph, {graph.graph_file}, is no longer in the run folder."
    return f"its graph was not kept, since its {size(graph.graph_bytes)} is over half of the free disk space."


def graph_file(result: CellResult) -> str:
    graph = result.serving.graph
    assert graph
    beside = ", with its weights in a file beside it" if graph.has_weights_file else ""
    return f"{without_home(str(result.serving.graph_path))} ({size(graph.graph_bytes)}{beside})"


def _idle_options(result: CellResult) -> Iterator[str]:
    used = result.option_use
    for name in used.idle_options or ():
        why = IDLE_BECAUSE[name]
        if name == "fused_attention" and used.unfused_dtype:
            why = f"attention still ran in the plain kernel, in {used.unfused_dtype}"
        yield f"--{name.replace('_', '-')} {result.cell.options[name]} did not take effect: {why}."


def _unsteadiness(timing: Timing) -> Iterator[str]:
    if change := timing.drift:
        yield (
            f"its speed {'rose' if change > 0 else 'fell'} by {percent(abs(change))} over the rounds. "
            "Speed-ups are paired and bear that, but throughputs do not. Let the machine settle or cool, "
            "and run again."
        )
    if rounds := timing.outlying_rounds:
        yield (
            f"{'rounds' if len(rounds) > 1 else 'round'} {listed(map(str, rounds))} lay far from the others. "
            "Nothing was thrown away; stop other work, or add --rounds."
        )
    if excess := timing.slow_start:
        yield (
            f"its first timed steps were {percent(excess)} slower than its later ones. Try a longer --warmup."
        )


def missed_width(results: list[CellResult], plan: Plan) -> list[str]:
    if (
        not plan.within
        or plan.growing
        or 100 * (width := widest(results, plan.confidence) or 0) <= plan.within
    ):
        return []
    return [
        f"The time ran out at a half-width of {percent(width)}, short of the {plan.within:g}% asked for. "
        "Raise --budget, or stop other work."
    ]


class Failure(NamedTuple):
    logs: list[str]
    traceback: str


def notices(run: StoredRun, cpu_caveat: str, with_cause: bool) -> list[str]:
    plan, found = run.manifest.plan, []
    began = run.has("worker") or run.has("audit")
    if began and not any(device.accelerator for device in plan.devices.values()):
        why = plan.no_accelerator if with_cause else ""
        if any(cell.autocast_rules for cell in plan.cells):
            cpu_caveat = UNDER_CUDAS_RULES
            why += " For the CPU's own rules, pass --device cpu." if why else ""
        found.append(f"{cpu_caveat} {why}".strip())
    if plan.left_out:
        names = listed(plan.left_out)
        found.append(
            f"This CPU only emulates {names}, which was therefore left out. To time it, name it with -p."
        )
    if chips := [name for name, device in plan.devices.items() if device.emulated]:
        found.append(
            f"The host's CPU did the arithmetic of {listed(chips)}, which says nothing of a chip's speed."
        )
    if crowded := [cell for cell in plan.cells if _short_of_cores(cell, run.manifest)]:
        found.append(f"{crowded[0].ranks} ranks had fewer cores than that, so they could not scale.")
    if plan.images and plan.images.strays:
        found.append(f"Left out of --data, as not JPEG, PNG or BMP: {counted(plan.images.strays, 'file')}.")
    return found if run.complete else [*found, UNFINISHED]


def _short_of_cores(cell: Cell, manifest: Manifest) -> bool:
    cores = manifest.machine_of(cell).get("cores")
    return bool(cores and not cell.unsupported and cell.ranks // manifest.plan.nodes > int(cores))


def failures(run: StoredRun) -> list[Failure]:
    """An error in a model's file fails every cell alike, and is shown once."""
    logs: dict[str, dict[str, None]] = {}
    ended: list[WorkerRecord | AuditRecord] = [*chain(*run.by_cell("worker", WorkerRecord).values())]
    for record in [*ended, *run.audit_of.values()]:
        cell = run.manifest.plan.cell[record.cell_id]
        if record.status in ("ok", "unsupported") or (record.status == "oom" and cell.guides_search):
            continue
        audit, baseline = run.audit_of.get(cell.cell_id), run.audit_of.get(cell.baseline_id)
        # A finding then gives the line, and the log has the traceback.
        is_explained = audit and audit.raised and baseline and baseline.ok
        logs.setdefault("" if is_explained else record.traceback or "", {})[str(record.log)] = None
    return [Failure(list(paths), traceback) for traceback, paths in logs.items()]
