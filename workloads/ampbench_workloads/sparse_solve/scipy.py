from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse
from scipy.sparse.linalg import splu

from ampbench.errors import TaskError
from ampbench.protocols.task import Health
from ampbench_workloads.refinement import Array, Solve, Solver, System
from ampbench_workloads.sparse_solve import GRID, matrix_market

WIND = 0.3  # which makes the built-in matrix unsymmetric, as a problem for LU should be
INDEX_BYTES = 4
# SuperLU's ordering for symmetric patterns has less than half the fill of its default.
SYMMETRIC = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}


class SparseSolver(Solver):
    def __init__(self, system: System, batch_size: int, precision: str, factor_only: bool) -> None:
        super().__init__(system, batch_size, precision)
        self._dtype = np.dtype(np.float64 if precision == "fp64" else np.float32)
        pattern = system.matrix != 0
        is_symmetric = not (pattern != pattern.T).nnz and system.matrix.diagonal().all()
        self._how = SYMMETRIC if is_symmetric else {}
        self._factor_only, self._factor_bytes = factor_only, 0

    def factorise(self, matrix: Any) -> Solve:
        """Rows are scaled to about 1, in both precisions, so that the matrix fits fp32's range."""
        rows = np.exp2(-np.frexp(abs(matrix).max(axis=1).toarray().ravel())[1].astype(float))
        try:
            factors = splu((sparse.diags_array(rows) @ matrix).astype(self._dtype).tocsc(), **self._how)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            if self._dtype == np.float64:
                raise TaskError("The matrix is singular.") from None
            return lambda vector: np.zeros_like(vector)  # with which the refinement fails, and says so
        self._factor_bytes = factors.nnz * (self._dtype.itemsize + INDEX_BYTES)

        def solve(vector: Array) -> Array:
            size = abs(rows * vector).max() or 1.0
            return factors.solve((rows * vector / size).astype(self._dtype)).astype(np.float64) * size

        return solve

    def norm(self, matrix: Any) -> float:
        return float(abs(matrix).sum(axis=1).max())

    def synchronise(self) -> None:
        """Nothing is queued."""

    def step(self) -> int:
        """With `factor_only`, the first step still solves, so that the factors are checked."""
        if not self._factor_only or self.solution is None:
            return super().step()
        self.factorise(self._matrix)
        return 1

    def check(self) -> Health:
        health = replace(super().check(), input_shape=self._matrix.shape)
        if not health.measures:
            return health
        measures = {**health.measures, "factor_bytes": self._factor_bytes}
        if self._factor_only:  # so no refinement is timed
            del measures["refinement_share"]
        return replace(health, measures=measures)


def convection_diffusion(grid: int) -> Any:
    """Seven-point finite differences on a cube."""
    line = sparse.diags_array([-1 - WIND, 2.0, -1 + WIND], offsets=[-1, 0, 1], shape=(grid, grid))
    return sparse.kronsum(sparse.kronsum(line, line), line)


def read_matrix(path: Path) -> Any:
    content = matrix_market(path)
    try:
        # mmread would take 3,5 for 3 and 1D-1 for 1, so every value must first parse as a whole.
        np.loadtxt(BytesIO(content), comments="%", usecols=-1, encoding="latin-1")
        return io.mmread(BytesIO(content))
    except ValueError as error:
        raise TaskError(f"{path.name} cannot be read: {error}") from None


def build(
    batch_size: int,
    precision: str,
    device: str,
    grid: int = GRID,
    matrix: str = "",
    factor_only: bool = False,
) -> Solver:
    given = read_matrix(Path(matrix).expanduser()) if matrix else convection_diffusion(grid)
    square = sparse.csr_array(given, dtype=np.float64)
    if not np.isfinite(square.data).all():
        raise TaskError(f"{Path(matrix).name} holds NaN or infinity.")
    solution = np.random.default_rng(0).standard_normal(square.shape[0])
    return SparseSolver(System(square, square @ solution, solution), batch_size, precision, factor_only)
