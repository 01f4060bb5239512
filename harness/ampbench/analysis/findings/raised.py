"""Why a model that runs in fp32 raises under AMP."""

import re
from typing import NamedTuple

from ampbench.analysis.findings.places import described, format_name, starting
from ampbench.analysis.result import ModelFinding
from ampbench.messages.faults import BACKWARD, Raised
from ampbench.protocols.precision import Format
from ampbench.store.record_types import AuditRecord

QUOTED_LENGTH = 160
WIDEN = "Call .float() on its inputs, inside torch.autocast(..., enabled=False)."


class Kind(NamedTuple):
    pattern: str  # in the error's message
    cause: str
    remedy: str


MIXED_TYPES = Kind(
    r"dtype|scalar.?type|input type|same type|types? .*(match|differ|same)|found (Half|BFloat16|Float)",
    "it gets {format} and fp32 tensors together, and autocast has no rule that casts them for it",
    "Cast one to the other's type, as with .to(other.dtype).",
)
KINDS = (
    Kind(
        "without overflow",
        "a constant is too large for {format}",
        "Use torch.finfo(x.dtype).min or .max in the constant's place.",
    ),
    Kind(
        "binary_cross_entropy.*unsafe to autocast",
        "CUDA's autocast refuses that operator",
        "Drop the final sigmoid, and use BCEWithLogitsLoss or binary_cross_entropy_with_logits.",
    ),
    Kind("unsafe to autocast", "CUDA's autocast refuses that operator", WIDEN),
    Kind("unsupported ScalarType", "NumPy has no {format}", "Call .float() before .numpy()."),
    Kind(
        r"not implemented for|has no \w+ kernel|cuFFT|unsupported dtype|not supported|doesn't support",
        "that operator is refused in {format}",
        WIDEN,
    ),
    MIXED_TYPES,
)
UNKNOWN = Kind("", "it does not take {format} values", WIDEN)


def finding(audit: AuditRecord, raised: Raised, number_format: Format) -> ModelFinding:
    said = audit.reason or ""
    kind = next((each for each in KINDS if re.search(each.pattern, said, re.I)), UNKNOWN)
    if raised.custom_function and kind is MIXED_TYPES:
        kind = Kind(
            "",
            f"the autograd Function {raised.custom_function} lacks custom_fwd and custom_bwd, so its "
            "backward "
            "runs outside autocast",
            "Decorate its forward with torch.amp.custom_fwd, and its backward with torch.amp.custom_bwd.",
        )
    when = " in the backward pass" if raised.phase == BACKWARD else ""
    first = re.split(r"(?<=\.) ", said)[0][:QUOTED_LENGTH].rstrip(".")
    cause = kind.cause.replace("{format}", format_name(number_format))
    message = f"{starting(described(raised.place))} raises{when}, because {cause} ({first})."
    return ModelFinding("raises-under-amp", message, kind.remedy, raised.place)
