"""A dense system, solved to float64 accuracy from a factorisation in lower precision."""

from collections.abc import Mapping

from ampbench import Size, Workload
from ampbench.protocols.precision import Precision
from ampbench.protocols.workload import ShapeValue

MAX_SIZE = 32_768


def _check(shape: Mapping[str, ShapeValue]) -> str | None:
    if not 2 <= int(shape["size"]) <= MAX_SIZE:
        return f"size must be from 2 to {MAX_SIZE:,}"
    return None if 1 <= float(shape["condition"]) <= 1e18 else "condition must be from 1 to 1e18"


LU_SOLVE = Workload(
    summary="A dense solve by low-precision LU and float64 refinement",
    builders={name: f"{__name__}.{name}:build" for name in ("torch", "jax")},
    standard=Size(1, {"size": 8192, "condition": 100.0, "block": 512}),
    small=Size(1, {"size": 512, "condition": 100.0, "block": 64}),
    modes=("solve",),
    precisions=(
        Precision("fp64", "fp64", "a direct float64 solve"),
        Precision("fp32", "fp32", "the library's LU in fp32, refined"),
        *(
            Precision(name, name, f"a blocked LU with {name} updates, refined")
            for name in ("tf32", "fp16", "bf16")
        ),
    ),
    check_shape=_check,
    checks_itself=True,
)
