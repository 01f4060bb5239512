"""What the audits found, in sentences."""

from ampbench.analysis.engagement import engagement_problem, share_in_format
from ampbench.analysis.findings.places import layer_words
from ampbench.analysis.result import CellResult, Engagement
from ampbench.figures import percent
from ampbench.messages.scripts import OWN
from ampbench.report.wording.findings import message, numerics_reason
from ampbench.report.wording.notes import shared_lines
from ampbench.text import counted, listed

NEARLY_ALL = 0.95  # of the arithmetic. Under it, the layers that stayed in fp32 are named
OPERATORS_NAMED = 3


def on_engagement(results: list[CellResult], unchecked: str) -> str:
    """The lead's line. `unchecked` says why, if nothing was."""
    on_a_gpu = (_under_cuda_rules(result) for result in results if _only_disengaged(result))
    faults = list(filter(None, [*map(_engagement_fault, results), *on_a_gpu]))
    asked = [
        result
        for result in results
        if result.cell.format not in ("fp32", "fp64") and not _engagement_fault(result)
    ]
    shares: dict[str, list[str]] = {}
    for result in (
        result
        for result in asked
        if result.engagement.engaged and result.engagement.low_precision_share is not None
    ):
        shares.setdefault(percent(result.engagement.low_precision_share or 0), []).append(result.label)
    parts = [f"{share} in {listed(labels)}" for share, labels in shares.items()]
    good = [f"Share of the arithmetic in low precision: {'; '.join(parts)}."] if parts else []
    good += (
        ["TF32 was on in tf32."]
        if any(result.cell.format == "tf32" and result.engagement.engaged for result in asked)
        else []
    )
    left_out = shared_lines(
        (result, _uncounted(result)) for result in results if result.cell.role == "candidate"
    )
    if faults:
        return " ".join(["Not everywhere." if good else "No.", *faults, *good, *left_out])
    if any(result.engagement.uncounted_operators and result.engagement.engaged is None for result in asked):
        return " ".join(["Cannot tell.", *left_out, *good])
    if good:
        return " ".join(["Yes.", *good, *left_out])
    if notes := [note for result in asked for note in engagement_notes(result.engagement) or ()]:
        return f"Cannot tell. {notes[0]}"
    was_checked = any(result.engagement.parameters is not None for result in results)
    return "No low precision ran." if was_checked else unchecked


def on_numbers(results: list[CellResult], unchecked: str) -> str:
    """The lead's line."""
    on_a_gpu = (_under_cuda_rules(result) for result in results if not _only_disengaged(result))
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
    hazards = filter(None, (_told(result, "fp16-under-bf16") for result in sound))
    return " ".join(["Yes.", _on_refinement(sound, results[0]) or _on_errors(sound, results[0]), *hazards])


def findings(result: CellResult) -> str | None:
    """What the lead's lines leave out of one cell's evidence."""
    found = result.engagement
    if result.verdict.numerics is None or result.cell.is_concurrent:
        return None
    sentences: list[str | None] = [*found.arithmetic.trace_notes] if found.macs else []
    if found.engaged and (found.low_precision_share or 1) < NEARLY_ALL:
        sentences.insert(0, share_in_format(found))
    sentences.append(_told(result, "discrete-choice"))
    if result.verdict.numerics == "ok":
        sentences.append(message(result.verdict.reasons[1:], result))  # the caveats
    return " ".join(filter(None, sentences)) or None


def engagement_notes(found: Engagement) -> list[str] | None:
    counted = found.arithmetic
    if found.parameters is None:
        return None
    if any(operator.macs for operator in counted.operators):
        return counted.trace_notes
    if counted.trace_error:
        return [f"Its operators could not be read: {counted.trace_error}."]
    which = "that ampbench can count" if counted.uncounted else "for AMP to speed up"
    return [f"The model has no matmul, convolution or attention {which}."]


def _told(result: CellResult, finding_id: str) -> str | None:
    return message([finding for finding in result.findings if finding.id == finding_id], result)


def _uncounted(result: CellResult) -> str | None:
    found = result.engagement
    if not found.uncounted_operators:
        return None
    first = {operator.name: operator for operator in reversed(found.uncounted_operators)}
    names = [
        f"{name} in {layer_words(operator.layer)}{f' ({operator.dtype})' if operator.dtype else ''}"
        for name, operator in sorted(first.items(), key=lambda item: not item[1].dtype)
    ]
    if len(names) > OPERATORS_NAMED:
        names[OPERATORS_NAMED:] = [counted(len(names) - OPERATORS_NAMED, "more operator")]
    sentence = f"ampbench cannot count the arithmetic of {listed(names)}."
    if found.counted_share is None:
        return sentence
    return f"{sentence} Of the rest, {percent(found.counted_share)} ran in low precision."


def _engagement_fault(result: CellResult) -> str | None:
    return _told(result, "forward-outside-autocast") or engagement_problem(result, result.label)


def _on_errors(sound: list[CellResult], baseline: CellResult) -> str:
    steps = counted(min(result.audit.step_count for result in sound), "step")
    if not (
        errors := [
            result.audit.errors.output_error
            for result in sound
            if result.audit.errors.output_error is not None
        ]
    ):
        return (
            f"No problem showed in {steps}."
            if sound[0].audit.finiteness.batches
            else str(numerics_reason(sound[0]))
        )
    worst = percent(max(errors))
    worst = worst if worst.startswith("under") else f"at most {worst}"
    return f"No problem showed in {steps}, and the outputs differ from {baseline.label}'s by {worst}."


def _on_refinement(sound: list[CellResult], baseline: CellResult) -> str | None:
    measures = {result.label: result.timing.measures or {} for result in sound if result is not baseline}
    if not measures or not all(
        {"iterations", "backward_error"} <= measured.keys() for measured in measures.values()
    ):
        return None
    counts = listed(
        f"{counted(int(measured['iterations'] or 0), 'iteration')} in {label}"
        for label, measured in measures.items()
    )
    worst = max(measured["backward_error"] or 0 for measured in measures.values())
    return (
        "The low-precision factors are inexact, and iterative refinement in fp64 gave the accuracy back, to "
        "a "
        f"backward error of {worst:.1e} or less. It took {counts}."
    )


def _numerics_problem(result: CellResult) -> str | None:
    if not result.has_wrong_numbers:
        return None
    words, reasons = (
        "is broken" if result.verdict.is_broken else "drifts from the baseline",
        result.verdict.reasons,
    )
    if not result.ran and result.findings:
        words, reasons = "fails", (result.findings[0],)
    subject = "The script's AMP" if result.cell.runs_as == OWN else result.label  # a format keeps its case
    return f"{subject} {words}: {message(reasons, result, after_a_colon=True)}"


def _only_disengaged(result: CellResult) -> bool:
    """Its numbers held under both sets of rules, so the second audit speaks only of engagement."""
    has_wrong_numbers = result.has_wrong_numbers or result.second_audit.cuda_numerics in ("broken", "drift")
    return result.did_not_engage and result.second_audit.cuda_engaged is not None and not has_wrong_numbers


def _has_the_same_fault(result: CellResult) -> bool:
    """Two audits find the same overflow with slightly different values, so only kinds and places count."""
    first, second = result.verdict.reasons, result.second_audit.reasons
    if second[0].kind == "failed":
        return bool(second[0].facts["reason"] == result.outcome.reason)
    return [(one.kind, one.where) for one in first] == [(one.kind, one.where) for one in second]


def _under_cuda_rules(result: CellResult) -> str | None:
    """Says what became of a fault when the cell was audited again."""
    again, name = result.second_audit, result.label
    if not (reason := message(again.reasons, result)):
        return None
    if again.fault_under_cuda is None:
        return f"Whether {name} would have that fault on a GPU could not be told. {reason}"
    if not again.fault_under_cuda:
        return (
            f"{name}'s fault comes from the CPU's autocast rules, and is gone under CUDA's. "
            "If the model is for a GPU, check it with --as cuda."
        )
    if _only_disengaged(result) or _has_the_same_fault(result):
        return f"{name} has the same fault under CUDA's autocast rules, so expect it on a GPU."
    return f"{name} has a fault under CUDA's autocast rules too, so expect one on a GPU. {reason}"
