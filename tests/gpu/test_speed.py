"""On a GPU: compilation, CUDA graphs and fp8."""

import pytest

from gpu.machine import ONCE, SMALL, needs
from support import ROOT, by_precision, cli

pytestmark = pytest.mark.gpu


def test_cuda_graphs_and_the_fused_paths_train():
    paths = ["--compile", "graphs", "--layout", "nhwc", "--fused-optimizer", "on", "--pinned", "on"]
    assert all(
        row["finite"] for row in by_precision(cli("run", "cnn", *SMALL, *ONCE, "-p", "fp16", *paths)).values()
    )


@pytest.mark.parametrize(
    ("target", "mode"), [("uncounted.py:accumulating", "train"), ("served.py:language_model", "generate")]
)
def test_cuda_graphs_keep_gradients_and_caches_within_a_step(target, mode):
    needs("transformers")
    run = ["run", f"{ROOT}/tests/models/{target}", "--mode", mode, "-p", "fp32", "--compile", "graphs"]
    tokens = ["--new-tokens", 3] if mode == "generate" else []
    assert by_precision(cli(*run, *tokens, *ONCE))["fp32"]["finite"]


def test_fp8_engages():
    needs("fp8")
    check = ["check", "bert-base", "--shape", "layers=2", "--device", "cuda", "-p", "fp8", "--json"]
    assert by_precision(cli(*check))["fp8"]["low_precision_share"] > 0.9
