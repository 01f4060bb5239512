"""What the audits found, in sentences."""

from ampbench.analysis.engagement import engagement_problem, share_in_format
from ampbench.analysis.findings import DISCRETE_CHOICE
from ampbench.analysis.result import CellResult
from ampbench.plan.cell import CONCURRENT


def problems(results: list[CellResult]) -> list[str]:
    """What must be said before anything about speed."""
    found = [engagement_problem(each, each.label) for each in results]
    found += [
        each.message
        for result in results
        for each in result.findings
        if each.id == "forward-outside-autocast" and result.verdict.numerics == "ok"
    ]
    return list(filter(None, [*found, *map(_numerics_problem, results), *map(_under_cuda_rules, results)]))


def findings(result: CellResult) -> str | None:
    """The evidence for one cell, leaving out what `problems` says."""
    found, verdict, sentences = result.engagement, result.verdict, []
    if verdict.numerics is None or result.cell.stage == CONCURRENT:
        return None
    if found.engaged and found.low_precision_share is not None:
        sentences.append(share_in_format(found))
    elif found.engaged:
        sentences.append(
            "TF32 is on." if found.tf32_active else "No low-precision operator, and TF32 is off."
        )
    sentences += found.engagement_notes or []
    sentences += [each.message for each in result.findings if each.id == DISCRETE_CHOICE]
    if verdict.numerics == "ok":
        sentences.append(str(verdict.numerics_reason))
    elif verdict.numerics == "inconclusive":
        sentences.append(f"The numerics are inconclusive. {verdict.numerics_reason}")
    return " ".join(sentences) or None


def _numerics_problem(result: CellResult) -> str | None:
    words = {"broken": "is broken", "drift": "drifts from the baseline"}.get(result.verdict.numerics or "")
    reason = str(result.verdict.numerics_reason)
    if not result.ran and result.findings:
        words, reason = "fails", result.findings[0].message
    # It becomes the second half of a sentence, but a layer's name keeps its case.
    continued = reason[0].lower() + reason[1:] if reason.startswith(("The ", "Of ", "Line ")) else reason
    return f"{result.label} {words}: {continued}" if words else None


def _under_cuda_rules(result: CellResult) -> str | None:
    """What became of a fault when the cell was audited again."""
    again, name = result.second_audit, result.label
    if not again.cuda_reason:
        return None
    if again.fault_under_cuda is None:
        return f"Whether {name} would have that fault on a GPU could not be told. {again.cuda_reason}"
    if not again.fault_under_cuda:
        return (
            f"{name}'s fault comes from the CPU's autocast rules, and is gone under CUDA's. "
            "If the model is for a GPU, check it with --as cuda."
        )
    if again.cuda_reason in (result.verdict.numerics_reason, result.outcome.reason):
        return f"{name} has the same fault under CUDA's autocast rules, so expect it on a GPU."
    return f"{name} has a fault under CUDA's autocast rules too, so expect one on a GPU. {again.cuda_reason}"
