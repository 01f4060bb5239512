from functools import partial

import jax
import jax.numpy as jnp
from jax.lax.linalg import lu, triangular_solve

from ampbench_workloads.lu_solve import make_system
from ampbench_workloads.refinement import SCALED_PEAK, Array, Solve, Solver, System

# TF32 is a setting for fp32 operands, which the harness has switched on.
UPDATE_DTYPES = {"tf32": jnp.float32, "fp16": jnp.float16, "bf16": jnp.bfloat16}
MOST_BLOCKS = 64  # each is compiled on its own
_solve_lower = partial(triangular_solve, left_side=True, lower=True, unit_diagonal=True)


class JaxSolver(Solver):
    def __init__(self, system: System, batch_size: int, precision: str, block: int) -> None:
        super().__init__(System(*map(jnp.asarray, system)), batch_size, precision)
        self._factorise = jax.jit(partial(_factorise, precision=precision, block=block))
        self._norm = jax.jit(lambda matrix: jnp.abs(matrix).sum(1).max())

    def factorise(self, matrix: Array) -> Solve:
        return partial(_solve, *self._factorise(matrix))

    def norm(self, matrix: Array) -> float:
        return float(self._norm(matrix))

    def synchronise(self) -> None:
        jax.block_until_ready(self.solution)


def _factorise(matrix: Array, precision: str, block: int) -> tuple[Array, Array, Array]:
    """The factors are kept transposed, which is the layout that LAPACK solves with and so is not copied."""
    if precision not in UPDATE_DTYPES:
        factors, _, order = lu(matrix if precision == "fp64" else matrix.astype(jnp.float32))
        return factors.T, order, 1.0
    scale = SCALED_PEAK / jnp.abs(matrix).max()
    factors, order = _blocked_lu((matrix * scale).astype(jnp.float32), block, UPDATE_DTYPES[precision])
    return factors.T, order, scale


def _blocked_lu(matrix: Array, block: int, dtype: Array) -> tuple[Array, Array]:
    """It pivots partially. Panels stay in fp32."""
    size = len(matrix)
    order = jnp.arange(size)
    for first in range(0, size, block):
        last = min(first + block, size)
        panel, _, rows = lu(matrix[first:, first:last])
        matrix = matrix.at[first:].set(matrix[first:][rows]).at[first:, first:last].set(panel)
        order = order.at[first:].set(order[first:][rows])
        if last < size:
            upper = _solve_lower(panel[: last - first], matrix[first:last, last:])
            lower = panel[last - first :]
            update = jnp.matmul(lower.astype(dtype), upper.astype(dtype), preferred_element_type=jnp.float32)
            matrix = matrix.at[first:last, last:].set(upper).at[last:, last:].add(-update)
    return matrix, order


@jax.jit
def _solve(transposed: Array, order: Array, scale: Array, vector: Array) -> Array:
    size, factors = jnp.abs(vector).max(), transposed.T
    column = _solve_lower(factors, (vector[order, None] / size).astype(factors.dtype))
    return triangular_solve(factors, column, left_side=True)[:, 0].astype(jnp.float64) * (size * scale)


def build(batch_size: int, size: int, condition: float, block: int, precision: str, device: str) -> Solver:
    jax.config.update("jax_enable_x64", True)
    return JaxSolver(make_system(size, condition), batch_size, precision, max(block, -(-size // MOST_BLOCKS)))
