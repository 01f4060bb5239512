"""The user's own step, and the rest of a real loop."""

import json
import math

import lightning
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import ampbench
from ampbench import Task
from ampbench.errors import TaskError
from ampbench.protocols.framework import Setting
from ampbench.worker.frameworks.torch.adapter import TorchAdapter
from models.own_steps import pairs
from support import BRIEF, ROOT, by_precision, cli

STEPS, OTHERS = ROOT / "tests/models/own_steps.py", ROOT / "tests/models/other_steps.py"


def stepper(task, precision="fp32", mode="train", **options):
    return TorchAdapter(Setting("cpu", None, mode, precision, precision, seed=0, options=options)).stepper(
        task
    )


def test_layers_in_eval_mode_stay_so_unless_the_whole_model_is():
    model = nn.Sequential(nn.Linear(16, 4), nn.BatchNorm1d(4), nn.Dropout())
    model[1].eval()
    stepper(Task(model, pairs(8), cross_entropy)).step()
    assert not model[1].running_mean.any() and model[2].training
    stepper(Task(model.eval(), pairs(8), cross_entropy)).step()
    assert model[1].running_mean.any()


def test_an_optimizer_that_accumulates_by_itself_gets_unscaled_gradients():
    class Accumulating(torch.optim.SGD):
        def zero_grad(self, set_to_none=True): ...

    norms = {}
    for precision in ("fp32", "fp16"):
        torch.manual_seed(0)
        model = nn.Linear(16, 4)
        steps = stepper(
            Task(model, pairs(8), cross_entropy, Accumulating(model.parameters(), 0.0)), precision
        )
        for _ in range(4):
            steps.step()
        norms[precision] = float(model.weight.grad.norm())
    assert norms["fp16"] == pytest.approx(norms["fp32"], rel=0.01)


def test_one_optimizers_overflow_does_not_reach_another_through_clipping():
    model = nn.Sequential(nn.Linear(16, 4), nn.Linear(4, 4))
    model[0].weight.register_hook(lambda gradient: gradient * math.nan)
    optimizers = [torch.optim.SGD(layer.parameters(), 0.1) for layer in model]
    stepper(Task(model, pairs(8), cross_entropy, optimizers, clip_grad_norm=1.0), "fp16").step()
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_a_scheduler_drives_a_fused_optimizer_and_may_run_out():
    model = nn.Linear(16, 4)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=4)
    steps = stepper(Task(model, pairs(8), cross_entropy, scheduler=schedule), fused_optimizer="on")
    for _ in range(9):
        steps.step()
    assert steps.optimizers[0].param_groups[0]["fused"] and steps.optimizers[0].param_groups[0]["lr"] < 1e-6


class Manual(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": lambda model, batch: model(batch[0])}, r"Task\(step=...\) must return the loss.*\(8, 4\)"),
        ({"step": lambda model, batch: model(batch[0]).sum().item()}, "It returned a float"),
        ({"step": lambda model, batch: model(batch[0]).sum().detach()}, "undetached"),
        ({"step": print, "loss": print}, "not both"),
        ({"step": [print, print]}, "Task.optimizer must have as many"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, r"Task\(loss=...\) must return one number"),
        ({"loss": cross_entropy, "accumulate": 0}, "accumulate"),
        ({"loss": cross_entropy, "clip_grad_norm": "1"}, "clip_grad_norm"),
        ({"loss": cross_entropy, "scheduler": "cosine"}, "Task.scheduler"),
        ({"model": Manual()}, r"Task\(step=\["),
    ],
)
def test_a_task_that_does_not_fit_names_the_argument(changes, message):
    with pytest.raises(TaskError, match=message):
        stepper(Task(**{"model": nn.Linear(16, 4), "data": pairs(8)} | changes)).step()


def test_a_misfit_is_told_once_with_only_the_users_frames():
    said = cli("check", f"{STEPS}:misfit", "-p", "bf16,fp16", status=1).stdout
    assert said.count("Traceback") == said.count("Task(step=") == 1
    assert "in own_loss" in said and "ampbench/worker" not in said


def test_arithmetic_and_weights_in_the_loss_count():
    done = cli("check", f"{STEPS}:head_in_loss", "-p", "bf16", "--device", "cpu", "--json")
    row, lead = (
        by_precision(done)["bf16"],
        dict(line.partition(":")[::2] for line in done.stderr.splitlines()),
    )
    assert "expect it on a GPU" in lead["AMP engaged"] and lead["Numbers held"].startswith(" Yes.")
    assert row["low_precision_share"] < 0.02 and row["fp32_layers"][0]["layer"] == "(loss).classes"
    assert (row["engaged"], row["numerics"], row["parameters"]) == (False, "ok", 68 + 4000)


def test_a_warm_up_hides_no_overflow_and_an_audit_that_moves_no_weight_shows_nothing():
    flags = ["-p", "fp16", "--shape", "warm_up=attached,given,none", "--json"]
    rows = json.loads(cli("check", f"{STEPS}:diverges", *flags, status=1).stdout)[1::2]
    assert [row["numerics"] for row in rows] == ["broken", "broken", "inconclusive"]
    assert rows[2]["numerics_reason"].startswith("No weight moved")


def test_a_batch_of_a_local_class_is_audited_on_the_models_output_and_tuned():
    row = by_precision(cli("check", f"{STEPS}:local_class", "-p", "bf16", "--json"))["bf16"]
    assert row["numerics"] == "ok" and 1e-3 < row["output_error"] < 1e-2
    assert ampbench.tune(f"{STEPS}:local_class", objective="coverage", quiet=True).tuning["plain_error"] > 0


def test_a_step_with_accumulation_gives_tokens_a_second_on_one_rank_and_two():
    done = cli("run", f"{STEPS}:padded_text", *BRIEF, "-p", "fp32", "-b", "4", "--ranks", "1,2", "--json")
    for row in json.loads(done.stdout):
        assert row["tokens_per_second"] == pytest.approx(3 * row["throughput"]) and row["batch_size"] == 4
    assert "Tokens/s" in done.stderr and "asked for" not in done.stderr


@pytest.mark.other_frameworks
@pytest.mark.parametrize(
    ("framework", "precision"), [("tensorflow", "bf16"), ("jax", "fp16"), ("mxnet", "fp32")]
)
def test_other_frameworks_take_a_step_and_converge_with_it(framework, precision):
    flags = [
        f"{OTHERS}:build",
        "-f",
        framework,
        "--shape",
        f"framework={framework}",
        "-p",
        precision,
        "--json",
    ]
    row = by_precision(cli("check", *flags))[precision]
    # On a CPU, XLA widens again what the model asked for in fp16.
    assert (row["numerics"], row["engaged"], row["macs"]) == ("ok", framework != "jax", 64)
    assert not row["fp32_layers"] and bool(row["upcast_share"]) == (framework == "jax")
    epochs = ampbench.converge(
        flags[0], framework=framework, shape={"framework": framework}, precision="fp32", seeds=1, quiet=True
    ).epochs
    assert epochs["held_out_loss"].iloc[-1] < 0.5 * epochs["held_out_loss"].iloc[0]


def test_converge_scores_the_users_model_by_accuracy_its_own_metric_or_its_loss():
    flags = ["-p", "bf16", "--seeds", "2", "--epochs", "4", "--shape", "kind=classes,metric,loss", "--json"]
    done = cli("converge", f"{STEPS}:learnable", *flags)
    classes, metric, loss = json.loads(done.stdout)[1::2]
    assert classes["accuracy"] > 0.8 and abs(classes["accuracy_change"]) < 0.03 and classes["metric"] is None
    assert metric["metric"] == pytest.approx(metric["accuracy"] / 2)
    assert loss["accuracy"] is None and loss["held_out_loss"] < 0.8 and loss["seeds_at_target"] is None
    assert all(f"held-out {score}" in done.stderr for score in ("accuracy", "metric", "loss"))
