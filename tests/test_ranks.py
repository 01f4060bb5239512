"""Two real gloo ranks under torchrun."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
import torch

import ampbench
from models.data_parallel import network, whole_batch
from support import BRIEF, COMMAND, ROOT, alive, by_precision, cli, eventually

MODELS = ROOT / "tests/models/data_parallel.py"
TWO = [*BRIEF, "--ranks", 2, "--json", "--out", "run"]
WITH_FILES = [*TWO, "--allow-writes"]  # through which the models tell the tests what they did


def by_label(done):
    return {(row["precision"], row["comm_precision"]): row for row in json.loads(done.stdout)}


def flat(gradients):
    return torch.cat([each.flatten() for each in gradients])


def nothing_is_left():
    pids = [int(path.name) for path in Path("pids").iterdir()]
    assert len(pids) >= 6
    eventually(lambda: not any(map(alive, pids)), seconds=10)


def test_averaged_gradients_are_a_single_processs_on_the_whole_batch():
    cli("run", f"{MODELS}:recorded", "-p", "bf16", "-b", 8, "--no-audit", *WITH_FILES)
    updates = [torch.load(path) for path in Path().glob("update-*.pt")]
    tolerances = {torch.float32: 1e-6, torch.bfloat16: 1e-2}
    assert {(each["dtype"], each["rank"]) for each in updates} == {
        (dtype, rank) for dtype in tolerances for rank in (0, 1)
    }
    for update in updates:
        model = network()
        model.load_state_dict(update["weights"])

        def error(inputs, targets, model=model, update=update):
            with torch.autocast("cpu", torch.bfloat16, enabled=update["dtype"] == torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(inputs), targets)
            exact = flat(torch.autograd.grad(loss, model.parameters()))
            return (flat(update["gradients"]) - exact).norm() / exact.norm()

        assert error(*whole_batch(16)) < tolerances[update["dtype"]]
        assert error(*(each.chunk(2)[update["rank"]] for each in whole_batch(16))) > 0.3


def test_compression_halves_the_bytes_and_its_error_is_measured():
    rows = by_label(cli("run", "cnn", "-p", "fp16", "--comm-precision", "FP16, bfloat16", *TWO))
    assert len(rows) == 6
    for (precision, wire), row in rows.items():
        assert (row["status"], row["numerics"], row["engaged"], row["ranks"]) == ("ok", "ok", True, 2)
        assert row["low_precision_share"] == (1 if precision == "fp16" else None)
        assert row["comm_bytes"] == row["parameters"] * (4 if wire == "fp32" else 2)
        assert row["comm_bytes"] + row["comm_bytes_saved"] == 4 * row["parameters"]
        low, high = {"fp32": (0, 1e-7), "fp16": (5e-5, 1e-3), "bf16": (1e-3, 8e-3)}[wire]
        assert low <= row["comm_error"] < high
        assert row["scaling_efficiency"] == pytest.approx(row["throughput"] / 2 / row["single_throughput"])
        assert (row["comm_speedup"] is None) == (wire == "fp32")
    run = ampbench.load("run")
    assert set(run.blocks["rank"]) == set(run.telemetry["rank"]) == {0, 1}
    assert set(zip(run.paces["phase"], run.paces["rank"], strict=True)) == {
        ("alone", 0),
        ("apart", 0),
        ("apart", 1),
    }
    assert Path("run/plots/scaling.png").is_file()


def test_gradients_that_do_not_fit_the_wire_are_broken():
    done = cli(
        "run",
        f"{MODELS}:with_gradients_of",
        "--shape",
        "size=1e-9, 1e9",
        "-p",
        "fp32",
        "--comm-precision",
        "fp16,bf16",
        *TWO,
    )
    rows = json.loads(done.stdout)
    assert [(row["comm_precision"], row["numerics"]) for row in rows[:3]] == [
        ("fp32", "ok"),
        ("fp16", "broken"),
        ("bf16", "ok"),
    ]
    assert "100% off the ranks' exact mean" in rows[1]["numerics_reason"]
    assert rows[4]["numerics"] == "broken"


def test_a_straggler_is_named():
    row = by_precision(cli("run", f"{MODELS}:straggling", "-p", "fp32", "--no-audit", "--no-fork", *TWO))[
        "fp32"
    ]
    assert row["slowest_rank"] == 1


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("die", "failed", "Rank 1: The worker was ended by SIGKILL"),
        ("raise", "failed", "Rank 1: ValueError: planted"),
        ("hang", "timeout", "Ranks 0 and 1: still warming up after 10 s"),
    ],
)
def test_a_lost_rank_costs_only_its_cell_and_leaves_nothing_behind(fault, status, reason):
    arguments = [f"{MODELS}:faulty", "--shape", f"fault={fault}", "-p", "bf16", "--timeout", 10, "--no-audit"]
    rows = by_precision(cli("run", *arguments, *WITH_FILES, status=1))
    assert (rows["fp32"]["status"], rows["bf16"]["status"], rows["bf16"]["throughput"]) == (
        "ok",
        status,
        None,
    )
    assert rows["bf16"]["reason"].startswith(reason)
    assert Path("run", rows["bf16"]["log"]).is_file()
    nothing_is_left()


def test_killing_the_harness_ends_even_a_stopped_rank():
    arguments = ["run", f"{MODELS}:faulty", "--shape", "fault=wait", "-p", "fp32", *TWO]
    with subprocess.Popen([*COMMAND, *map(str, arguments), "--allow-writes"]) as harness:
        eventually(Path("struck").exists, seconds=120)
        harness.send_signal(signal.SIGKILL)
    nothing_is_left()


def test_what_cannot_be_split_over_ranks_is_unsupported():
    cells = ampbench.dry_run(
        "cnn", framework="torch,jax", precision="fp32", mode="train,infer", ranks="1,2", device="cpu"
    )
    reasons = {(cell["framework"], cell["mode"], cell["ranks"]): cell["unsupported"] for cell in cells}
    assert (
        reasons.pop(("jax", "train", 2))
        == reasons.pop(("jax", "infer", 2))
        == "ampbench has no --ranks for JAX."
    )
    assert "--concurrent" in reasons.pop(("torch", "infer", 2))
    assert set(reasons.values()) == {None}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"ranks": 65}, "from 1 to 64"),
        ({"comm_precision": "bf16"}, "Add --ranks"),
        ({"ranks": 2, "comm_precision": "int8"}, "Choose from: fp32, fp16, bf16"),
        ({"ranks": 2, "tuned": True}, "cannot take --ranks"),
        ({"concurrent": True}, "needs several devices"),
        ({"device": "cpu, CPU"}, "names cpu twice"),
        ({"device": "auto,cpu"}, "Name each device"),
        ({"nodes": 2}, "--nodes needs --launcher slurm"),
        ({"partition": "gpu"}, "--partition needs --launcher slurm"),
        ({"time": "1:30"}, "HH:MM:SS"),
        ({"sbatch": "comment=a\n#SBATCH --wrap=x"}, "OPTION=VALUE"),
        ({"sbatch": "--time=5"}, "Use --time"),
    ],
)
def test_wrong_calls_are_refused(flags, message):
    with pytest.raises(ampbench.UsageError, match=message):
        ampbench.dry_run("cnn", **{"device": "cpu"} | flags)
