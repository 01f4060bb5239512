import json
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import ampbench
from ampbench import Unsupported
from ampbench.analysis import timing
from ampbench.analysis.estimate import Estimate, geometric_mean
from ampbench.analysis.result import CellResult, OptionUse, Timing
from ampbench.messages.outcome import Outcome
from ampbench.plan.planner import make_plan
from ampbench.protocols.framework import Setting
from ampbench.report.summary import rows
from ampbench.store.record_types import BlockRecord
from ampbench.studies import studies, within
from ampbench.studies.run import speed_search
from ampbench.worker.frameworks.torch import speed_options
from ampbench.worker.frameworks.torch.steppers import TrainingStepper
from ampbench_workloads.cnn.torch import build as build_cnn
from ampbench_workloads.transformer.torch import build as build_transformer
from support import BRIEF, NAP, by_precision, cli, made_up_run, request, with_sleepy


def setting(precision="fp32", mode="train", **options):
    return Setting("cpu", None, mode, precision, precision, 0, options=options)


def gpt():
    torch.manual_seed(0)
    return build_transformer(2, kind="gpt", layers=1, width=64, length=16, vocabulary=32)


def losses(task, **options):
    stepper = TrainingStepper(task, setting(**options))
    return stepper, [(stepper.step(), stepper.check().loss)[1] for _ in range(4)]


def cnn():
    torch.manual_seed(0)
    return build_cnn(4, 8, 4, 10)


def test_each_path_makes_a_comparison_with_its_own_baseline():
    plan = make_plan(
        request(
            "cnn",
            framework="torch,jax",
            precision="bf16",
            layout="NCHW, channels_last",
            compile="on",
            device="cpu",
        )
    )
    groups = list(plan.comparisons().values())
    assert all(
        len({str(cell.options) for cell in cells}) == 1 and cells[0].role == "baseline" for cells in groups
    )
    assert [(cells[0].framework, cells[0].options["layout"], cells[0].unsupported) for cells in groups] == [
        ("torch", "nchw", None),
        ("torch", "nhwc", None),
        ("jax", "nchw", "ampbench has no --layout nchw for JAX."),
        ("jax", "nhwc", None),
    ]


def test_layout_and_a_fused_optimiser_take_effect_and_train_alike():
    _, plain = losses(cnn())
    stepper, changed = losses(cnn(), layout="nhwc", fused_optimizer="on")
    assert changed == pytest.approx(plain, rel=1e-5)
    tensors = stepper.model[0].weight, next(stepper.feed).args[0]
    assert all(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in tensors)
    assert stepper.optimizers[0].param_groups[0]["fused"]


def test_fused_sgd_survives_a_skipped_first_step():
    stepper = TrainingStepper(cnn(), setting("fp16", fused_optimizer="on"))
    stepper.scaler.load_state_dict(stepper.scaler.state_dict() | {"scale": 2.0**22})
    for _ in range(12):
        stepper.step()
    assert stepper.check().loss_scale < 2**22 and stepper.check().loss < 3


def test_an_optimiser_with_no_fused_form_is_unsupported():
    with pytest.raises(Unsupported, match="RMSprop"):
        speed_options.set_fusion(torch.optim.RMSprop([torch.zeros(1, requires_grad=True)]), True)


def test_attention_is_fused_only_when_asked():
    found = {}
    for fused in ("off", "on"):  # in this order, to leave PyTorch's default in place
        stepper, found[fused] = losses(gpt(), fused_attention=fused)
        with torch.profiler.profile() as profile:
            stepper.step()
        assert any("flash" in event.name for event in profile.events()) == (fused == "on")
    assert found["on"] == pytest.approx(found["off"], rel=1e-4)


@pytest.mark.parametrize(
    "framework",
    ["torch", *(pytest.param(name, marks=pytest.mark.other_frameworks) for name in ("tensorflow", "mxnet"))],
)
def test_compiled_cells_run_and_are_audited_compiled(framework):
    arguments = ["-f", framework, "-p", "fp32", "--compile", "on", "--mode", "infer", "--json"]
    done = cli("run", "cnn", *arguments, *BRIEF, env={"TORCH_LOGS": "graph_code"})
    row = by_precision(done)["fp32"]
    assert (row["options"], row["finite"], row["numerics"]) == ({"compile": "on"}, True, "ok")
    assert row["idle_options"] == ([] if framework == "torch" else None)
    assert row["audited_compiled"] and "without compilation" not in done.stderr
    log = next(Path("results").glob(f"*/{row['log']}")).read_text()
    assert ("TRACED GRAPH" in log, "XLA" in log) == (framework == "torch", framework == "tensorflow")


def searched(wins, shares=None, speed=2, mode="train", caveats=()):
    """Replays a search on made-up results. Gives its last plan, and what it tried in bf16."""
    asked = request("cnn", precision="bf16", device="cpu", mode=mode)
    plan, results = make_plan(asked), {}
    devices = {"cpu": replace(plan.devices["cpu"], caveats=dict.fromkeys(caveats, "emulated"))}
    plan = speed_search.plan_search(replace(plan, devices=devices), asked)
    while plan.growing:
        assert plan.cell_rounds_to_come
        for cell in plan.cells:
            own, gain = (
                speed if cell.precision == "bf16" else 1,
                1 + 0.1 * (cell.variant in wins[cell.precision]),
            )
            timed = Timing(
                finite=True, throughput=Estimate(own), speedup=Estimate(gain), step_seconds=1 / own
            )
            used = OptionUse(shares=shares or {}, heavy_share=0.9)
            results[cell.cell_id] = CellResult(
                cell, None, Outcome(), cell.batch_size, "", timing=timed, option_use=used
            )
        plan = speed_search.extend(plan, results)
    assert not plan.cell_rounds_to_come
    trials = (cell for cell in plan.cells if cell.stage == "search" and cell.precision == "bf16")
    return plan, [cell.variant for cell in trials if cell.variant]


NO_WINS = {"fp32": (), "bf16": ()}


@pytest.mark.parametrize(("mode", "compiles"), [("train", []), ("infer", ["compile=on"])])
def test_the_search_skips_options_that_act_on_little_of_a_step(mode, compiles):
    shares = {"layout": 0.8, "fused_optimizer": 0.01, "compile": 0.2}
    assert searched(NO_WINS, shares, mode=mode)[1] == [
        "layout=nhwc",
        "keep_freed_memory=on",
        "batch 32",
        *compiles,
    ]


@pytest.mark.parametrize(
    ("speed", "caveats", "is_searched"), [(0.3, ["bf16"], False), (0.3, [], True), (1, ["bf16"], True)]
)
def test_only_a_format_that_is_both_emulated_and_slow_is_left_plain(speed, caveats, is_searched):
    plan, tried = searched(NO_WINS, speed=speed, caveats=caveats)
    assert bool(tried) == is_searched
    assert [cell.precision for cell in plan.cells if cell.stage == "tuned"] == ["fp32", "bf16"]


ATTENDING = """
import torch
from ampbench import Task

class Attending(torch.nn.Linear):
    def forward(self, x):
        x = super().forward(x)
        # The CPU's fused kernel has no dropout.
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=self.dropout)

def build(batch_size, dropout):
    model, x = Attending(8, 8), torch.randn(batch_size, 2, 4, 8)
    model.dropout = dropout / 10
    return Task(model, [(x, x)], torch.nn.functional.mse_loss)
"""


@pytest.mark.parametrize(("dropout", "idle"), [(0, ["layout"]), (1, ["layout", "fused_attention"])])
def test_an_option_that_did_not_take_effect_is_reported(dropout, idle):
    Path("model.py").write_text(ATTENDING)
    options = ["--fused-attention", "on", "--layout", "nhwc", "--fused-optimizer", "on"]
    flags = ["-p", "bf16", "--shape", f"dropout={dropout}", "--no-audit", "--json"]
    done = cli("run", "model.py:build", *options, *flags, *BRIEF)
    assert by_precision(done)["bf16"]["idle_options"] == idle
    assert ("in the plain kernel, in float32" in " ".join(done.stderr.split())) == bool(dropout)


def test_the_search_keeps_what_wins_for_each_precision_and_chains_the_steps():
    plan, tried = searched({"fp32": {"compile=on"}, "bf16": {"layout=nhwc", "batch 32", "compile=on"}})
    assert tried == [
        "layout=nhwc",
        "fused_optimizer=on",
        "keep_freed_memory=on",
        "batch 32",
        "batch 64",
        "compile=on",
    ]
    assert [(cell.batch_size, cell.options) for cell in plan.cells if cell.stage == "tuned"] == [
        (16, {"compile": "on"}),
        (32, {"layout": "nhwc", "compile": "on"}),
    ]
    split = [cell for cell in plan.cells if cell.stage == "split"]
    assert [cell.variant for cell in split] == ["", "", "layout", "batch size", "compilation"]
    assert [cell.reference_id for cell in split[1:]] == [cell.cell_id for cell in split[:-1]]


def test_a_tuned_run_measures_the_winners_afresh_and_its_factors_multiply_to_the_total():
    flags = ["-p", "bf16", "--tuned", "--device", "cpu", "--rounds", 2, "--seconds", 0.05, "--out", "run"]
    done = cli(*NAP, *flags, env=with_sleepy())
    run = ampbench.load("run")
    winners, split = (
        [row for row in rows(run.summary) if row["stage"] == stage] for stage in ("tuned", "split")
    )
    assert run.complete and all(row["rounds"] == 2 and row["batch_size"] > 4 for row in winners)
    chain = [row for row in split if row["precision"] == "bf16"]
    assert math.prod(row["reference_speedup"] for row in chain) == pytest.approx(chain[-1]["speedup"])
    assert "the speed of plain fp32" in done.stdout and "batch size" in done.stdout
    assert re.search(r"Search, .*, trying bf16 \+ batch 8: about .* left", done.stderr)
    assert Path("run/plots/gain.png").is_file()


def test_within_stops_when_narrow_and_says_when_the_time_ran_out():
    arguments = [*NAP, "-p", "bf16", "--device", "cpu", "--seconds", 0.02, "--json"]
    assert by_precision(cli(*arguments, "--within", "99%", env=with_sleepy()))["bf16"]["rounds"] < 9
    done = cli(*arguments, "--within", 0.0001, "--budget", 0.001, env=with_sleepy())
    assert json.loads(done.stdout)[1]["rounds"] == within.FEWEST_ROUNDS
    assert "The time ran out" in done.stderr


def test_within_adds_a_round_only_to_a_wide_comparison():
    for name, speeds, rounds in (
        ("wide", [100, 130, 80, 120, 90], 6),
        ("narrow", [100, 101, 100, 101, 100], 5),
    ):
        run = made_up_run(Path(name), {"fp32": [100] * 5, "bf16": speeds})
        plan = within.extend(replace(run.stored.manifest.plan, within=5, budget=60), run.folder)
        assert (plan.rounds_of(plan.cells[0].comparison_id), plan.growing) == (rounds, rounds > 5)


def coverage_on_stopping(confidence, fewest):
    """At a spread where --within 5 stops after a few rounds, which is where stopping flatters most."""
    covered = 0
    for ratios in np.exp(np.random.default_rng(0).normal(0, 0.07, (1500, 80))).tolist():
        estimates = (geometric_mean(ratios[:count], confidence) for count in range(fewest, 81))
        covered += next(each for each in estimates if each.half_width <= 0.05).includes(1)
    return covered / 1500


def test_stopping_early_keeps_its_coverage_where_a_plain_interval_would_not():
    plan = studies()["run"].plan(request("cnn", device="cpu", within=5))
    assert coverage_on_stopping(0.95, 2) < 0.95 <= coverage_on_stopping(plan.confidence, plan.rounds)


@pytest.mark.parametrize(
    ("fp32", "bf16", "expected"),
    [
        ([100, 101, 99, 100, 101], [200, 203, 197, 201, 200], []),
        ([100, 95, 91, 86, 80], [200, 191, 181, 173, 160], ["fell by 20%"]),
        ([100, 101, 99, 100, 101], [200, 203, 120, 201, 200], ["round 3 lay far"]),
    ],
)
def test_drift_and_outliers_are_named(fp32, bf16, expected):
    notes = made_up_run(Path("run"), {"fp32": fp32, "bf16": bf16}).answers[0].notes
    assert len(notes) == len(expected) and all(
        text in note for text, note in zip(expected, notes, strict=True)
    )


@pytest.mark.parametrize(("second_start", "found"), [(1.3, True), (1.0, False)])
def test_an_unfinished_warm_up_must_show_in_every_round(second_start, found):
    seconds = [1.3, 1, 1, 1, second_start, 1, 1, 1]
    blocks = [BlockRecord(round=n // 4, steps=1, samples=1, seconds=each) for n, each in enumerate(seconds)]
    assert timing.slow_start(blocks) == (pytest.approx(0.3) if found else None)
