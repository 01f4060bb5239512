from functools import partial

import torch
from torch import Tensor
from torch.linalg import lu_factor_ex, solve_triangular

from ampbench_workloads.lu_solve import make_system
from ampbench_workloads.refinement import SCALED_PEAK, Array, Solve, Solver, System

# TF32 is a setting for fp32 operands, which the harness has switched on.
UPDATE_DTYPES = {"tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_solve_lower = partial(solve_triangular, upper=False, unitriangular=True)


class TorchSolver(Solver):
    def __init__(self, system: System, batch_size: int, precision: str, device: str, block: int) -> None:
        self._device, self._block = torch.device(device), block
        placed = System(*(torch.from_numpy(array).to(self._device) for array in system))
        super().__init__(placed, batch_size, precision)

    def factorise(self, matrix: Tensor) -> Solve:
        if self._precision in UPDATE_DTYPES:
            low, high = torch.aminmax(matrix)
            scale = SCALED_PEAK / max(-float(low), float(high))
            factors = matrix.float().mul_(scale)
            order = blocked_lu(factors, self._block, UPDATE_DTYPES[self._precision])
        else:
            scale = 1.0
            factors, pivots, _ = lu_factor_ex(matrix if self._precision == "fp64" else matrix.float())
            order = _row_order(pivots, len(matrix))

        def solve(vector: Tensor) -> Array:
            size = vector.abs().max()
            column = (vector[order, None] / size).to(factors.dtype)
            column = _solve_lower(factors, column)
            column = solve_triangular(factors, column, upper=True)
            return column[:, 0].double() * (size * scale)

        return solve

    def norm(self, matrix: Tensor) -> float:
        # In slabs, since one temporary of the matrix's size costs more than the sums.
        return float(torch.stack([slab.abs().sum(1) for slab in matrix.split(64, dim=1)]).sum(0).max())

    def synchronise(self) -> None:
        torch.get_device_module(self._device).synchronize()


def blocked_lu(matrix: Tensor, block: int, dtype: torch.dtype) -> Tensor:
    """Factorises in place, with partial pivoting. Panels stay in fp32. Returns the rows' new order."""
    size = len(matrix)
    order = torch.arange(size, device=matrix.device)
    for first in range(0, size, block):
        last = min(first + block, size)
        panel, pivots, _ = lu_factor_ex(matrix[first:, first:last])
        sources = first + _row_order(pivots, size - first)
        moved = first + torch.nonzero(sources != torch.arange(first, size, device=matrix.device))[:, 0]
        matrix[moved], order[moved] = matrix[sources[moved - first]], order[sources[moved - first]]
        matrix[first:, first:last] = panel
        if last < size:
            upper = _solve_lower(panel[: last - first], matrix[first:last, last:])
            matrix[first:last, last:] = upper
            matrix[last:, last:] -= _product(upper.T.to(dtype), panel[last - first :].T.to(dtype)).T
    return order


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Tensor cores accumulate in fp32, and on a card that sum can be had unrounded."""
    if left.is_cuda and left.dtype != torch.float32:
        return torch.mm(left, right, out_dtype=torch.float32)
    return left @ right


def _row_order(pivots: Tensor, rows: int) -> Tensor:
    """LAPACK gives swaps, counted from 1."""
    order = list(range(rows))
    for row, other in enumerate(pivots.tolist()):
        order[row], order[other - 1] = order[other - 1], order[row]
    return torch.tensor(order, device=pivots.device)


def build(batch_size: int, size: int, condition: float, block: int, precision: str, device: str) -> Solver:
    return TorchSolver(make_system(size, condition), batch_size, precision, device, block)
