"""On a GPU: int8, engines, sparsity and generation."""

import json
import sys

import pytest

from gpu.machine import ONCE, needs
from pasted_graphs import expected_outputs, outputs_of_the_lines
from support import ROOT, by_precision, cli

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("batch_size", "engaged"), [(32, True), (16, False)])
def test_int8_engages_with_enough_rows_and_says_why_not_otherwise(batch_size, engaged):
    check = ["check", f"{ROOT}/tests/models/uncounted.py:odd_head", "-b", batch_size, "-p", "int8"]
    row = by_precision(cli(*check, "--device", "cuda", "--json"))["int8"]
    notes = " ".join(row["engagement_notes"])
    assert (row["engaged"], row["numerics"], "greater than 16" not in notes) == (engaged, "ok", engaged)
    assert "1 of 2 linear layers stayed in fp32" in notes
    assert row["low_precision_share"] == pytest.approx(64 / 67 if engaged else 0)


@pytest.mark.parametrize("engine", ["onnxruntime", "tensorrt"])
def test_an_engine_runs_on_the_card(engine):
    needs(engine)
    target = [f"{ROOT}/tests/models/served.py:classifier", "--shape", "convolutional=true", "-f", engine]
    _, fp32, fp16 = json.loads(cli("run", *target, "-p", "fp32,fp16", *ONCE, "--out", "run").stdout)
    for row in (fp32, fp16):
        assert (row["engaged"], row["numerics"], row["fallback_share"]) == (True, "ok", 0)
    assert outputs_of_the_lines("run", sys.executable) == pytest.approx(expected_outputs(), abs=0.05)


def test_pruned_layers_are_timed_with_sparse_kernels():
    needs("sparsity")
    target = [f"{ROOT}/tests/models/served.py:classifier", "-p", "fp16-pure", "--sparsity", "2:4"]
    *_, dense, sparse = json.loads(cli("run", *target, *ONCE).stdout)
    assert sparse["throughput"] and sparse["weight_bytes"] < 0.7 * dense["weight_bytes"]
    assert sparse["output_error"] == pytest.approx(sparse["pruning_error"], rel=0.1)


def test_text_is_generated_on_the_card():
    needs("transformers")
    target = [f"{ROOT}/tests/models/served.py:language_model", "--mode", "generate", "-p", "fp16-pure"]
    row = by_precision(cli("run", *target, "--new-tokens", 2, *ONCE, "--seconds", 6))["fp16-pure"]
    assert row["first_token_ms"] and row["agreement"] > 0.9
