"""A random dense system with a chosen condition number, the same in every framework."""

import numpy as np
from numpy.typing import NDArray

from ampbench_workloads.refinement import System

Floats = NDArray[np.float64]
NORM = 1e9  # so that its entries are past fp16's range, as real ones may be
ROWS_AT_ONCE = 256


def make_system(size: int, condition: float) -> System:
    """Its singular values are spaced geometrically, which is the hard case for GMRES."""
    random = np.random.default_rng(0)
    matrix = np.diag(random.permutation(NORM * np.geomspace(1, 1 / condition, size)))
    _mix_rows(matrix, random)
    matrix = np.ascontiguousarray(matrix.T)
    _mix_rows(matrix, random)
    solution = random.standard_normal(size)
    return System(matrix.T, matrix.T @ solution, solution)


def _mix_rows(matrix: Floats, random: np.random.Generator) -> None:
    """Multiplies by a random orthogonal matrix, made of Hartley transforms since a QR would be slow."""
    size = len(matrix)
    for _ in range(2):
        signs, order = random.choice((-1.0, 1.0), size), random.permutation(size)
        for rows in np.array_split(matrix, -(-size // ROWS_AT_ONCE)):
            spectrum = np.fft.fft(rows * signs, norm="ortho")
            rows[:] = (spectrum.real - spectrum.imag)[:, order]
