"""Why a model that runs in fp32 raises under AMP."""

import re

from ampbench.analysis.findings.finding import BROKEN, ModelFinding, found
from ampbench.messages.faults import Raised
from ampbench.store.record_types import AuditRecord

MIXED_TYPES = "raises-under-amp/mixed-types"
# The kind of finding for each of PyTorch's errors. The first that matches counts.
ERRORS = {
    "Attempting to unscale FP16 gradients": "no-master-weights/refused",
    "already been called since the last update": "scaler-misused/never-updated",
    "has already been called on this optimizer since": "scaler-misused/unscaled-twice",
    "No inf checks were recorded prior to update": "scaler-misused/updated-early",
    r"unscale_\(\) is being called after step": "scaler-misused/unscaled-late",
    "_scale is None": "scaler-misused/nothing-scaled",
    "without overflow": "raises-under-amp/large-constant",
    "binary_cross_entropy.*unsafe to autocast": "raises-under-amp/cross-entropy",
    "unsafe to autocast": "raises-under-amp/unsafe",
    "unsupported ScalarType": "raises-under-amp/numpy",
    r"not implemented for|has no \w+ kernel|cuFFT|unsupported dtype|not supported|doesn't support": (
        "raises-under-amp/no-kernel"
    ),
    r"dtype|scalar.?type|input type|same type|types? .*(match|differ|same)|found (Half|BFloat16|Float)": (
        MIXED_TYPES
    ),
}


def cause(audit: AuditRecord, raised: Raised) -> ModelFinding:
    error = audit.reason or ""
    kind = next((kind for pattern, kind in ERRORS.items() if re.search(pattern, error, re.I)), None)
    if raised.custom_function and kind == MIXED_TYPES:
        kind = "raises-under-amp/custom-function"
    return found(kind or "raises-under-amp", BROKEN, raised.place, raised=raised, error=error)
