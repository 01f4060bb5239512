"""Iterative refinement with float64 residuals, going over to GMRES where it stalls, for any framework."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from ampbench.protocols.task import Health, Prepared

Array = Any
Solve = Callable[[Array], Array]  # with a factorisation; from float64 to float64
EPSILON = 2.0**-53
MOST_ITERATIONS = 100
KEPT_SHARES = 101
STALLED = 0.5  # an iteration that leaves this much of the backward error
# The largest entry is scaled to this, which leaves fp16 room for the factors to grow 4,000-fold.
SCALED_PEAK = 16.0


class System(NamedTuple):
    matrix: Array  # if dense, column-major, as LAPACK wants it
    right_side: Array
    solution: Array


def largest(vector: Array) -> float:
    return float(abs(vector).max())


class Solver(ABC):
    """A sample is everything from the float64 matrix on the device to the solution."""

    def __init__(self, system: System, batch_size: int, precision: str) -> None:
        """The system's arrays are the framework's own, and on the device."""
        self._matrix, self._right_side, self._truth = system
        self._batch_size, self._precision, self._refines = batch_size, precision, precision != "fp64"
        self.solution: Array = None
        self._iterations = self._gmres_iterations = 0
        self._refinement_shares: deque[float] = deque(maxlen=KEPT_SHARES)  # of each solve's time

    @abstractmethod
    def factorise(self, matrix: Array) -> Solve: ...

    @abstractmethod
    def norm(self, matrix: Array) -> float:
        """The largest sum of a row's magnitudes."""

    def prepare(self) -> Prepared:
        return Prepared()

    def step(self) -> int:
        for _ in range(self._batch_size):
            began, solve = perf_counter(), self.factorise(self._matrix)
            self.solution, share = solve(self._right_side), 0.0
            if self._refines:
                largest(self.solution)  # waits for the device, as refinement is about to anyway
                solved, self.solution = perf_counter(), self._refined(solve, self.solution)
                share = (perf_counter() - solved) / (perf_counter() - began)
            self._refinement_shares.append(share)
        return self._batch_size

    def check(self) -> Health:
        if self.solution is None:
            return Health()
        error = self._residual(self.solution, self.norm(self._matrix))[1]
        limit = math.sqrt(len(self._truth)) * EPSILON  # as in LAPACK's dsgesv
        if not self._refines:  # a direct solve is held only to what its analysis promises
            limit = len(self._truth) * EPSILON
        failure = (
            f"The solve did not converge: after {self._iterations} iterations its backward error is "
            f"{error:.1e}, and {limit:.1e} is needed. The matrix is too ill-conditioned for this precision."
        )
        measures = {
            "iterations": self._iterations,
            "gmres_iterations": self._gmres_iterations,
            "backward_error": error,
            "forward_error": largest(self.solution - self._truth) / largest(self._truth),
            # The first solve also pays for any compilation.
            "refinement_share": median([*self._refinement_shares][1:] or self._refinement_shares),
        }
        return Health(measures=measures, failure=None if error <= limit else failure)

    def _residual(self, solution: Array, norm: float) -> tuple[Array, float]:
        """Gives the residual and the normwise backward error."""
        residual = self._right_side - self._matrix @ solution
        return residual, largest(residual) / (norm * largest(solution) + largest(self._right_side))

    def _refined(self, solve: Solve, solution: Array) -> Array:
        norm = self.norm(self._matrix)
        residual, error = self._residual(solution, norm)
        self._iterations = self._gmres_iterations = 0
        stalled = False
        while error > EPSILON and self._iterations < MOST_ITERATIONS:
            if stalled:
                correction = self._gmres(solve, residual, reduction=EPSILON / error / 4)
            else:
                correction = solve(residual)
                self._iterations += 1
            new_residual, new_error = self._residual(solution + correction, norm)
            slow = not new_error < STALLED * error
            if new_error < error:
                solution, residual, error = solution + correction, new_residual, new_error
            # Near the limit it is the residual's own rounding that stalls.
            if slow and (stalled or error <= 2 * EPSILON):
                break
            stalled |= slow
        return solution

    def _gmres(self, solve: Solve, residual: Array, reduction: float) -> Array:
        """Flexible GMRES, since a low-precision solve is not quite a linear preconditioner."""
        steps, length = MOST_ITERATIONS - self._iterations, math.sqrt(float(residual @ residual))
        hessenberg, target = np.zeros((steps + 1, steps)), np.eye(steps + 1)[0] * length
        basis, directions, weights = [residual / length], [], np.zeros(0)
        for step in range(steps):
            self._iterations += 1
            self._gmres_iterations += 1
            directions.append(solve(basis[-1]))
            vector = self._matrix @ directions[-1]
            for row, earlier in enumerate(basis):
                hessenberg[row, step] = float(earlier @ vector)
                vector = vector - earlier * float(hessenberg[row, step])
            hessenberg[step + 1, step] = size = math.sqrt(float(vector @ vector))
            if not math.isfinite(size):
                break
            small, wanted = hessenberg[: step + 2, : step + 1], target[: step + 2]
            weights = np.linalg.lstsq(small, wanted, rcond=None)[0]
            if not size or np.linalg.norm(small @ weights - wanted) <= max(reduction, 1e-12) * length:
                break
            basis.append(vector / size)
        terms = (direction * float(weight) for weight, direction in zip(weights, directions, strict=False))
        return sum(terms, 0 * residual)
