"""The experiments, made for real in each framework. What they may conclude is in test_causes."""

import os
from pathlib import Path

import pytest

import ampbench
from ampbench.protocols.auditable import Geometry
from support import BRIEF, NAP, OTHER_FRAMEWORKS, by_precision, cli, with_sleepy

WAITING = """
import os, time, torch
from ampbench import Task

class Slow:
    def __init__(self, batch_size):
        self.batch = torch.randn(batch_size, 9), torch.zeros(batch_size, 20)
    def __iter__(self):
        while True:
            time.sleep(0.1)
            yield self.batch

def build(batch_size):
    if batch_size != 4:
        os.abort()
    return Task(torch.nn.Linear(9, 20), Slow(batch_size), torch.nn.functional.mse_loss)
"""


@pytest.mark.parametrize("framework", ["torch", *OTHER_FRAMEWORKS])
def test_every_experiment_runs(framework):
    precision = "fp32" if framework == "mxnet" else "bf16"
    arguments = ["-f", framework, "-p", precision, "--shape", "width=4", *BRIEF, "--json", "--out", "run"]
    rows = by_precision(cli("explain", "cnn", *arguments))
    profiles = ampbench.load("run").experiments.dropna(subset="operators").set_index("cell_id")["operators"]
    for row in rows.values():
        assert row["experiment_failures"] == {}
        convolutions, others = (
            sum(each["seconds"] for each in profiles[row["cell_id"]] if each["kind"] == kind)
            for kind in ("convolution", "other")
        )
        split = row["step_split"]
        assert split["convolutions"] / split["other operators"] == pytest.approx(convolutions / others)
        assert split["waiting for input"] == 0
        assert row["step_split"]["convolutions"] > 0 < row["step_split"]["other operators"]
        assert row["achieved_flops"] == pytest.approx(6 * row["macs"] * row["throughput"])
        assert row["peak_flops"] > 0
        assert row["memory_split"]["gradients"] == 4 * row["parameters"]
        assert row["memory_split"]["optimiser state"] == pytest.approx(4 * row["parameters"], abs=64)
    if precision == "bf16":
        full, half = (rows[name]["memory_split"] for name in ("fp32", "bf16"))
        assert full["cast copies"] == 0 < half["cast copies"] <= full["weights"] / 2
        assert rows["bf16"]["step_split"]["casts"] > 0
    assert Path(os.devnull).is_char_device()  # a profiler may delete the file that it is given
    experiments = ampbench.load("run").experiments
    assert set(experiments["batch_factor"].dropna()) == {2}
    padded = {tuple(each["geometry"]): tuple(each["padded"]) for each in experiments["misaligned"][0]}
    assert padded[Geometry(16 * 16 * 16, 3, 4, 3)] == Geometry(16 * 16 * 16, 8, 8, 3)
    assert padded[Geometry(16, 16, 10)] == Geometry(16, 16, 16)
    assert {"step-time.png", "flops.png", "memory-split.png"} <= {
        path.name for path in Path("run/plots").iterdir()
    }


def test_a_sleeping_loader_is_found_although_a_later_experiment_kills_the_worker():
    Path("slow.py").write_text(WAITING)
    done = cli("explain", "slow.py:build", "-p", "fp32", "-b", 4, *BRIEF, "--json")
    row = by_precision(done)["fp32"]
    first = row["causes"][0]
    assert (row["status"], first["id"], first["confirmed"]) == ("ok", "input-bound", True)
    assert "so it is waiting" in first["evidence"]
    assert "SIGABRT" in row["experiment_failures"]["double_batch"]
    assert "Not tested: a doubled batch." in done.stderr
    assert "is that the data loader is too slow" in done.stderr
    assert "Next step:    Overlap the waiting" in done.stderr


def test_a_workload_that_cannot_be_looked_into_is_not_given_a_clean_bill():
    done = cli("explain", *NAP[1:-1], "-p", "fp32", *BRIEF, "--out", "run", env=with_sleepy())
    assert "Not tested: cached batches." in done.stdout
    # On a busy machine, other processes would rightly be named as the main cause.
    for path in Path("run/records").rglob("*.jsonl"):
        path.write_text(path.read_text().replace("idle_others_cores", "ignored"))
    assert "not every experiment could be made" in ampbench.load("run").answers[0].lead[0]
