"""Did AMP engage? The answer, in sentences."""

from ampbench.analysis.engagement import fell_back
from ampbench.analysis.result import CellResult, Engagement
from ampbench.figures import percent
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.report.wording import scaled
from ampbench.report.wording.findings import told
from ampbench.report.wording.notes import shared_lines
from ampbench.report.wording.numbers import only_disengaged, under_cuda_rules
from ampbench.report.wording.places import layer_words
from ampbench.text import counted, listed

NEARLY_ALL = 0.95  # of the arithmetic. Under it, the layers that stayed in fp32 are named
WORTH_NAMING = 0.01  # of the arithmetic
MOST_NAMED = 3  # layers or operators


def on_engagement(results: list[CellResult], unchecked: str) -> str:
    """Gives the lead's line. `unchecked` says why, if nothing was checked."""
    faults = list(
        filter(None, [*map(_fault, results), *map(under_cuda_rules, filter(only_disengaged, results))])
    )
    narrow = (result for result in results if result.cell.format not in ("fp32", "fp64"))
    asked = [result for result in narrow if not _fault(result)]
    good = _successes([result for result in asked if result.engagement.engaged])
    candidates = (result for result in results if result.cell.role == "candidate")
    left_out = shared_lines((result, _uncounted(result.engagement)) for result in candidates)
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


def details(found: Engagement) -> list[str]:
    """Gives what the lead's line leaves out."""
    is_partial = found.engaged and (found.low_precision_share or 1) < NEARLY_ALL
    reach = scaled.layers(found) or (_share(found) if is_partial else None)
    return [*filter(None, [reach]), *(found.arithmetic.trace_notes if found.macs else [])]


def engagement_problem(result: CellResult, name: str) -> str | None:
    found, role = result.engagement, result.cell.role
    if share := found.upcast_share:
        return (
            f"The model asked for {name}, but XLA ran {percent(share)} of its matmuls and convolutions in "
            "fp32."
        )
    if not result.did_not_engage:
        return None
    if fell_back(found):
        return (
            f"{name} did not engage: {percent(found.fallback_share or 0)} of its arithmetic fell back to "
            "the CPU."
        )
    if result.used_no_amp:
        return "The script used no AMP: it never switched autocast on, and it has no 16-bit weights."
    if found.low_precision_share is not None:
        is_no_amp = result.cell.is_for_serving or result.cell.format in SCALED_FORMATS
        subject = f"{name} did not engage" if is_no_amp else f"AMP did not engage in {name}"
        return f"{subject}: {_share(found)}"
    if role == "reference":
        return f"TF32 did not engage: {name} gave the same accuracy as true fp32."
    cause = "its matmuls or convolutions were only as accurate as TF32"
    if found.stray_low_precision_share:
        cause = f"{percent(found.stray_low_precision_share)} of its arithmetic ran in low precision"
    return f"{f'The {name} baseline' if role == 'baseline' else name} is not true fp32: {cause}."


def engagement_notes(found: Engagement) -> list[str] | None:
    if found.parameters is None:
        return None
    if any(operator.macs for operator in found.arithmetic.operators):
        return found.arithmetic.trace_notes
    if error := found.arithmetic.trace_error:
        return [f"Its operators could not be read: {error}."]
    which = "that ampbench can count" if found.arithmetic.uncounted else "for AMP to speed up"
    return [f"The model has no matmul, convolution or attention {which}."]


def _fault(result: CellResult) -> str | None:
    return told(result, "forward-outside-autocast") or engagement_problem(result, result.label)


def _successes(engaged: list[CellResult]) -> list[str]:
    labels_by_share: dict[str, list[str]] = {}
    for result in engaged:
        if (share := result.engagement.low_precision_share) is not None:
            labels_by_share.setdefault(percent(share), []).append(result.label)
    parts = "; ".join(f"{share} in {listed(labels)}" for share, labels in labels_by_share.items())
    sentences = [f"Share of the arithmetic in low precision: {parts}."] if parts else []
    return sentences + ["TF32 was on in tf32." for result in engaged if result.cell.format == "tf32"][:1]


def _share(found: Engagement) -> str:
    heavy = [layer for layer in found.fp32_layers or () if layer.share >= WORTH_NAMING or not found.engaged]
    layers = [f"{layer.layer} ({percent(layer.share)})" for layer in heavy[:MOST_NAMED]]
    left = f". Left in fp32: {'layers' if len(layers) > 1 else 'layer'} {listed(layers)}" if layers else ""
    return f"{percent(found.low_precision_share or 0)} of the arithmetic ran in low precision{left}."


def _uncounted(found: Engagement) -> str | None:
    if not found.uncounted_operators:
        return None
    first = {operator.name: operator for operator in reversed(found.uncounted_operators)}
    names = [
        f"{name} in {layer_words(operator.layer)}{f' ({operator.dtype})' if operator.dtype else ''}"
        for name, operator in sorted(first.items(), key=lambda item: not item[1].dtype)
    ]
    if len(names) > MOST_NAMED:
        names[MOST_NAMED:] = [counted(len(names) - MOST_NAMED, "more operator")]
    sentence = f"ampbench cannot count the arithmetic of {listed(names)}."
    if found.counted_share is None:
        return sentence
    return f"{sentence} Of the rest, {percent(found.counted_share)} ran in low precision."
