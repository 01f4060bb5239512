"""16-bit weights, int8, latency, generated text and pruning, in PyTorch."""

import pytest
import torch

import ampbench
from ampbench.analysis.serving import serving
from ampbench.errors import TaskError
from ampbench.protocols.framework import Setting
from ampbench.store.record_types import WorkerRecord
from ampbench.worker.frameworks.torch.adapter import TorchAdapter
from ampbench.worker.frameworks.torch.serving.steppers import Decoder
from ampbench.worker.loading import import_builder
from support import ROOT, served

MODELS = ROOT / "tests/models/served.py"


def test_narrow_weights_are_smaller_engage_and_hold_their_accuracy():
    rows = served(f"{MODELS}:classifier", precision="bf16,fp16-pure,bf16-pure,int8")
    sizes = {name: row["weight_bytes"] / rows["fp32"]["weight_bytes"] for name, row in rows.items()}
    assert sizes == pytest.approx(
        {"fp32": 1, "bf16": 1, "fp16-pure": 0.5, "bf16-pure": 0.5, "int8": 0.28}, abs=0.01
    )
    for row in list(rows.values())[1:]:
        assert (row["mode"], row["engaged"], row["numerics"], row["agreement"]) == ("infer", True, "ok", 1)
        assert row["output_error"] > 0 and row["task_metric"] == 1 and row["latency_p50_ms"] > 0


def test_they_are_not_for_training():
    cells = ampbench.dry_run("cnn", precision="int8", mode="train", device="cpu")
    assert "Add --mode infer" in cells[1]["unsupported"]


@pytest.mark.parametrize(("calls", "p50", "p99"), [(9, None, None), (99, 50, None), (101, 51, 100)])
def test_a_percentile_is_null_with_too_few_calls(calls, p50, p99):
    found = serving([WorkerRecord(latencies=[(1 + n) / 1000 for n in range(calls)])], None, None)
    assert (found.latency_p50_ms, found.latency_p99_ms) == pytest.approx((p50, p99))


@pytest.mark.parametrize(
    ("how", "label", "cells"),
    [("halved", "bf16-pure", 4), ("torchao", "int8", 4), ("dynamic", "int8", 4), ("static", "int8", 1)],
)
def test_a_model_that_arrives_halved_or_quantised_is_measured_as_it_is(how, label, cells):
    rows = served(f"{MODELS}:arrives", mode="infer", shape={"how": how})
    assert len(rows) == cells and all(row["engaged"] and row["numerics"] == "ok" for row in rows.values())
    assert rows[label]["low_precision_share"] == 1 and "ran as it is" in rows[label]["engagement_notes"][0]


def test_pruning_is_audited_on_a_cpu_and_its_cost_is_told_from_the_precisions():
    rows = served(f"{MODELS}:classifier", precision="bf16-pure", sparsity="2:4")
    dense, pruned, both = rows["bf16-pure"], rows["fp32 2:4"], rows["bf16-pure 2:4"]
    assert (both["status"], both["throughput"], both["engaged"]) == ("unsupported", None, True)
    assert both["pruning_error"] == pruned["output_error"] > 10 * dense["output_error"]
    assert both["output_error"] == pytest.approx(pruned["output_error"], rel=0.1)
    assert both["numerics"] and both["pruning_agreement"] == pruned["agreement"]


def test_decoding_gives_the_tokens_of_hugging_faces_own():
    task = import_builder(f"{MODELS}:language_model", {})(2)
    model, inputs = task.model.eval(), task.data[0][0]
    expected = model.generate(**inputs, max_new_tokens=10, do_sample=False, pad_token_id=0)[:, 6:]
    with torch.no_grad():
        assert Decoder(model, model, 10)(**inputs).equal(expected)
        assert Decoder(model, model, 10)(**inputs, forced=expected)["logits"].argmax(-1).equal(expected)


def test_generation_gives_tokens_a_second_the_first_token_and_agreement():
    rows = served(f"{MODELS}:language_model", mode="generate", precision="fp16,int8", new_tokens=8, seconds=1)
    for row in rows.values():
        assert row["tokens_per_second"] == pytest.approx(8 * row["throughput"])
    assert 0 < rows["fp32"]["first_token_ms"] < 1000 * rows["fp32"]["step_seconds"]
    assert rows["fp16"]["agreement"] > 0.9 and rows["int8"]["low_precision_share"] > 0.9
    assert 0 < rows["fp16"]["output_error"] < rows["int8"]["output_error"] < 0.14


def test_what_cannot_generate_fails_with_the_reason():
    row = served(f"{MODELS}:classifier", mode="generate", precision="fp32", no_audit=True)["fp32"]
    assert "causal language model" in row["reason"]


@pytest.mark.parametrize(
    ("padding", "new_tokens", "says"),
    [("right", 8, "pad the prompts on the left"), ("left", 60, "64 positions")],
)
def test_prompts_that_cannot_be_continued_say_why(padding, new_tokens, says):
    task = import_builder(f"{MODELS}:language_model", {"padding": padding})(2)
    setting = Setting("cpu", None, "generate", "fp32", "fp32", 0, options={"new_tokens": str(new_tokens)})
    with pytest.raises(TaskError, match=says):
        TorchAdapter(setting).stepper(task).step()
