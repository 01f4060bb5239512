"""What the audits found, in sentences."""

from ampbench.analysis import figures
from ampbench.analysis.frames import Row
from ampbench.plan.cell import CONCURRENT
from ampbench.text import listed

LAYERS_NAMED = 3
WORTH_NAMING = 0.01  # of the arithmetic


def engagement_problem(row: Row) -> str | None:
    if row.get("engaged") is not False:
        return None
    name = row["precision"]
    if row.get("low_precision_share") is not None:
        share = figures.percent(row["low_precision_share"])
        return (
            f"AMP did not engage in {name}: {share} of the arithmetic ran in that format{_left_in_fp32(row)}."
        )
    if row["role"] == "reference":
        return f"TF32 did not engage: {name} gave the same accuracy as true fp32."
    if row.get("stray_low_precision_share"):
        cause = f"{figures.percent(row['stray_low_precision_share'])} of its arithmetic ran in low precision"
    else:
        cause = "its matmuls or convolutions were only as accurate as TF32"
    subject = f"The {name} baseline" if row["role"] == "baseline" else name
    return f"{subject} is not true fp32: {cause}."


def numerics_problem(row: Row) -> str | None:
    words = {"broken": "is broken", "drift": "drifts from the baseline"}.get(row["numerics"])
    return f"{row['precision']} {words}: {_continued(row)}" if words else None


def problems(rows: list[Row]) -> list[str]:
    """What must be said before anything about speed."""
    found = [problem(row) for problem in (engagement_problem, numerics_problem) for row in rows]
    return [sentence for sentence in [*found, *map(under_cuda_rules, rows)] if sentence]


def under_cuda_rules(row: Row) -> str | None:
    """What became of a fault when the cell was audited again."""
    if not row["cuda_reason"]:
        return None
    name = row["precision"]
    if row["fault_under_cuda"] is None:
        return f"Whether {name} would have that fault on a GPU could not be told. {row['cuda_reason']}"
    if not row["fault_under_cuda"]:
        return (
            f"{name}'s fault comes from the CPU's autocast rules, and is gone under CUDA's. "
            "If the model is for a GPU, check it with --as cuda."
        )
    if row["cuda_reason"] in (row["numerics_reason"], row["reason"]):
        return f"{name} has the same fault under CUDA's autocast rules, so expect it on a GPU."
    return f"{name} has a fault under CUDA's autocast rules too, so expect one on a GPU. {row['cuda_reason']}"


def findings(row: Row) -> str | None:
    """The evidence for one cell, leaving out what `problems` says."""
    if row["numerics"] is None or row["stage"] == CONCURRENT:
        return None
    sentences = []
    if row["engaged"] and row["low_precision_share"] is not None:
        share = figures.percent(row["low_precision_share"])
        sentences.append(f"{share} of the arithmetic ran in that format{_left_in_fp32(row)}.")
    elif row["engaged"]:
        sentences.append(
            "TF32 is on." if row["tf32_active"] else "No low-precision operator, and TF32 is off."
        )
    sentences += row["engagement_notes"] or []
    if row["numerics"] == "ok":
        sentences.append(row["numerics_reason"])
    elif row["numerics"] == "inconclusive":
        sentences.append(f"The numerics are inconclusive. {row['numerics_reason']}")
    return " ".join(sentences) or None


def _left_in_fp32(row: Row) -> str:
    heavy = [each for each in row["fp32_layers"] if each["share"] >= WORTH_NAMING or not row["engaged"]]
    layers = [f"{each['layer']} ({figures.percent(each['share'])})" for each in heavy[:LAYERS_NAMED]]
    return f"; the heaviest left in fp32: {listed(layers)}" if layers else ""


def _continued(row: Row) -> str:
    """The reason as the second half of a sentence. A layer's name keeps its case."""
    reason = str(row["numerics_reason"])
    return "the" + reason.removeprefix("The") if reason.startswith("The ") else reason
