"""Single operations: whether a matmul or a convolution works, its best rate, its padding, and copies."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ampbench.messages.audits import Misaligned
from ampbench.messages.experiments import Experiment
from ampbench.protocols.auditable import Array, Geometry, Operator
from ampbench.protocols.operator_tools import OperatorTools
from ampbench.worker.experiments.turns import Repeated, Side, take_turns
from ampbench.worker.timing import TimedLoop

# Each has about eight times the arithmetic of the one before.
LADDERS = {
    "matmul": [Geometry(size, size, size) for size in (128, 256, 512, 1024, 2048, 4096, 8192)],
    "convolution": [
        Geometry(rows, channels, channels, 3)
        for rows, channels in ((256, 32), (512, 64), (4096, 64), (8192, 128), (2**14, 256), (2**17, 256))
    ],
}
LARGE_ENOUGH_SECONDS = 0.015
ALIGNMENT = 8
MOST_PADDED = 4
PADDING_SECONDS = 0.4
BLOCKS = 5
BLOCK_SECONDS = 0.04


def operands(geometry: Geometry) -> tuple[Array, Array]:
    rows, inputs, outputs, window = geometry
    shapes: tuple[tuple[int, ...], ...] = (rows, inputs), (inputs, outputs)
    if window:
        side = min(32, math.isqrt(rows))
        edge = side + window - 1
        shapes = (round(rows / side**2), inputs, edge, edge), (outputs, inputs, window, window)
    random = np.random.default_rng(0)
    left, right = (random.standard_normal(shape, dtype=np.float32) for shape in shapes)
    return left, right


def exact_product(left: Array, right: Array) -> Array:
    left, right = left.astype(np.float64), right.astype(np.float64)
    if left.ndim == 2:
        return left @ right
    windows = np.lib.stride_tricks.sliding_window_view(left, right.shape[2:], axis=(2, 3))
    return np.tensordot(windows, right, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)


def relative_error(result: Array, exact: Array) -> float:
    return float(np.linalg.norm(result - exact) / np.linalg.norm(exact))


def try_operations(tools: OperatorTools) -> dict[str, float]:
    """Gives the error of one small matmul and one small convolution."""
    pairs = {kind: operands(ladder[0]) for kind, ladder in LADDERS.items()}
    return {
        kind: relative_error(tools.to_host(tools.operation(*pair)()), exact_product(*pair))
        for kind, pair in pairs.items()
    }


def peak_rates(tools: OperatorTools, seconds: float) -> Experiment:
    """Measures FLOP/s at the first size that keeps the device busy for a while, or else at the largest."""
    found = {}
    for kind, ladder in LADDERS.items():
        for geometry in ladder:
            side = _side(tools, geometry)
            side.turn(LARGE_ENOUGH_SECONDS)
            if side.step_seconds >= LARGE_ENOUGH_SECONDS:
                break
        take_turns([side], seconds / len(LADDERS))
        found[kind] = 2 * geometry.macs / side.step_seconds
    return Experiment(matmul_flops=found["matmul"], convolution_flops=found["convolution"])


def misaligned(operators: Iterable[Operator]) -> list[Misaligned]:
    """Gives the heaviest sizes that are not multiples of 8, each with the first layer that has it."""
    macs: Counter[Geometry] = Counter()
    layers: dict[Geometry, str] = {}
    for operator in operators:
        if operator.geometry and operator.geometry != _padded(operator.geometry):
            macs[operator.geometry] += operator.macs
            layers.setdefault(operator.geometry, operator.layer)
    return [
        Misaligned(layers[geometry], count, geometry, _padded(geometry))
        for geometry, count in macs.most_common(MOST_PADDED)
    ]


def time_padding(tools: OperatorTools, found: list[Misaligned]) -> list[Misaligned]:
    """Adds the seconds that each size takes in a forward pass, as it is and padded."""
    timed = []
    for odd in found:
        sides = [_side(tools, geometry) for geometry in (odd.geometry, odd.padded)]
        take_turns(sides, PADDING_SECONDS)
        seconds, padded = (side.step_seconds * odd.macs / odd.geometry.macs for side in sides)
        timed.append(replace(odd, seconds=seconds, padded_seconds=padded))
    return timed


def _padded(geometry: Geometry) -> Geometry:
    inputs, outputs = (math.ceil(size / ALIGNMENT) * ALIGNMENT for size in geometry[1:3])
    return geometry._replace(inputs=inputs, outputs=outputs)


def _side(tools: OperatorTools, geometry: Geometry) -> Side:
    operation = tools.operation(*operands(geometry))
    results = [operation()]

    def step() -> int:
        results[0] = operation()
        return 1

    return Side(Repeated(step, lambda: tools.wait(results[0])))


def random_bytes(size: int) -> Array:
    return np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)


def copy_rates(copy: Callable[[], object], size: int) -> list[float]:
    """Gives the bytes a second of each block."""

    def step() -> int:
        copy()
        return size

    loop = TimedLoop(Repeated(step, lambda: None))
    loop.warm_up(BLOCK_SECONDS, BLOCK_SECONDS)
    return [block.samples / block.seconds for _ in range(BLOCKS) for block in loop.measure(0)]
