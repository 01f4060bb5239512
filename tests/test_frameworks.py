"""TensorFlow, MXNet and JAX, each in the environment that ampbench makes for it."""

import json
from pathlib import Path

import pytest

import ampbench
from support import BRIEF, ROOT, by_precision, cli, in_framework, installed

pytestmark = pytest.mark.other_frameworks
MODELS = ROOT / "tests/models"


def assert_wholly_in_16_bits(row):
    """JAX traces it so, and on a CPU XLA then widens it."""
    assert row["fp32_layers"] == []
    if row["framework"] == "jax":
        assert row["upcast_share"] > 0.5 and row["engaged"] is False
        assert row["low_precision_share"] == 1 - row["upcast_share"]
    else:
        assert (row["low_precision_share"], row["engaged"]) == (1, True)


@pytest.mark.parametrize(("framework", "amp"), [("tensorflow", "fp16"), ("jax", "fp16"), ("mxnet", "fp32")])
def test_an_example_trains_and_infers_in_the_framework_that_it_imports(framework, amp):
    target = f"{ROOT}/examples/{framework}_model.py:build"
    rows = json.loads(cli("run", target, *BRIEF, "-p", amp, "--mode", "train,infer", "--json").stdout)
    assert {row["mode"] for row in rows} == {"train", "infer"}
    for row in rows:
        assert (row["framework"], row["status"], row["numerics"]) == (framework, "ok", "ok")
        assert row["throughput"] > 0
        if row["precision"] == "fp16":
            assert_wholly_in_16_bits(row)
        else:
            assert (row["low_precision_share"], row["engaged"]) == (None, True)
        assert row["macs"] == 64 * 256 + 256 * 10
        assert bool(row["loss_scales"]) == ((row["precision"], row["mode"]) == ("fp16", "train"))


def test_a_workload_from_another_package_runs_in_a_managed_environment():
    env = installed(ROOT / "examples/workload_plugin", Path.cwd())
    assert "autoencoder" in cli("list", env=env).stdout
    row = by_precision(cli("run", "autoencoder", *BRIEF, "-p", "bf16", "--json", env=env))["bf16"]
    assert (row["framework"], row["shape"]) == ("jax", "features=128")
    assert_wholly_in_16_bits(row)


def test_mxnet_says_why_its_amp_cannot_run_and_gets_its_own_numpy():
    rows = by_precision(cli("run", "cnn", "-f", "mxnet", "-p", "fp16", *BRIEF, "--json", "--out", "run"))
    assert (rows["fp32"]["status"], rows["fp16"]["status"]) == ("ok", "unsupported")
    assert "MXNet cannot run float16 AMP on this CPU" in rows["fp16"]["reason"]
    packages = json.loads(Path("run/run.json").read_text())["environments"]["mxnet"]["packages"]
    assert packages["numpy"] == "1.23.5"
    assert "pandas" not in packages


def test_mxnets_amp_graph_and_loss_scaler():
    found = json.loads(in_framework("mxnet", "mxnet_amp.py"))
    assert [dtype for _, dtype in found["resnet50"]] == ["float16"] * 54  # 53 convolutions and the head
    assert found["resnet50"][0][0] == "stem.conv"
    # Its softmax is in fp32, and takes the product with the values along.
    assert [layer for layer, dtype in found["gpt2"] if dtype == "float32"] == [
        "blocks.0.attention",
        "blocks.1.attention",
    ]
    (scale, skipped), (_, applied) = found["scaler"]
    assert (scale, skipped) == (32768, 0)
    assert applied == pytest.approx(-1e-3 / 4)


def test_tensorflows_dtypes_are_read_from_the_optimised_graph(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    plain, rewritten = json.loads(in_framework("tensorflow", "tensorflow_rewrite.py"))
    assert plain == dict.fromkeys(("conv1", "conv2", "conv3", "head"), "float32")
    assert rewritten["conv2"] == "bfloat16"


@pytest.fixture(scope="module")
def under_xla():
    return json.loads(in_framework("tensorflow", "tensorflow_xla.py"))


def test_the_graph_rewrite_is_refused_under_xla_which_bypasses_it(under_xla):
    assert "would run in fp32" in under_xla["rewrite"]


def test_an_rnn_that_takes_cudnn_is_refused_under_xla(under_xla):
    assert "use_cudnn=False" in under_xla["cuDNN RNN"]
    assert under_xla["plain RNN"] is None


def test_a_keras_audit_goes_through_xla_if_the_timed_step_does(under_xla):
    assert under_xla["off"] == {"output": 1, "prediction": 1, "layers": ["probe"]}
    assert under_xla["on"] == {"output": 2, "prediction": 2, "layers": ["probe"]}


def test_mxnet_is_audited_with_the_static_allocation_that_is_timed():
    found = json.loads(in_framework("mxnet", "mxnet_static.py"))
    assert found["static afterwards"] and found["layers"] == 3
    assert found["hybridised passes"] == 1
    assert found["difference"] < 1e-6


def test_tensorflow_copies_from_a_fresh_tensor_and_knows_a_copy_that_found_no_room():
    found = json.loads(in_framework("tensorflow", "tensorflow_copies.py"))
    assert found == {"sources": 3, "statuses": ["oom", "failed"]}


def test_jax_copies_from_an_array_that_holds_no_host_copy():
    assert json.loads(in_framework("jax", "jax_copies.py")) == {"sources": 3, "buffers": 1, "intact": True}


def test_the_users_variables_cannot_turn_xla_on_and_are_recorded():
    env = {
        "TF_XLA_FLAGS": "--tf_xla_auto_jit=2 --tf_xla_min_cluster_size=1 --tf_xla_cpu_global_jit",
        "XLA_FLAGS": "--xla_gpu_cuda_data_dir=/home/ada/cuda",
    }
    Path("model.py").write_text(
        "import os\nassert '/home/ada/' in os.environ['XLA_FLAGS']\n"
        f"os.environ['TF_XLA_FLAGS'] = {env['TF_XLA_FLAGS']!r}\n"  # as many models' files do
        + (ROOT / "examples/tensorflow_model.py").read_text()
    )
    cli("run", "model.py:build", "-p", "fp32", *BRIEF, "--no-audit", "--out", "run", env=env)
    assert not any("Compiled cluster" in log.read_text() for log in Path("run/logs").iterdir())
    recorded = ampbench.load("run").workers["variables"][0]
    assert recorded["TF_XLA_FLAGS"] == "--tf_xla_min_cluster_size=1"
    assert recorded["XLA_FLAGS"] == "--xla_gpu_cuda_data_dir=~/cuda"


def test_keras_layers_fixed_to_float32_and_the_graph_rewrite_on_a_cpu_do_not_engage():
    done = cli("check", f"{MODELS}/keras_cases.py:fixed_to_float32", "-p", "bf16,fp16-graph", "--json")
    rows = by_precision(done)
    assert rows["fp32"]["engaged"]
    # The backward pass has two products for the head, and one for the body, whose input needs no gradient.
    assert rows["bf16"]["low_precision_share"] == pytest.approx(3 * 10 / (3 * 10 + 2 * 64))
    assert [each["layer"] for each in rows["bf16"]["fp32_layers"]] == ["body"]
    assert (rows["fp16-graph"]["low_precision_share"], rows["fp16-graph"]["loss_scales"][0]) == (0, 32768)
    assert "AMP engaged:  No. AMP did not engage in bf16" in done.stderr


def test_one_promoting_operand_in_jax_does_not_engage():
    row = by_precision(cli("check", f"{MODELS}/jax_cases.py:promoted_by_one_bias", "-p", "bf16", "--json"))[
        "bf16"
    ]
    assert row["engaged"] is False
    assert [each["layer"] for each in row["fp32_layers"]] == ["wide", "head"]


@pytest.mark.parametrize("cases", ["keras_cases", "jax_cases"])
def test_an_overflow_is_traced_to_its_layer(cases):
    rows = by_precision(cli("check", f"{MODELS}/{cases}.py:overflow", "--json", status=1))
    assert (rows["fp16"]["numerics"], rows["fp16"]["first_bad_layer"]) == ("broken", "second")
    assert rows["bf16"]["numerics"] == "ok"


@pytest.mark.parametrize("framework", ["tensorflow", "jax"])
def test_the_transformers_run_wholly_in_16_bits(framework):
    arguments = ["-f", framework, "-p", "fp16", "--shape", "layers=1", "--device", "cpu", "--json"]
    rows = json.loads(cli("check", "gpt2", "vit-b16", *arguments).stdout)
    assert [row["numerics"] for row in rows] == ["ok"] * 4
    assert [row["low_precision_share"] for row in rows[::2]] == [None] * 2
    for row in rows[1::2]:
        assert_wholly_in_16_bits(row)
