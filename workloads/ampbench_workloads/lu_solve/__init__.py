"""A dense system, solved to float64 accuracy from a factorisation in lower precision."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ampbench import Size, Workload
from ampbench.protocols.precision import Precision
from ampbench.protocols.workload import ShapeValue
from ampbench_workloads.refinement import System

MAX_SIZE = 32_768
NORM = 1e9  # so that its entries are past fp16's range, as real ones may be
ROWS_AT_ONCE = 256


def make_system(size: int, condition: float) -> System:
    """A random system whose singular values are spaced geometrically, which is the hard case for GMRES."""
    random = np.random.default_rng(0)
    matrix = np.diag(random.permutation(NORM * np.geomspace(1, 1 / condition, size)))
    _mix_rows(matrix, random)
    matrix = np.ascontiguousarray(matrix.T)
    _mix_rows(matrix, random)
    solution = random.standard_normal(size)
    return System(matrix.T, matrix.T @ solution, solution)


def _mix_rows(matrix: NDArray[np.float64], random: np.random.Generator) -> None:
    """Multiplies by a random orthogonal matrix, made of Hartley transforms since a QR would be slow."""
    size = len(matrix)
    for _ in range(2):
        signs, order = random.choice((-1.0, 1.0), size), random.permutation(size)
        for rows in np.array_split(matrix, -(-size // ROWS_AT_ONCE)):
            spectrum = np.fft.fft(rows * signs, norm="ortho")
            rows[:] = (spectrum.real - spectrum.imag)[:, order]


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
