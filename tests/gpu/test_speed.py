"""On a GPU: compilation, CUDA graphs and the scaled formats."""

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


@pytest.mark.parametrize("name", ["fp8", "mxfp8", "nvfp4"])
def test_a_scaled_format_engages_and_errs_as_its_emulation_does(name):
    needs("fp8" if name == "fp8" else "nvfp4")
    check = ["check", "bert-base", "-b", 4, "--shape", "layers=2,width=128,length=25", "-p", name, "--json"]
    native, emulated = (by_precision(cli(*check, "--device", device))[name] for device in ("cuda", "cpu"))
    assert native["low_precision_share"] > 0.9 and native["numerics"] == "ok"
    assert native["gradient_error"] == pytest.approx(emulated["gradient_error"], rel=0.5)


@pytest.mark.parametrize("name", ["fp8", "mxfp8", "nvfp4"])
def test_a_scaled_format_is_timed_when_compiled(name):
    needs("fp8" if name == "fp8" else "nvfp4")
    row = by_precision(cli("run", "bert-base", "--shape", "layers=2", "-p", name, "--compile", "on", *ONCE))[
        name
    ]
    assert row["finite"] and row["throughput"]
