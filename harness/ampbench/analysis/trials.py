"""Whether the remedies that were tried on a cell worked."""

from ampbench.analysis.engagement import engagement
from ampbench.analysis.findings.places import layer_words, line_words
from ampbench.analysis.numerics import judge_measurements
from ampbench.analysis.result import Trial
from ampbench.figures import percent
from ampbench.messages.faults import Remedy
from ampbench.plan.cell import Cell, Plan
from ampbench.protocols.precision import FORMATS
from ampbench.store.record_types import AuditRecord


def trial_of(
    remedy: Remedy, audit: AuditRecord, baseline: AuditRecord | None, cell: Cell, plan: Plan
) -> Trial:
    """A remedy that leaves no arithmetic in 16 bits has mended nothing."""
    number_format = FORMATS[remedy.format] if remedy.format else plan.format_of(cell)
    share = engagement(audit, cell, number_format).low_precision_share
    verdict = judge_measurements(audit, baseline, False, number_format).verdict
    return Trial(remedy, verdict.numerics == "ok" and share != 0, share)


def remedy_words(remedy: Remedy) -> str:
    return {
        "line": f"{line_words(remedy.place)} in fp32",
        "layer": f"{layer_words(str(remedy.place.layer))} in fp32",
        "format": remedy.format,
        "master-weights": "fp32 weights",
        "eps": "an eps of 1e-4",
    }[remedy.kind]


def _shortfall(trial: Trial) -> str:
    return "that left no arithmetic in 16 bits" if trial.low_precision_share == 0 else "that was not enough"


def on_trials(trials: list[Trial], format_name: str) -> str:
    worked = [each for each in trials if each.worked]
    if not worked:
        return " ".join(
            f"ampbench tried {remedy_words(each.remedy)}, and {_shortfall(each)}." for each in trials
        )
    first, *others = worked
    text = f"ampbench tried {remedy_words(first.remedy)}, and that worked"
    if first.remedy.kind in ("line", "layer") and first.low_precision_share:
        text += f", with {percent(first.low_precision_share)} of the arithmetic still in {format_name}"
    return f"{text}." + "".join(f" So did {remedy_words(each.remedy)}." for each in others)
