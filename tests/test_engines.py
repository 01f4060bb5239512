"""ONNX Runtime from end to end, and all of TensorRT's path that needs no card."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import ampbench
from ampbench.errors import TaskError
from ampbench.protocols.auditable import Batch
from ampbench.worker.engines import cache, graphs, onnx_file
from ampbench.worker.frameworks.onnxruntime import adapter
from ampbench.worker.frameworks.onnxruntime.quantiser import Quantiser
from ampbench.worker.frameworks.tensorrt import conversion as modelopt
from ampbench.worker.frameworks.tensorrt import inspection
from ampbench.worker.frameworks.torch.serving.export import export_onnx
from ampbench.worker.loading import import_builder
from support import ROOT, served

MODELS = ROOT / "tests/models/served.py"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AMPBENCH_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A convolutional classifier's graph, and its batches."""
    task = import_builder(f"{MODELS}:classifier", {"convolutional": True})(16)
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    export_onnx(task.model, Batch((task.data[0][0],), {}, None, 16, ()), ["x"], path)
    return path, [{"x": x.numpy()} for x, _ in task.data]


def test_engines_share_pytorchs_baseline_and_are_cached():
    options = {
        "framework": "torch,onnxruntime,tensorrt",
        "precision": "fp16,int8",
        "shape": {"convolutional": True},
    }
    rows = served(f"{MODELS}:classifier", **options, rounds=2)
    baseline, fp16, int8 = rows["fp32"], rows["fp16 onnxruntime"], rows["int8 onnxruntime"]
    assert {row["baseline_id"] for row in rows.values()} == {baseline["cell_id"]}
    assert (int8["engaged"], int8["numerics"], int8["agreement"], int8["task_metric"]) == (True, "ok", 1, 1)
    assert int8["macs"] == baseline["macs"] and int8["weight_bytes"] < baseline["weight_bytes"] / 2
    assert int8["speedup_low"] < int8["speedup_high"] and 0 < int8["latency_p50_ms"] < int8["latency_p99_ms"]
    assert min(int8["export_seconds"], int8["calibration_seconds"], int8["engine_build_seconds"]) > 0
    assert fp16["engaged"] == (fp16["low_precision_share"] >= 0.5)  # most CPUs have no fp16 kernels
    assert not rows["int8"]["engaged"], "torchao leaves convolutions in fp32"
    assert "only on an NVIDIA GPU" in rows["int8 tensorrt"]["reason"]
    again = served(f"{MODELS}:classifier", **options | {"framework": "onnxruntime"}, no_audit=True)[
        "int8 onnxruntime"
    ]
    assert (int8["engine_cached"], again["engine_cached"]) == (False, True)
    assert again["calibration_seconds"] == int8["calibration_seconds"]


def test_badly_calibrated_int8_is_broken():
    rows = served(f"{MODELS}:badly_calibrated", framework="onnxruntime", precision="fp32,int8")
    assert (rows["fp32 onnxruntime"]["numerics"], rows["int8 onnxruntime"]["numerics"]) == ("ok", "broken")
    assert rows["int8 onnxruntime"]["engaged"]


def test_int8_whose_nodes_stayed_in_fp32_is_not_engaged():
    row = served(f"{MODELS}:left_in_fp32", framework="onnxruntime", precision="int8")["int8 onnxruntime"]
    assert (row["engaged"], row["fp32_layers"][0]["layer"]) == (False, "gru") and row[
        "low_precision_share"
    ] < 0.1


def test_an_export_that_fails_names_the_operator():
    options = {"framework": "onnxruntime", "precision": "fp32", "shape": {"how": "operator"}}
    rows = served(f"{MODELS}:unexportable", **options)
    assert (rows["fp32"]["status"], rows["fp32 onnxruntime"]["status"]) == ("ok", "failed")
    assert "bessel_j0" in rows["fp32 onnxruntime"]["reason"]


def test_a_model_that_branches_on_its_data_cannot_be_exported():
    task = import_builder(f"{MODELS}:unexportable", {"how": "branch"})(4)
    with pytest.raises(TaskError, match="branches on a tensor"):
        export_onnx(task.model, Batch((task.data[0][0],), {}, None, 4, ()), ["x"], Path("model.onnx"))


def test_an_onnx_file_is_a_target_with_the_engines_own_baseline(exported):
    model = onnx.load(exported[0])
    np.savez("real.npz", x=np.concatenate([each["x"] for each in exported[1]]))
    onnx.save(model, "my model.onnx")
    rows = served("my model.onnx", precision="int8", shape={"inputs": "real.npz"})
    assert [(row["framework"], row["batch_size"], row["numerics"]) for row in rows.values()] == [
        ("onnxruntime", 16, "ok")
    ] * 2
    assert (rows["int8"]["engaged"], rows["int8"]["agreement"]) == (True, 1)

    Quantiser(*exported, True, Path()).write("plain", [], Path("quantised.onnx"))
    (row,) = served("quantised.onnx").values()
    assert (row["precision"], row["low_precision_share"]) == ("int8", 1)
    assert "inputs are random" in row["engagement_notes"][0]


def test_a_files_open_dimensions_are_given_or_asked_for():
    shapes = ({0: "batch", 1: "length"},)
    torch.onnx.export(
        torch.nn.Linear(8, 8).eval(), (torch.ones(2, 3, 8),), "open.onnx", dynamic_shapes=shapes
    )
    with pytest.raises(TaskError, match="--shape length=N"):
        onnx_file.with_fixed_shapes(onnx_file.read(Path("open.onnx")), 1, {})
    row = served("open.onnx", precision="fp32", batch_size=5, shape={"length": 7})["fp32"]
    assert (row["batch_size"], row["macs"]) == (5, 7 * 8 * 8)
    Path("text.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    assert "cannot be read as an ONNX model" in served("text.onnx", precision="fp32")["fp32"]["reason"]


def test_nodes_that_fell_back_to_the_cpu_are_counted(exported):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.optimized_model_filepath = True, "optimized.onnx"
    session = onnxruntime.InferenceSession(exported[0], options)
    session.run(None, exported[1][0])
    files = Path(session.end_profiling()), Path("optimized.onnx")
    operators, fallback = adapter.read_execution(*files, adapter.CUDA, exported[0])
    assert (
        fallback
        == sum(each.macs for each in operators)
        > 0
        == adapter.read_execution(*files, adapter.CPU, exported[0])[1]
    )


@pytest.mark.parametrize(
    ("precision", "most_error"), [("fp16", 0.002), ("fp16-pure", 0.002), ("bf16", 0.02), ("int8", 0.1)]
)
def test_tensorrts_graphs_have_their_types_and_hold_their_accuracy(exported, precision, most_error):
    (graph, batches), converted = exported, Path("converted.onnx").absolute()
    if precision == "int8":
        modelopt.quantise(graph, batches[1:], converted)
        assert {"QuantizeLinear", "DequantizeLinear"} <= {
            each.op_type for each in onnx.load(converted).graph.node
        }
    else:
        modelopt.halve(graph, batches[1:], converted, precision[:4], pure="pure" in precision)
        assert graphs.weight_bytes(onnx.load(converted)) < 0.52 * graphs.weight_bytes(onnx.load(graph))
    # ONNX Runtime has no bf16 kernels for a CPU.
    runner = (
        ReferenceEvaluator(onnx.load(converted))
        if precision == "bf16"
        else onnxruntime.InferenceSession(converted)
    )
    (expected,), (found,) = (
        onnxruntime.InferenceSession(graph).run(None, batches[0]),
        runner.run(None, batches[0]),
    )
    assert 0 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < most_error
    assert sum(macs for _, macs in graphs.stated_macs(converted)) == sum(
        macs for _, macs in graphs.stated_macs(graph)
    )


def test_tensorrts_inspector_gives_each_nodes_type(exported):
    convolution, product = (node.name for node, _ in graphs.stated_macs(exported[0]))
    layers = [
        {"LayerType": "Reformat", "Inputs": [{"Datatype": "Int8"}], "Metadata": f"[ONNX Layer: {product}]"},
        {"Inputs": [{"Datatype": "Int8"}], "Metadata": f"[ONNX Layer: {convolution}]\x1e[ONNX Layer: relu]"},
        {"Inputs": [{"Format/Datatype": "Row major linear FP32"}], "Metadata": f"[ONNX Layer: {product}]"},
    ]
    operators = inspection.read_execution(json.dumps({"Layers": layers}), exported[0]).operators
    assert [(each.layer, each.dtype) for each in operators] == [("1", "int8"), ("4", "float32")]
    with pytest.raises(ValueError, match="does not say"):
        inspection.read_execution(json.dumps({"Layers": layers[2:]}), exported[0])


@pytest.mark.parametrize("equation", ["bij,bjk->bik", "...ij, ...jk -> ...ik"])
def test_an_einsum_is_counted_with_or_without_an_ellipsis(equation):
    node = onnx.helper.make_node("Einsum", ["a", "b"], ["c"], equation=equation)
    assert graphs.macs_of(node, [(2, 3, 5), (2, 5, 7)], (2, 3, 7)) == 2 * 3 * 5 * 7


def test_the_cache_drops_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25)

    def fetch(key):
        return cache.fetch(
            Path("engines"), key, lambda folder: (folder / "file").write_bytes(b"x" * 10), Path(key)
        )

    assert [fetch(key) for key in "abc"] == [False] * 3
    assert len(list(Path("engines").iterdir())) == 2 and fetch("c")


def test_all_means_the_frameworks_that_train():
    frameworks = {
        cell["framework"] for cell in ampbench.dry_run("cnn", framework="all", mode="infer", device="cpu")
    }
    assert frameworks == {"torch", "tensorflow", "mxnet", "jax"}
