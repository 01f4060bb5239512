"""Plants each cause that a CPU can show, and checks that `explain` finds it there and not without it.

Usage: python benchmarks/planted_causes.py [PLANT...]     on an otherwise idle machine
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from own_plans import RUN, run_cells

import ampbench
from ampbench.plan.planner import make_plan
from ampbench.report.summary import Row, rows

MODEL = f"{Path(__file__).with_name('planted_models.py')}:build"
# The plant, the cause that it must show, a word of the evidence, and the same model without it.
PLANTS = {
    "waiting": ("input-bound", "waiting", "waiting-fixed"),
    "decoding": ("input-bound", "decoding", "decoding-fixed"),
    "launches": ("host-bound", "operators", "nothing"),
    "threads": ("host-bound", "thread count", "nothing"),
    "no-autocast": ("not-engaged", "body", "nothing"),
    "elementwise": ("little-matmul", "sin", "nothing"),
    "casts": ("slow-operator", "casts", "nothing"),
    "neighbour": ("contended", "Other processes", "nothing"),
    "memory": ("memory-not-activations", "weights", "nothing"),
}
PREDICTION_TARGET = 0.2


@cache
def explained(plant: str) -> dict[str, Row]:
    with tempfile.TemporaryDirectory() as out, ExitStack() as cleanup:
        for _ in range(len(os.sched_getaffinity(0)) if plant == "neighbour" else 0):
            neighbour = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            cleanup.callback(neighbour.kill)
        flags = {"precision": "bf16", "batch_size": 8, "device": "cpu", "rounds": 2, "seconds": 1}
        run = ampbench.explain(MODEL, shape={"plant": plant}, out=out, quiet=True, **flags)
        return {row["precision"]: row for row in rows(run.summary)}


def confirmed(row: Row) -> dict[str, Row]:
    return {cause["id"]: cause for cause in row["causes"] if cause["confirmed"]}


def check(plant: str) -> bool:
    name, word, without = PLANTS[plant]
    planted, clean = explained(plant), explained(without)
    causes = confirmed(planted["fp32" if plant == "threads" else "bf16"])  # emulated bf16 hides that one
    found = name in causes and word in causes[name]["evidence"]
    absent = not any(name in confirmed(row) for row in clean.values())
    print(
        f"{plant}: {name} {'found' if found else 'MISSED'}; {'absent' if absent else 'ALSO FOUND'} without it"
    )
    print(
        f"  bf16 speed-up {planted['bf16']['speedup']:.2f}; causes {list(causes)}; without "
        f"{list(confirmed(clean['bf16']))}"
    )
    predicted = found and (
        name != "input-bound" or min(check_prediction(plant, without, row) for row in planted.values())
    )
    return found and absent and predicted


def check_prediction(plant: str, without: str, row: Row) -> bool:
    """The mended loader is timed in the same rounds as the slow one, since the machine drifts."""
    request = RUN.request(
        [MODEL], precision=row["precision"], batch_size=8, device="cpu", rounds=3, seconds=1.5, no_audit=True
    )
    plan = make_plan(request)
    cell = replace(plan.cells[-1], baseline_id=plan.cells[-1].cell_id)
    slow = replace(cell, role="baseline", shape={"plant": plant})
    mended = replace(cell, cell_id="mended", role="candidate", shape={"plant": without})
    with tempfile.TemporaryDirectory() as out:
        measured = run_cells(replace(plan, cells=(slow, mended)), Path(out))[1]["speedup"]
    predicted = confirmed(row)["input-bound"]["expected_gain"]
    error = predicted / measured - 1
    print(
        f"  {row['precision']}: mending the loader gives {measured:.2f}x; predicted {predicted:.2f}x "
        f"({error:+.0%})"
    )
    return abs(error) <= PREDICTION_TARGET


def check_fast_path() -> bool:
    """It is the device's fault and cannot be planted, so it is held against the CPU's own flags."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    emulated = not flags & {"avx512_bf16", "amx_bf16", "bf16"}
    found = "no-fast-path" in confirmed(explained("nothing")["bf16"])
    print(
        f"no-fast-path: {'found' if found else 'absent'}, on a CPU "
        f"{'without' if emulated else 'with'} bf16 instructions"
    )
    return found == emulated


if __name__ == "__main__":
    outcomes = [check(plant) for plant in sys.argv[1:] or PLANTS]
    sys.exit(not all([*outcomes, check_fast_path()]))
