"""What `ampbench report` costs on 1,000 configurations with an hour of telemetry, and on a tenth of that.

The records are generated, since only their number matters here.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from own_plans import RUN

from ampbench.plan.planner import make_plan
from ampbench.store.manifest import Environment, Manifest, write_manifest
from ampbench.store.records import AUDIT, RoundWriter

ROUNDS, SAMPLES = 3, 6  # 18 samples a cell at five a second: 3,600 s over 1,000 cells
WORKER = {"status": "ok", "log": "", "schedule": "turns", "settings": {}, "variables": {}}
AUDITED = {
    "status": "ok", "log": "", "parameters": 9, "macs": 9, "trace_notes": [], "steps": 8, "batches": 2,
    "skipped_steps": 0, "steps_finite": True, "outputs_finite": True, "scale_settled": True,
    "loss_scales": [], "compared": True, "output_error": 0.001, "output_sensitivity": 0.001,
}  # fmt: skip


def generate(folder: Path, cells: int) -> None:
    request = RUN.request(
        ["cnn"], control=True, batch_size=list(range(1, cells // 4 + 1)), device="cpu", rounds=ROUNDS
    )
    plan = make_plan(request)
    plan = replace(plan, cells=plan.cells[:cells])
    environments = {"torch": Environment("torch", "PyTorch", {"version": "0"})}
    write_manifest(
        folder, Manifest("0", "2026-01-01T00:00:00+00:00", "", {}, plan, {"cores": "2"}, environments)
    )
    layers = [
        {
            "name": f"layer{n}",
            "dtype": "float16",
            "peak": 9.0,
            "small": 0.1,
            "error": 1e-3,
            "sensitivity": 1e-3,
        }
        for n in range(150)
    ]
    for name, group in plan.comparisons().items():
        for number in range(ROUNDS + 1):
            with closing(RoundWriter(folder, name, number)) as writer:
                for cell in group:
                    if number == AUDIT:
                        dtype = {"fp16": "float16", "bf16": "bfloat16"}.get(cell.format, "float32")
                        operators = [
                            {"layer": each["name"], "dtype": dtype, "macs": 9} for each in layers[:50]
                        ]
                        writer.write(cell, "audit", AUDITED | {"layers": layers, "operators": operators})
                        continue
                    for tick in range(SAMPLES):
                        block = {"steps": 9, "samples": 9, "seconds": random.uniform(0.19, 0.21)}
                        writer.write(cell, "block", block | {"finite": True, "skipped_steps": 0})
                        sample = {"window": 1, "elapsed": tick / 5, "edge": False, "cpu_seconds": tick / 3}
                        writer.write(cell, "sample", sample | {"rss_bytes": 2**29, "others_cpu_seconds": 0.0})
                    writer.write(cell, "worker", WORKER)
                writer.finish(1.0)


def cost(cells: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), cells)
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "ampbench", "report", folder], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The report failed.")
        return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    (tenth_seconds, tenth_memory), (seconds, memory) = cost(100), cost(1000)
    print(f"1,000 configurations: {seconds:.1f} s (target: 30) and {memory:.0f} MB (target: 1,000)")
    print(
        f"Over 100: {seconds / tenth_seconds:.1f} times the time, {memory / tenth_memory:.1f} "
        "the memory (target: 12)"
    )
