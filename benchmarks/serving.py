"""ONNX Runtime's latency under ampbench against a bare loop's, for ResNet-50 at batch 1.

Usage: python benchmarks/serving.py     on an otherwise idle machine
"""

import tempfile
import time
from statistics import median

import numpy as np
import onnxruntime
import timm
import torch

import ampbench
from ampbench.analysis.estimate import geometric_mean
from ampbench.figures import ratio_with_interval

PAIRS, CALLS = 8, 24


def bare_milliseconds(path: str) -> float:
    session, calls = onnxruntime.InferenceSession(path), []
    inputs = {"x": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    for _ in range(8 + CALLS):
        started = time.perf_counter()
        session.run(None, inputs)
        calls.append(time.perf_counter() - started)
    return 1000 * median(calls[8:])


with tempfile.TemporaryDirectory() as folder:
    model, path = timm.create_model("resnet50.a1_in1k", pretrained=True).eval(), f"{folder}/resnet50.onnx"
    torch.onnx.export(model, (torch.randn(1, 3, 224, 224),), path, input_names=["x"], verbose=False)
    options = {
        "precision": "fp32",
        "device": "cpu",
        "rounds": 1,
        "seconds": 2.5,
        "no_audit": True,
        "quiet": True,
    }
    ratios = []
    for number in range(PAIRS):
        before, run = bare_milliseconds(path), ampbench.run(path, **options, out=f"{folder}/{number}")
        ratios.append(run.summary["latency_p50_ms"][0] / ((before + bare_milliseconds(path)) / 2))
print(f"Latency over a bare loop's: {ratio_with_interval(geometric_mean(ratios))} (target: within 3%)")
