"""What shorter turns would gain and cost: two copies of `cnn`'s bare loop, in turns of either length.

Usage: python benchmarks/turn_length.py     on an otherwise idle machine
"""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ampbench.analysis.figures import ratio_with_interval
from ampbench.analysis.intervals import geometric_mean
from ampbench.runner.rounds import BLOCK_SECONDS
from ampbench_workloads.cnn import CNN

ROUNDS, CYCLES, PIECES = 20, 8, 5
ARGUMENTS = json.dumps({"batch_size": CNN.small.batch_size, **CNN.small.shape})
BARE_LOOPS = Path(__file__).with_name("bare_loops.py")
COMMAND = [sys.executable, BARE_LOOPS, "torch", "ampbench_workloads.cnn.torch:build", "train", ARGUMENTS]


def turn(loop: subprocess.Popen, steps: int) -> float:
    print(steps, file=loop.stdin, flush=True)
    return float(loop.stdout.readline()) if steps else 0.0


def one_round(loops: list[subprocess.Popen]) -> np.ndarray:
    """Seconds for the same steps, by length of turn (whole, then short) and by loop."""
    for loop in loops:
        print("round", file=loop.stdin, flush=True)
        turn(loop, 50)
    steps = max(1, round(BLOCK_SECONDS / PIECES * 30 / turn(loops[1], 30)))
    seconds = np.zeros((2, 2))
    for _ in range(CYCLES):
        seconds[0] += [turn(loop, PIECES * steps) for loop in loops]
        for _ in range(PIECES):
            seconds[1] += [turn(loop, steps) for loop in loops]
    for loop in loops:
        turn(loop, 0)
    return seconds


with ExitStack() as cleanup:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    loops = [cleanup.enter_context(subprocess.Popen(COMMAND, **pipes)) for _ in range(2)]
    found = np.array([one_round(loops) for _ in range(ROUNDS)])
    for loop in loops:
        loop.stdin.close()
whole, short = np.log(found[:, :, 0] / found[:, :, 1]).std(0, ddof=1)
print(f"Spread of the log ratio: {whole:.3f} in whole turns, {short:.3f} in turns 1/{PIECES} as long")
cost = geometric_mean(found[:, 1].sum(1) / found[:, 0].sum(1))
print(f"Step time in short turns, over that in whole ones: {ratio_with_interval(*cost)}")
