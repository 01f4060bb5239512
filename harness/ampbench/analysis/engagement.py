"""Did the requested precision run? Judges what the audit measured."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ampbench.protocols.precision import FORMATS

ENGAGED_SHARE = 0.5
# Between true fp32's error against float64, about 3e-7, and TF32's, about 3e-4.
TF32_ERROR = 5e-5
HEAVIEST = 5
WIDE_DTYPES = ("float32", "float64")


def engagement(audit: Mapping[str, Any], number_format: str) -> dict[str, Any]:
    found: dict[str, Any] = {"tensor_core_share": audit.get("tensor_core_share")}
    if "matmul_error" in audit:
        found |= {name: audit[name] for name in ("matmul_error", "convolution_error")}
        found["tf32_active"] = max(audit["matmul_error"], audit["convolution_error"]) > TF32_ERROR
    operators = audit.get("operators", [])
    total = sum(operator["macs"] for operator in operators)
    if not total:
        found["engagement_notes"] = [
            f"Its operators could not be read: {audit['trace_error']}."
            if "trace_error" in audit
            else "The model has no matmul, convolution or attention for AMP to speed up."
        ]
        return found

    found["engagement_notes"] = audit["trace_notes"]
    wanted = FORMATS[number_format].dtype if number_format in FORMATS else None
    if wanted is None:
        narrow = sum(operator["macs"] for operator in operators if operator["dtype"] not in WIDE_DTYPES)
        return found | {"stray_low_precision_share": narrow / total}
    left: Counter[str] = Counter()
    for operator in operators:
        if operator["dtype"] in WIDE_DTYPES:
            left[operator["layer"]] += operator["macs"]
    return found | {
        "low_precision_share": sum(operator["macs"] for operator in operators if operator["dtype"] == wanted)
        / total,
        "fp32_layers": [{"layer": name, "share": macs / total} for name, macs in left.most_common(HEAVIEST)],
    }


def engaged(found: Mapping[str, Any], number_format: str) -> bool | None:
    """For fp32, whether it really was fp32."""
    if number_format == "tf32":
        return found.get("tf32_active")
    if "low_precision_share" in found:
        return bool(found["low_precision_share"] >= ENGAGED_SHARE)
    if found.get("tf32_active") or found.get("stray_low_precision_share"):
        return False
    return True if "stray_low_precision_share" in found else None
