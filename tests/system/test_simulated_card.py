"""Every command, with PyTorch's CUDA branches, on the simulated card. No speed here means anything."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import ampbench
from ampbench.report.wording.next_steps import adopting
from image_folders import messy_folder
from pasting import paste, results
from support import ROOT, by_precision, cli, made_up_run

pytestmark = pytest.mark.system
CARD = Path(__file__).with_name("simulated_card")
MIB = 2**20
TINY = ["cnn", "-b", 4, "--shape", "image_size=8,width=8"]
ONCE = ["--rounds", 1, "--seconds", 0.3, "--json"]
RULES = ROOT / "tests/models/autocast_rules.py"


def python(code, *arguments, env):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True).stdout


@pytest.fixture(autouse=True)
def pages_are_for_a_gpu(card, tmp_path):
    """Holds every page that a test made on the card alone to a GPU's words, snippets and commands."""
    yield
    for page in tmp_path.rglob("report.html"):
        if not page.with_name("run.json").exists():
            continue
        run, text = ampbench.load(page.parent), page.read_text()
        if any(not cell.device.startswith("cuda") for cell in run.view.plan.cells):
            continue
        assert all(device.name in text for device in run.view.plan.devices.values())
        assert not re.findall(
            r"ran on the CPU|on the CPU \(|This CPU|Measure on a GPU|Host RSS includes", text
        )
        for step in (step for answer in run.answers for step in (answer.lead.next_step, *answer.later_steps)):
            assert not re.findall(r'"cpu"|--device cpu|CPUExecutionProvider', step.code)
            if re.match(r"ampbench (run|check|explain|sweep|tune|converge) ", step.code):
                _, study, *rest = shlex.split(step.code)
                planned = json.loads(cli(study, "--dry-run", "--json", *rest, env=card()).stdout)
                assert planned and all(cell["device"].startswith("cuda") for cell in planned)


def test_the_snippet_of_a_gain_trains_on_the_card(card):
    cli("check", *TINY, "-p", "fp16", "--out", "run", env=card())
    run = ampbench.load("run")
    code = (
        "import simulated_card, torch\nmodel = torch.nn.Linear(8, 4).cuda()\n"
        "optimizer, loss_fn = torch.optim.SGD(model.parameters(), 0.1), torch.nn.CrossEntropyLoss()\n"
        "inputs, targets = torch.randn(64, 8).cuda(), torch.randint(4, (64,)).cuda()\n"
        "model.register_forward_hook(lambda *given: print(given[2].dtype))\nbefore = model.bias.clone()\n"
        f"{adopting(run.view.shown[1], run.view.commands).code}\nprint((model.bias != before).all().item())"
    )
    assert python(code, env=card()).split() == ["torch.float16", "True"]
    assert results(paste(run, "To see whether fp16 is faster", env=card(), seconds="0.3"))[
        "fp16"
    ].timing.finite


def test_a_cpus_advice_to_measure_on_a_gpu_does_that(card):
    speeds = {"fp32": [100, 101, 99], "bf16": [20, 21, 19]}
    run = made_up_run(Path("run"), speeds, gpu=False, audits={"bf16": {}}, emulated=["bf16"], batches=2)
    on_the_card = results(
        paste(run, "Measure on a GPU", env=card(), seconds="0.3", shape="image_size=8,width=8")
    )
    assert [(result.cell.device, result.ran) for result in on_the_card.values()] == [("cuda:0", True)] * 4


def test_a_default_run_takes_the_card_and_every_precision(card):
    done = cli("run", *TINY, *ONCE, "--out", "run", env=card())
    rows = by_precision(done)
    assert list(rows) == ["fp32", "tf32", "fp16", "bf16"]
    for row in rows.values():
        assert (row["device"], row["autocast_rules"], row["schedule"]) == ("cuda:0", "cuda", "alone")
        assert (row["engaged"], row["numerics"], row["memory_meter"]) == (True, "ok", "allocator peak")
        assert 0 < row["allocator_peak_bytes"] <= row["allocator_pool_bytes"]
        assert row["process_device_memory_bytes"] == row["device_memory_bytes"] == row["allocator_pool_bytes"]
        assert (row["gpu_util"], row["tensor_core_share"]) == (87, None)  # no profiler sees its kernels
    assert (rows["fp32"]["tf32_active"], rows["tf32"]["tf32_active"]) == (False, True)
    assert rows["fp16"]["loss_scales"][0] == 65536 and not rows["bf16"]["loss_scales"]
    assert rows["fp16"]["allocator_peak_bytes"] < rows["fp32"]["allocator_peak_bytes"]
    assert "ran on the CPU" not in done.stderr

    assert "Stand-in A100" in cli("report", "run", "--out", "again").stdout
    assert len(json.loads(cli("compare", "run", "run", "--json").stdout)["cells"]) == 4


def test_a_card_emulates_the_scaled_formats_that_it_lacks_and_times_only_the_others(card):
    pytest.importorskip("torchao")
    model = [f"{ROOT}/tests/models/scaled_faults.py:build", "-b", 32, "-p", "fp8,nvfp4"]
    hopper = card() | {"STAND_IN_CARD": "9.0 Stand-in H100"}
    done = cli("check", *model, "--json", env=hopper)
    for name in ("fp8", "nvfp4"):
        row = by_precision(done)[name]
        assert (row["device"], row["low_precision_share"], row["numerics"]) == ("cuda:0", 1, "ok")
    assert "This device lacks nvfp4, so" in done.stderr
    rows = by_precision(cli("run", *model, *ONCE, env=hopper))
    assert rows["fp8"]["throughput"] and "never timed" in rows["nvfp4"]["reason"]


def test_a_tensor_left_on_the_host_is_an_error(card):
    Path("stray.py").write_text(
        "import torch\nfrom ampbench import Task\n"
        "class Shifted(torch.nn.Linear):\n"
        "    def forward(self, x):\n        return super().forward(x) + torch.ones(4)\n"
        "def build(batch_size):\n    return Task(Shifted(4, 4), [(torch.randn(batch_size, 4), None)])\n"
    )
    check = ["check", "stray.py:build", "--mode", "infer", "-p", "fp32", "--json"]
    assert "cuda:0 and cpu" in by_precision(cli(*check, env=card(), status=1))["fp32"]["reason"]
    cli(*check, "--device", "cpu", env=card())


def test_a_kernel_that_is_not_simulated_is_an_error(card):
    code = (
        "import simulated_card, torch\nx = torch.ones(4, device='cuda')\n"
        "try:\n    torch._fused_dropout(x, 0.5)\nexcept RuntimeError as error:\n    print(error)"
    )
    assert "CUDA error" in python(code, env=card())


def test_as_cuda_on_a_cpu_gives_the_types_that_cuda_tensors_get(card):
    code = "import runpy, sys, simulated_card; del sys.argv[0]; runpy.run_path(sys.argv[0])"
    script = ROOT / "tests/frameworks/autocast_types.py"
    cuda, imitated, cpu = (
        json.loads(python(code, script, how, env=card())) for how in ("cuda", "as-cuda", "cpu")
    )
    with_cudnn = "lstm in torch.bfloat16"  # which this card lacks
    assert imitated.pop(with_cudnn) == "torch.float16"
    del cuda[with_cudnn]
    assert imitated == cuda
    assert sum(cpu[call] != cuda[call] for call in cuda) > 20


def test_check_gives_the_verdicts_that_as_cuda_foretells(card):
    targets = [f"{RULES}:{name}" for name in ("probabilities", "long_sum", "guarded", "large_product")]
    rows = json.loads(cli("check", *targets, "-b", 4, "-p", "fp16", "--json", env=card(), status=1).stdout)
    assert [row["numerics"] or row["status"] for row in rows[1::2]] == ["failed", "ok", "ok", "broken"]


@pytest.mark.parametrize(("mebibytes", "trained"), [(160, True), (110, False)])
def test_inference_is_audited_where_only_inference_fits(card, mebibytes, trained):
    check = ["check", "resnet18", "-b", 64, "--shape", "image_size=32", "-p", "bf16", "--json"]
    row = by_precision(cli(*check, "--mode", "infer", env=card(mebibytes)))["bf16"]
    assert row["numerics"] == "ok"
    assert ("No training step fitted" not in row["numerics_reason"]) == trained
    assert by_precision(cli(*check, env=card(mebibytes), status=1))["fp32"]["status"] == "oom"


def test_a_cell_that_did_not_fit_is_retried_once_the_card_has_room(card):
    Path("neighbour.py").write_text(
        "import os, torch\nfrom ampbench import Task\n"
        "held = torch.empty(60 * 2**20 * os.path.exists('busy'), dtype=torch.uint8, device='cuda')\n"
        "def build(batch_size):\n"
        "    return Task(torch.nn.Linear(2048, 1024), [(torch.ones(1, 2048), None)])\n"
    )
    Path("busy").touch()
    run = ["run", "neighbour.py:build", "--mode", "infer", "-p", "fp32", *ONCE, "--out", "run"]
    assert "CUDA out of memory" in by_precision(cli(*run, env=card(64), status=1))["fp32"]["reason"]
    Path("busy").unlink()
    assert by_precision(cli(*run, "--resume", env=card(64)))["fp32"]["numerics"] == "ok"


def test_sweep_finds_a_larger_batch_for_amp_within_the_cards_memory(card):
    sweep = ["sweep", "cnn", "--shape", "image_size=32,width=32", "-b", "8,128", "-p", "fp16", "--no-audit"]
    rows = json.loads(cli(*sweep, *ONCE, env=card(64)).stdout)
    assert {row["precision"]: row["largest_batch"] for row in rows} == {"fp32": 8, "fp16": 128}
    assert max(row["allocator_pool_bytes"] or 0 for row in rows) <= 64 * MIB


def test_explain_makes_its_experiments_on_real_images(card):
    messy_folder(Path("photos"))
    done = cli("explain", *TINY, "--data", "photos", "--workers", 1, "-p", "fp16", *ONCE, env=card())
    for row in by_precision(done).values():
        assert list(row["experiment_failures"]) == ["profile"]  # which needs NVIDIA's own driver
        assert row["loader_throughput"] > 0 and row["peak_flops"] > 0 and row["memory_split"]


def test_the_tuned_paths_train_and_infer(card):
    paths = ["--compile", "graphs", "--layout", "nhwc", "--fused-optimizer", "on", "--pinned", "on"]
    rows = json.loads(
        cli("run", *TINY, "--mode", "train,infer", "-p", "fp16", *paths, *ONCE, env=card()).stdout
    )
    assert [(row["finite"], row["engaged"], row["numerics"]) for row in rows] == [(True, True, "ok")] * 4


def test_attention_and_the_solver_run(card):
    shape = "layers=1,width=64,length=8,vocabulary=64"
    rows = by_precision(cli("check", "gpt2", "-b", 2, "--shape", shape, "-p", "fp16", "--json", env=card()))
    assert (rows["fp16"]["low_precision_share"], rows["fp16"]["numerics"]) == (1, "ok")
    rows = by_precision(cli("run", "lu-solve", "--shape", "size=64,condition=10", *ONCE, env=card()))
    assert {"tf32", "fp16"} < set(rows) and {row["numerics"] for row in rows.values()} == {"ok"}


def test_tune_mends_an_overflow(card):
    target = f"{ROOT}/tests/models/planted_layers.py:build"
    found = json.loads(cli("tune", target, "--objective", "coverage", "--json", env=card()).stdout)
    assert (found["kept_fp32"], found["autocast_rules"]) == (["blocks.1.0"], "cuda")


def test_converge_learns(card):
    converge = ["converge", "cnn", "--shape", "image_size=8,width=8", "-p", "fp16", "--seeds=1", "--epochs=2"]
    assert all(row["accuracy"] > 0.3 for row in by_precision(cli(*converge, "--json", env=card())).values())


def test_watch_sees_what_a_command_holds_on_the_card(card):
    code = "import simulated_card, time, torch; x = torch.empty(2**26, device='cuda'); time.sleep(1)"
    (row,) = json.loads(
        cli("watch", f'{sys.executable} -c "{code}"', "--rounds", 1, "--json", env=card()).stdout
    )
    assert (row["peak_memory_bytes"], row["memory_meter"]) == (256 * MIB, "process on device")


def test_doctor_runs_operators_on_the_card(card):
    found = json.loads(cli("doctor", "-f", "torch", "--json", env=card()).stdout)
    assert any(each["id"] == "kernels" and "cuda:0" in each["message"] for each in found)


def test_two_cards_and_the_cpu_run_at_once_and_copies_are_timed(card):
    arguments = ["--device", "cuda:0,cuda:1,cpu", "--concurrent", "-p", "fp32", "--no-audit", "--out", "run"]
    assert len(json.loads(cli("run", *TINY, *arguments, *ONCE, env=card()).stdout)[-1]["members"]) == 3
    links = ampbench.load("run").stored.manifest.links
    assert not [link.failure for link in links if link.failure]
    assert {(None, "cuda:0"), ("cuda:0", None), ("cuda:0", "cuda:1")} <= {(e.source, e.target) for e in links}


def test_two_ranks_take_a_card_each_and_average_their_gradients(card):
    arguments = ["--ranks", 2, "-p", "fp16", "--comm-precision", "fp16", "--out", "run"]
    for row in json.loads(cli("run", *TINY, *arguments, *ONCE, env=card()).stdout):
        assert (row["device"], row["numerics"]) == ("cuda:0,cuda:1", "ok")
        assert row["comm_error"] < (1e-3 if row["variant"] else 1e-6)
    assert "Backend asked for: nccl" in next(Path("run/logs").glob("*round-1.rank-1.log")).read_text()


def test_a_script_is_timed_and_its_own_loop_is_checked(card):
    script = ROOT / "tests/scripts/plain_loop.py"
    rows = by_precision(cli("run", script, *ONCE, "--", "--device", "cuda", "--amp", "float16", env=card()))
    assert list(rows) == ["fp32", "tf32", "fp16", "bf16", "own"]
    for row in rows.values():
        assert (row["engaged"], row["numerics"], row["findings"]) == (True, "ok", [])
        assert row["memory_meter"] == "allocator peak" and 0 < row["outside_step_share"] < 1
    assert (rows["fp32"]["tf32_active"], rows["tf32"]["tf32_active"]) == (False, True)
    on_the_cpu = by_precision(cli("run", script, "-p", "fp32", *ONCE, env=card(), status=1))["fp32"]
    assert "Pass --device cpu" in on_the_cpu["reason"]


def test_a_script_that_fills_the_card_is_checked(card):
    """Its weights and gradients take 32 MiB each, so a third copy does not fit."""
    Path("full.py").write_text(
        "import torch\nmodel = torch.nn.Linear(4096, 2048, bias=False).cuda()\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.01)\nwhile True:\n    optimizer.zero_grad()\n"
        "    model(torch.ones(2, 4096, device='cuda')).square().mean().backward()\n    optimizer.step()\n"
    )
    assert (
        by_precision(cli("check", "full.py", "-p", "fp32", "--json", env=card(90)))["fp32"]["numerics"]
        == "ok"
    )


def test_tensorrts_path_runs_with_a_stand_in_for_its_library(card):
    env = card() | {
        "PYTHONPATH": f"{CARD}:{CARD.with_name('tensorrt_stand_in')}",
        "AMPBENCH_CACHE_DIR": "cache",
    }
    target = [
        f"{ROOT}/tests/models/served.py:classifier",
        "--shape",
        "convolutional=true",
        "-f",
        "torch,tensorrt",
        "-p",
        "fp32,fp16-pure,int8",
    ]
    rows = [
        row
        for row in json.loads(cli("run", *target, *ONCE, env=env).stdout)
        if row["framework"] == "tensorrt"
    ]
    assert [(row["precision"], row["engaged"], row["numerics"]) for row in rows] == [
        (name, True, "ok") for name in ("fp32", "fp16-pure", "int8")
    ]
    assert all(row["latency_p50_ms"] and row["agreement"] == 1 for row in rows)


def test_launch_reads_the_card_late_and_still_has_each_incidents_own_weights(card):
    script = ROOT / "tests/scripts/real_training.py"
    faults = ["--fault", 10, "large-gain", "--fault", 120, "nan-target", "--steps", 125]
    arguments = ["--device", "cuda", "--amp", "float16", "--fused", *faults]
    cli("launch", script, "--out", "run", "--", *arguments, env=card())
    (row,) = ampbench.load("run").view.as_json(Path())
    overflow, bad_data = row["incidents"]
    assert (row["device"], row["steps"], row["recorder_failure"]) == ("cuda:0", 125, None)
    assert (overflow["step"], overflow["cause"], overflow["mended"]) == (10, "overflow", True)
    assert "overflows here" in script.read_text().splitlines()[overflow["where"]["line"] - 1]
    assert (bad_data["step"], bad_data["blame"]) == (120, "data")


def test_launch_makes_no_copy_of_the_weights_on_a_card_that_is_nearly_full(card):
    Path("real_training.py").write_text(
        "import torch\nmodel = torch.nn.Linear(512, 512).cuda()\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.01)\n"
        "rest = torch.empty(58 * 2**20, dtype=torch.uint8, device='cuda')\n"
        "for step in range(1, 7):\n"
        "    inputs = torch.full((1, 512), torch.nan if step == 4 else 1.0, device='cuda')\n"
        "    model(inputs).sum().backward()\n    optimizer.step()\n"
    )
    done = cli("launch", "real_training.py", "--out", "run", env=card(64))
    (incident,) = ampbench.load("run").analysis.flight.incidents
    assert (incident.step, incident.not_kept) == (4, "no-room") and "no room for a copy" in done.stderr
