"""Unmodified scripts are timed in each precision, and their own AMP loops are audited."""

import json
import shutil
from pathlib import Path

import pytest

from support import BRIEF, ROOT, by_precision, cli, rows_by_precision, unreported

SCRIPTS = ROOT / "tests/scripts"
PLAIN, FAULTY = SCRIPTS / "plain_loop.py", SCRIPTS / "faulty_loop.py"


def timed(script, *arguments, precision="bf16", audit=False, **options):
    options = {"rounds": 1, "seconds": 0.1, "no_audit": not audit, "device": "cpu"} | options
    return rows_by_precision(unreported("run", script, precision=precision, script_args=arguments, **options))


def own_row(script, *arguments, status=0):
    run = unreported("check", script, precision="own", device="cpu", script_args=arguments)
    assert run.analysis.failed == status
    return rows_by_precision(run)["own"]


@pytest.mark.parametrize(
    ("script", "arguments", "mode", "batch_size"),
    [
        ("plain_loop", ["--amp", "float16"], "train", 24),
        ("hf_trainer", ["--bf16"], "train", 8),
        ("accelerate_loop", ["--bf16"], "train", 8),
        ("lightning_trainer", ["--bf16"], "train", 8),
        ("gan", ["--fp16"], "train", 8),
        ("inference", ["--bf16"], "infer", 8),
    ],
)
def test_each_style_of_script_is_timed_and_gets_no_finding(script, arguments, mode, batch_size):
    rows = timed(SCRIPTS / f"{script}.py", *arguments, precision="fp16", rounds=2, audit=True)
    assert list(rows) == ["fp32", "fp16", "own"]
    assert rows["fp32"]["low_precision_share"] in (None, 0)
    for row in (rows["fp16"], rows["own"]):
        assert (row["status"], row["numerics"], row["findings"]) == ("ok", "ok", [])
        assert row["speedup_low"] <= row["speedup"] <= row["speedup_high"]
        assert (row["mode"], row["batch_size"]) == (mode, batch_size)
        assert row["low_precision_share"] > 0.9 and row["peak_memory_bytes"]


@pytest.mark.parametrize(
    ("fault", "found", "status"),
    [
        ("outside", "forward-outside-autocast", 0),
        ("unscaled", "no-loss-scaling", 1),
        ("clip-early", "clip-before-unscale", 1),
        ("new-scaler", "scaler-misused", 1),
        ("never-updated", "scaler-misused", 1),
        ("update-early", "scaler-misused", 1),
        ("update-by-hand", "scaler-misused", 1),
        ("plain-step", "scaler-misused", 1),
        ("narrow-weights", "no-master-weights", 1),
        ("half-weights", "no-master-weights", 1),
        ("eager-growth", "steps-skipped", 1),
        ("only-under-amp", "updates-differ", 1),
    ],
)
def test_a_fault_of_the_loop_is_found_at_its_line(fault, found, status):
    (finding,) = own_row(FAULTY, fault, status=status)["findings"]
    assert (finding["id"], Path(finding["where"]["file"]).expanduser()) == (found, FAULTY)
    assert fault in FAULTY.read_text().splitlines()[finding["where"]["line"] - 1].partition("# fault")[2]


@pytest.mark.parametrize("fault", ["outside", "unscaled", "update-early", "narrow-weights"])
def test_each_form_of_the_mended_loop_gets_no_finding(fault):
    row = own_row(FAULTY, fault, "mended")
    assert (row["numerics"], row["findings"]) == ("ok", [])


@pytest.mark.parametrize(
    "arguments", [["--accumulate", 3], ["--workers", 2], ["--compile"], ["--fused"]], ids=lambda each: each[0]
)
def test_what_real_loops_do_is_followed(arguments):
    rows = timed(PLAIN, "--amp", "float16", *arguments, audit=True)
    samples = 72 if "--accumulate" in arguments else 24
    for row in (rows["bf16"], rows["own"]):
        assert (row["numerics"], row["findings"], row["low_precision_share"]) == ("ok", [], 1)
        assert row["throughput"] * row["step_seconds"] == pytest.approx(samples, rel=0.01)


@pytest.mark.parametrize(("pause", "counts"), [("load", True), ("evaluate", False), ("save", False)])
def test_loading_is_step_time_and_evaluations_and_checkpoints_are_not(pause, counts):
    row = timed(PLAIN, f"--{pause}-seconds", 0.3, precision="fp32", seconds=1 if counts else 0.2)["fp32"]
    assert row["step_seconds"] >= 0.3 if counts else row["step_seconds"] < 0.1


def test_hydra_gets_its_overrides_and_leaves_no_outputs():
    assert timed(SCRIPTS / "hydra_loop.py", "+batch=6")["bf16"]["batch_size"] == 6
    assert not (SCRIPTS / "outputs").exists()


def test_a_module_is_explained_and_the_command_repeats():
    Path("project").mkdir()
    shutil.copy(PLAIN, "project/__main__.py")
    words = ["--module", "project", "-p", "bf16", *BRIEF, "--out", "out", "--json"]
    done = cli("explain", *words, "--", "--load-seconds", 0.05)
    assert by_precision(done)["bf16"]["causes"][0]["id"] == "input-bound"
    command = json.loads(Path("out/run.json").read_text())["command"]
    assert "--module project" in command and command.endswith(" -- --load-seconds 0.05")


def test_a_short_script_is_timed_as_far_as_it_goes():
    done = cli("run", PLAIN, "-p", "bf16", *BRIEF, "--", "--steps", 8)
    assert "ended after 8 steps" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("source", "status", "says"),
    [
        (f"sys.argv += ['--crash-at', '2']; runpy.run_path('{PLAIN}')", "failed", "the script's own bug"),
        (f"sys.argv += ['--steps', '2']; runpy.run_path('{PLAIN}')", "failed", "ended after 2 steps"),
        (f"sys.argv += ['--typo']; runpy.run_path('{PLAIN}')", "failed", "unrecognized arguments: --typo"),
        ("print(torch.ones(1))", "failed", "without calling a PyTorch model"),
        (
            "m = torch.nn.Linear(2, 2); torch.optim.SGD(m.parameters()); m(torch.ones(2))",
            "failed",
            "no optim",
        ),
        ("torch.multiprocessing.spawn(print, nprocs=2)", "unsupported", "several processes"),
        ("torch.distributed.init_process_group('gloo', world_size=2)", "unsupported", "several processes"),
    ],
    ids=["crash", "short", "typo", "no model", "no step", "spawn", "ranks"],
)
def test_a_script_that_cannot_be_measured_says_why(source, status, says):
    Path("train.py").write_text(f"import runpy, sys, torch\n{source}\n")
    run = unreported("run", "train.py", precision="fp32", device="cpu", rounds=1, seconds=0.1)
    row = rows_by_precision(run)["fp32"]
    assert run.analysis.failed and row["status"] == status and says in row["reason"]


@pytest.mark.parametrize(
    ("source", "options", "says"),
    [
        ("import tensorflow\ntensorflow.ones(1)", [], "ampbench watch"),
        ("import torch\ntorch.ones(1)", ["-f", "jax"], "ampbench watch"),
        ("import torch\ntorch.ones(1)", ["-b", 4], "go after --"),
        ("import torch\ndef build(): ...", [], "train.py:build"),
    ],
)
def test_a_wrong_call_is_refused_at_once(source, options, says):
    Path("train.py").write_text(source)
    assert says in " ".join(cli("run", "train.py", *options, status=2).stderr.split())


def test_a_script_that_updates_its_weights_by_hand_is_not_passed_off_as_checked():
    Path("train.py").write_text(
        "import torch\nmodel = torch.nn.Linear(8, 8)\nwhile True:\n"
        "    model(torch.randn(4, 8)).square().mean().backward()\n"
        "    model.weight.data -= 1e-3 * model.weight.grad\n    model.zero_grad()\n"
    )
    assert "gradients were not checked" in timed("train.py", audit=True)["bf16"]["engagement_notes"][0]
