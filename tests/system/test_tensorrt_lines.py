"""The lines that run a graph in TensorRT, on the simulated card and with a stand-in for the library."""

import sys
from pathlib import Path

import pytest

from pasted_graphs import expected_outputs, outputs_of_the_lines
from support import ROOT, cli

pytestmark = pytest.mark.system
HERE = Path(__file__).parent


def test_they_give_the_models_outputs(card):
    paths = f"{HERE / 'simulated_card'}:{HERE / 'tensorrt_stand_in'}"
    env = card() | {"PYTHONPATH": paths, "AMPBENCH_CACHE_DIR": "cache"}
    target = [f"{ROOT}/tests/models/served.py:classifier", "--shape", "convolutional=true", "-f", "tensorrt"]
    done = cli("run", *target, "-p", "fp16-pure", "--rounds", 1, "--seconds", 0.3, "--out", "run", env=env)
    (file,) = Path("run/graphs").glob("*/*")
    assert str(file) in done.stdout
    outputs = outputs_of_the_lines("run", sys.executable, env, prelude="import simulated_card\n")
    assert outputs == pytest.approx(expected_outputs(), abs=0.05)
