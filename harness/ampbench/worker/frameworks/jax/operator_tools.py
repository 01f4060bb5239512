"""JAX's single operators and its profiler."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from ampbench.protocols.auditable import Array
from ampbench.protocols.operator_tools import Kind, OperatorTime, OperatorTools, kind_by_name
from ampbench.protocols.task import Stepper
from ampbench.worker.frameworks.jax.stepper import COMPUTE_DTYPES, JaxStepper

COMPUTATION = re.compile(r"^(?:ENTRY )?%([\w.-]+) .*\{\n((?:  .*\n)*)", re.MULTILINE)
INSTRUCTION = re.compile(r"^  (?:ROOT )?%([\w.-]+) = .*? ([a-z][\w-]*)\((.*)", re.MULTILINE)
HEAVY: dict[Kind, str] = {
    "convolution": r' convolution\(|custom_call_target="[^"]*conv',
    "matmul": r' dot\(|custom_call_target="[^"]*(gemm|matmul|fmha)',
}
KERNELS: dict[Kind, str] = {"convolution": "fprop|dgrad|wgrad|conv(?!ert)", "matmul": "gemm|nvjet|cutlass"}
MOVES = {"convert", "parameter", "bitcast", "copy", "transpose", "reshape", "tuple"}
CONTAINERS = ("while", "conditional", "call")


class JaxOperatorTools(OperatorTools):
    def __init__(self, number_format: str) -> None:
        self._dtype = (COMPUTE_DTYPES | {"fp64": jnp.float64}).get(number_format, jnp.float32)

    def operation(self, left: Array, right: Array) -> Callable[[], Array]:
        if left.ndim == 4:
            left, right = left.transpose(0, 2, 3, 1), right.transpose(2, 3, 1, 0)
        first, second = (jnp.asarray(array, self._dtype) for array in (left, right))
        function = jax.jit(jnp.matmul if left.ndim == 2 else _convolve)
        return lambda: function(first, second)

    def wait(self, result: Array) -> None:
        jax.block_until_ready(result)

    def to_host(self, result: Array) -> Array:
        array = np.array(result, np.float32)
        return array.transpose(0, 3, 1, 2) if array.ndim == 4 else array

    def profile(self, stepper: Stepper, run: Callable[[], object]) -> list[OperatorTime]:
        assert isinstance(stepper, JaxStepper)
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder, profiler_options=options):
                run()
            trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        instructions = classify(stepper.compiled().as_text())
        on_cpu = jax.default_backend() == "cpu"
        lines = [
            line for plane in trace.planes for line in plane.lines if on_cpu or line.name.startswith("Stream")
        ]
        found = []
        for event in (event for line in lines for event in line.events):
            # In a command buffer, hlo_op names the buffer, and a kernel is named after its fusion.
            names = [dict(event.stats).get("hlo_op")]
            if not on_cpu:
                names.append(re.sub(r"_(\d+)$", r".\1", event.name))
            if known := next((instructions[name] for name in names if name in instructions), None):
                found.append(OperatorTime(*known, event.duration_ns / 1e9))
            elif not on_cpu:
                kind = kind_by_name(event.name, KERNELS)
                found.append(
                    OperatorTime("kernel" if kind == "other" else kind, kind, event.duration_ns / 1e9)
                )
        return found


def classify(program: str) -> dict[str, tuple[str, Kind]]:
    """Gives each instruction's name and kind. Fusions differ between precisions, so they share a name."""
    bodies = dict(COMPUTATION.findall(program))
    found: dict[str, tuple[str, Kind]] = {}
    for name, opcode, rest in INSTRUCTION.findall(program):
        called = re.search(r"calls=%([\w.-]+)", rest)
        text = bodies.get(called[1], "") if called else f" {opcode}({rest}"
        opcodes = {inner for _, inner, _ in INSTRUCTION.findall(text)} if called else {opcode}
        if heavy := next((kind for kind, pattern in HEAVY.items() if re.search(pattern, text, re.I)), None):
            found[name] = heavy, heavy
        elif "convert" in opcodes and opcodes <= MOVES:
            found[name] = "convert", "cast"
        elif opcode not in CONTAINERS:
            found[name] = "fused operators" if called else opcode, "other"
    return found


def _convolve(images: Array, kernels: Array) -> Array:
    return jax.lax.conv_general_dilated(
        images, kernels, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
