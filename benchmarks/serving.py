"""ONNX Runtime's latency under ampbench against a bare loop's, in turns, for ResNet-50 at batch 1.

Usage: python benchmarks/serving.py     on an otherwise idle machine
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import timm
import torch

import ampbench
from ampbench.analysis.estimate import geometric_mean
from ampbench.figures import ratio_with_interval
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import running_workers
from ampbench.runner.engines import prepare_engines
from ampbench.runner.processes.launcher import launching
from ampbench.runner.processes.process import command
from ampbench.runner.progress import Progress
from ampbench.store.records import RoundWriter
from ampbench.worker.timed_model import TimedModel

ROUNDS, TURNS, TURN_SECONDS = 16, 10, 0.3
SPINNING_SECONDS = 0.2  # for which a default session's threads may keep the cores after a run
INPUTS = {"x": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def bare_latencies(session: onnxruntime.InferenceSession, calls: int) -> list[float]:
    """As in ampbench, the first call of a turn does not count."""
    found = []
    for _ in range(calls + 1):
        started = time.perf_counter()
        session.run(None, INPUTS)
        found.append(time.perf_counter() - started)
    time.sleep(SPINNING_SECONDS)
    return found[1:]


def ratio_in(current: Round, path: str) -> float:
    session, own, bare = onnxruntime.InferenceSession(path), [], []
    assert not prepare_engines(current), "The engine could not be built."
    with running_workers(current) as (runner,):
        runner.warm_up()
        bare_latencies(session, 8)
        for _ in range(TURNS):
            calls = runner.ask(command(TimedModel.time_calls, seconds=TURN_SECONDS), "being timed").latencies
            own += calls
            time.sleep(SPINNING_SECONDS)  # so that both start from an idle machine
            bare += bare_latencies(session, len(calls))
    return median(own) / median(bare)


with tempfile.TemporaryDirectory() as folder:
    model, path = timm.create_model("resnet50.a1_in1k", pretrained=True).eval(), f"{folder}/resnet50.onnx"
    torch.onnx.export(model, (torch.randn(1, 3, 224, 224),), path, input_names=["x"], verbose=False)
    first = ampbench.run(path, precision="fp32", device="cpu", rounds=1, no_audit=True, out=f"{folder}/run")
    plan, progress, ratios = first.stored.manifest.plan, Progress(quiet=True), []
    Path(folder, "logs").mkdir()
    with launching(plan) as launcher:
        launcher.install(plan.cells[0], progress)
        for number in range(1, ROUNDS + 1):
            with closing(RoundWriter(Path(folder), "bare", number)) as writer:
                ratios.append(ratio_in(Round(plan.cells[:1], launcher, writer, progress), path))
print(f"Latency over a bare loop's: {ratio_with_interval(geometric_mean(ratios))} (target: within 3%)")
