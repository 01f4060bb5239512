"""A comparison's causes, gathered across its cells, and the sentence that concludes from them."""

from typing import NamedTuple

from ampbench.analysis.result import Cause, CellResult, Tried
from ampbench.figures import duration, percent
from ampbench.messages.faults import Place
from ampbench.report.wording.causes.evidence import evidence, expectation
from ampbench.report.wording.causes.remedies import advised, remedy
from ampbench.report.wording.causes.tried import outcome
from ampbench.report.wording.notes import shared_lines
from ampbench.report.wording.places import line_words
from ampbench.text import listed

COMMUNICATION = "communication-bound"
CAUSES = {
    COMMUNICATION: "the ranks spend much of a step exchanging gradients",
    "contended": "other processes are using the device",
    "costly-cast": "copies of one tensor take much memory",
    "fp32-arithmetic": "much of a step is arithmetic that AMP does not reach",
    "growing-memory": "memory grows from step to step",
    "more-memory": "AMP takes more memory than fp32",
    "slow-line": "much of a step is work that AMP does not speed up",
    "gpu-unused": "the command does not use the GPU",
    "host-bound": "Python and kernel launches take most of a step",
    "input-bound": "the data loader is too slow",
    "little-matmul": "little of a step is matmuls or convolutions",
    "memory-not-activations": "most of the memory is not activations",
    "memory-spill": "the GPU's memory spills into the host's",
    "misaligned": "layer sizes do not suit the tensor cores",
    "no-fast-path": "the device has no fast kernels for the format",
    "not-engaged": "AMP did not engage",
    "outside-the-steps": "much of the script's time is outside the model's steps",
    "slow-operator": "an operator is slow in the format",
    "small-batch": "the batch is too small to fill the device",
    "tf32-baseline": "TF32 already gives much of the gain",
    "throttled": "the GPU's clocks are throttled",
}
WRONG_THREADS = "the number of threads does not suit the machine"


class Reason(NamedTuple):
    id: str
    words: str
    confirmed: bool
    cells: list[str]
    evidence: list[str]  # a line for each cell, or for several that show the same
    remedy: str
    where: Place = Place()
    changes: tuple[str, ...] = ()  # the kinds of change that the remedy advises
    threads: int | None = None  # that it advises
    worked: tuple[Tried, CellResult] | None = None  # the best remedy that was tried, and on which cell

    @property
    def words_and_line(self) -> str:
        """A device that emulates the format is slow at every line, so none is to blame."""
        has_a_line = self.where.file and self.id != "no-fast-path"
        return f"{self.words}, at {line_words(self.where)}" if has_a_line else self.words

    @property
    def title(self) -> str:
        return f"{'Confirmed' if self.confirmed else 'Possible'} cause: {self.words}."

    def advice(self, already_said: str) -> list[str]:
        return [] if self.remedy in already_said else [f"Remedy: {self.remedy}"]


def reasons(results: list[CellResult]) -> list[Reason]:
    """In the order of the AMP cells' own rankings. The baseline is left out of most that it shares."""
    grouped: dict[tuple[str, bool], list[tuple[int, CellResult, Cause]]] = {}
    for result in sorted(results, key=lambda result: not result.cell.is_amp):
        for rank, cause in enumerate(result.causes):
            if cause.id == "not-engaged" and not cause.confirmed:
                continue  # the lead says so
            group = grouped.setdefault((cause.id, cause.confirmed), [])
            if result.cell.is_amp or not group or (cause.id == COMMUNICATION and result is results[0]):
                group.append((rank, result, cause))

    def order(group: list[tuple[int, CellResult, Cause]]) -> tuple[bool, bool, float]:
        _, result, cause = group[0]
        return not cause.confirmed, not result.cell.is_amp, sum(rank for rank, _, _ in group) / len(group)

    found = []
    for group in sorted(grouped.values(), key=order):
        first, lines = group[0][2], shared_lines((result, _line(result, cause)) for _, result, cause in group)
        worked = [(tried, result) for _, result, cause in group for tried in cause.tried if tried.worked]
        found.append(
            Reason(
                first.id,
                WRONG_THREADS
                if "threads" in first.facts
                else CAUSES.get(first.id, first.id.replace("-", " ")),
                first.confirmed,
                [result.label for _, result, _ in group],
                lines,
                remedy(first, group[0][1]),
                first.where,
                tuple(choice.change for choice in advised(first, group[0][1])),
                first.facts.get("better_threads"),
                max(worked, key=lambda pair: pair[0].gain.value, default=None),
            )
        )
    return found


def main_cause(results: list[CellResult], found: list[Reason]) -> str:
    """Only communication is tested among ranks, so it is never called the main cause."""
    if not (first := next((reason for reason in found if reason.confirmed), None)):
        return ""
    if any(result.scaling.comm_share for result in results):
        return on_communication(results)
    return f"The main cause, in {listed(first.cells)}, is that {first.words_and_line}."


def on_communication(results: list[CellResult]) -> str:
    shares = {
        result.label: result.scaling.comm_share.value
        for result in results
        if result.scaling.comm_share and not result.cell.variant
    }
    if not shares:
        return ""
    text = (
        "Exchanging gradients takes "
        f"{listed(f'{share:.0%} of a step in {label}' for label, share in shares.items())}."
    )
    usual = shares.get(results[0].label)
    if usual is None or not (
        others := [result.label for result in results if result.cell.is_amp and result.label in shares]
    ):
        return text
    if worse := [label for label in others if shares[label] > usual]:
        return f"{text} That costs {listed(worse)} some of the gain over {results[0].label}."
    return (
        f"{text} That limits scaling, but it does not explain a small gain over {results[0].label}, which "
        "loses as much or more."
    )


def _line(result: CellResult, cause: Cause) -> str:
    parts, step = [evidence(cause, result)], result.timing.step_seconds
    if cause.seconds and step:
        parts.append(
            f"That costs {duration(cause.seconds)} a step ({percent(min(cause.seconds / step, 1))})."
        )
    if (expected := expectation(cause)) and not any(
        tried.worked or tried.is_ruled_out for tried in cause.tried
    ):
        parts.append(f"Expect: {expected}")
    return " ".join([*parts, *(outcome(tried, result) for tried in cause.tried)])
