"""Are the numbers still right? The answer, in sentences."""

from ampbench.analysis.result import CellResult
from ampbench.figures import percent
from ampbench.messages.audits import Predictions
from ampbench.report.wording.findings import message, numerics_reason, told
from ampbench.report.wording.notes import shared_lines
from ampbench.report.wording.places import as_subject
from ampbench.text import counted, listed


def on_numbers(results: list[CellResult], unchecked: str) -> str:
    """Gives the lead's line. `unchecked` says why, if nothing was checked."""
    on_a_gpu = (under_cuda_rules(result) for result in results if not only_disengaged(result))
    faults = list(filter(None, [*map(_numerics_problem, results), *on_a_gpu]))
    others = [result for result in results[1:] if result.cell.role != "control"] or results[:1]
    doubts = shared_lines(
        (result, numerics_reason(result)) for result in results if result.verdict.numerics == "inconclusive"
    )
    sound = [result for result in others if result.verdict.numerics == "ok"]
    if faults or doubts:
        held = [f"They held in {listed(result.label for result in sound)}."] if sound else []
        start = "Not everywhere." if sound else "No." if faults else "Cannot tell."
        return " ".join([start, *faults, *(f"Inconclusive in {line}" for line in doubts), *held])
    if not sound:
        return "Nothing ran that could be compared." if results[0].verdict.numerics else unchecked
    hazards = filter(None, (told(result, "fp16-under-bf16") for result in sound))
    return " ".join(["Yes.", _on_refinement(sound, results[0]) or _on_errors(sound, results[0]), *hazards])


def details(result: CellResult) -> list[str]:
    """Gives what the lead's line leaves out."""
    caveats = result.verdict.reasons[1:] if result.verdict.numerics == "ok" else ()
    return list(filter(None, [told(result, "discrete-choice"), message(caveats, result)]))


def agreeing(judged: Predictions) -> str:
    """Counts the predictions that are the baseline's, and the different inputs that they were made for."""
    same, inputs = round((judged.agreement or 0) * judged.predictions), judged.rests_on
    counts = f"{same:,} of {judged.predictions:,}"
    if not inputs:
        return counts
    distinct = counted(inputs.count, f"distinct {inputs.kind}")
    return f"{same:,} of {distinct}" if inputs.count == judged.predictions else f"{counts}, from {distinct}"


def _on_errors(sound: list[CellResult], baseline: CellResult) -> str:
    audits = [result.audit for result in sound]
    healthy = f"No problem showed in {counted(min(audit.step_count for audit in audits), 'step')}"
    errors = [audit.errors.output_error for audit in audits if audit.errors.output_error is not None]
    if not errors:
        return f"{healthy}." if audits[0].step_count else str(numerics_reason(sound[0]))
    worst = percent(max(errors))
    worst = worst if worst.startswith("under") else f"at most {worst}"
    return f"{healthy}, and the outputs differ from {baseline.label}'s by {worst}."


def _on_refinement(sound: list[CellResult], baseline: CellResult) -> str | None:
    solves = {result.label: result.timing.measures or {} for result in sound if result is not baseline}
    if not solves or not all({"iterations", "backward_error"} <= solve.keys() for solve in solves.values()):
        return None
    counts = [f"{counted(int(solves[label]['iterations'] or 0), 'iteration')} in {label}" for label in solves]
    worst = max(solve["backward_error"] or 0 for solve in solves.values())
    return (
        "The low-precision factors are inexact, and iterative refinement in fp64 gave the accuracy back, to "
        f"a backward error of {worst:.1e} or less. It took {listed(counts)}."
    )


def _numerics_problem(result: CellResult) -> str | None:
    subject = as_subject(result)
    if not result.ran and result.findings:
        return f"{subject} fails: {message(result.findings[:1], result, after_a_colon=True)}"
    words = {"broken": "is broken", "drift": "drifts from the baseline"}.get(result.verdict.numerics or "")
    return words and f"{subject} {words}: {message(result.verdict.reasons, result, after_a_colon=True)}"


def only_disengaged(result: CellResult) -> bool:
    """Its numbers held under both sets of rules, so the second audit speaks only of engagement."""
    has_wrong_numbers = result.has_wrong_numbers or result.second_audit.cuda_numerics in ("broken", "drift")
    return result.did_not_engage and result.second_audit.cuda_engaged is not None and not has_wrong_numbers


def _has_the_same_fault(result: CellResult) -> bool:
    """Two audits find the same overflow with slightly different values, so only kinds and places count."""
    first, second = result.verdict.reasons, result.second_audit.reasons
    if second[0].kind == "failed":
        return bool(second[0].facts["reason"] == result.outcome.reason)
    return [(one.kind, one.where) for one in first] == [(one.kind, one.where) for one in second]


def under_cuda_rules(result: CellResult) -> str | None:
    """Says what became of a fault when the cell was audited again."""
    again, name = result.second_audit, result.label
    if not (reason := message(again.reasons, result)):
        return None
    if again.fault_under_cuda is None:
        return f"Whether {name} would have that fault on a GPU could not be told. {reason}"
    if not again.fault_under_cuda:
        return (
            f"The fault in {name} comes from the CPU's autocast rules, and is gone under CUDA's. "
            "If the model is for a GPU, check it with --as cuda."
        )
    if only_disengaged(result) or _has_the_same_fault(result):
        return f"{as_subject(result)} has the same fault under CUDA's autocast rules, so expect it on a GPU."
    return (
        f"{as_subject(result)} has a fault under CUDA's autocast rules too, so expect one on a GPU. {reason}"
    )
