"""What taking turns costs a step: two copies of `cnn`'s bare loop, in turns of several kinds.

Usage: python benchmarks/turn_length.py     on an otherwise idle machine
"""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ampbench.analysis.estimate import geometric_mean
from ampbench.figures import ratio_with_interval
from ampbench.worker.timing import LEAD_IN_SECONDS
from ampbench_workloads.cnn import CNN

ROUNDS, CYCLES, SHORT_TURNS, SHORT_SECONDS = 12, 2, 8, 0.05
ARGUMENTS = json.dumps({"batch_size": CNN.small.batch_size, **CNN.small.shape})
BARE_LOOPS = Path(__file__).with_name("bare_loops.py")
COMMAND = [sys.executable, BARE_LOOPS, "torch", "ampbench_workloads.cnn.torch:build", "train", ARGUMENTS]


def turn(loop: subprocess.Popen, steps: int, lead_in: int = 0) -> float:
    if lead_in:
        turn(loop, lead_in)
    print(steps, file=loop.stdin, flush=True)
    return float(loop.stdout.readline()) if steps else 0.0


def one_round(loops: list[subprocess.Popen]) -> np.ndarray:
    """Seconds for the same steps: in one long turn, in short ones, and in short ones with a lead-in."""
    for loop in loops:
        print("round", file=loop.stdin, flush=True)
        turn(loop, 50)
    pace = 30 / turn(loops[1], 30)
    steps, lead_in = max(1, round(SHORT_SECONDS * pace)), round(LEAD_IN_SECONDS * pace)
    seconds = np.zeros(3)
    for _ in range(CYCLES):
        seconds[0] += sum(turn(loop, SHORT_TURNS * steps, lead_in) for loop in loops)
        for _ in range(SHORT_TURNS):
            seconds[1] += sum(turn(loop, steps) for loop in loops)
            seconds[2] += sum(turn(loop, steps, lead_in) for loop in loops)
    for loop in loops:
        turn(loop, 0)
    return seconds


with ExitStack() as cleanup:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    loops = [cleanup.enter_context(subprocess.Popen(COMMAND, **pipes)) for _ in range(2)]
    long, short, led_in = np.array([one_round(loops) for _ in range(ROUNDS)]).T
    for loop in loops:
        loop.stdin.close()
for name, seconds in (("without a lead-in", short), ("with one", led_in)):
    cost = ratio_with_interval(geometric_mean(seconds / long))
    print(f"Step time in turns of {SHORT_SECONDS} s {name}, over that in long turns: {cost}")
