"""Whatever form a script's loop takes, its steps are found and counted, and its errors say whose they are."""

from pathlib import Path
from textwrap import dedent

import pytest

from support import rows_by_precision, unreported

START = """\
import sys, time, torch
from torch import nn
from torch.utils.data import DataLoader
def train(net, loss, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(net.parameters(), 0.01)
    while True:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
"""
RECURRENT = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.memory, self.guess = nn.Embedding(40, 8, 0), nn.LSTM(8, 8), nn.Linear(8, 40)
    def forward(self, ids):
        return self.guess(self.memory(self.words(ids))[0])
net = Net()
"""


def conducted(study, source, *arguments, **options):
    Path("train.py").write_text(START + dedent(source))
    return unreported(study, "train.py", script_args=arguments, **options)


def checked(source, precision="bf16", **options):
    return rows_by_precision(conducted("check", source, precision=precision, **options))[precision]


def timed(source, **options):
    options = {"precision": "fp32", "device": "cpu", "rounds": 1, "seconds": 0.02, "no_audit": True} | options
    return conducted("run", source, **options)


COUNTS = {
    "one observation a call": (
        "net = nn.Linear(5, 3)\ntrain(net, lambda: sum(net(torch.randn(5)).sum() for _ in range(9)))",
        None,
    ),
    "many calls on a batch of one": (
        "net = nn.Linear(5, 3)\ntrain(net, lambda: sum(net(torch.randn(1, 5)).sum() for _ in range(9)))",
        None,
    ),
    "one picture with no batch": (
        "net = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(0), nn.Linear(8, 10))\n"
        "train(net, lambda: net(torch.randn(3, 4, 4)).sum())",
        None,
    ),
    "two sets of points": (
        "net = nn.Linear(2, 1)\n"
        "train(net, lambda: net(torch.randn(50, 2)).sum() + net(torch.randn(7, 2)).sum())",
        None,
    ),
    "the sequence first": (f"{RECURRENT}train(net, lambda: net(torch.randint(40, (11, 6))).sum())", 6),
    "graphs joined into one": (
        "net = nn.Linear(4, 1)\n"
        "graphs = iter(DataLoader([torch.ones(5, 4)] * 10**5, 3, collate_fn=torch.cat))\n"
        "train(net, lambda: net(next(graphs)).sum())",
        None,
    ),
    "many passes on one batch": (
        "net, x = nn.Linear(4, 1), torch.randn(12, 4)\noptimizer = torch.optim.SGD(net.parameters(), 1e-3)\n"
        "while True:\n    net(x).sum().backward()\n    net(x).sum().backward()\n    optimizer.step()",
        12,
    ),
    "two optimizers and three batches": (
        "net = nn.Linear(4, 1)\n"
        "optimizers = [torch.optim.SGD([weight], 1e-3) for weight in net.parameters()]\n"
        "while True:\n    for _ in range(3):\n        net(torch.randn(5, 4)).sum().backward()\n"
        "    for optimizer in optimizers:\n        optimizer.step()",
        15,
    ),
    "a new optimizer each epoch": (
        "net = nn.Linear(4, 1)\nwhile True:\n    optimizer = torch.optim.SGD(net.parameters(), 1e-3)\n"
        "    for _ in range(2):\n        net(torch.randn(5, 4)).sum().backward()\n        optimizer.step()",
        5,
    ),
}


@pytest.mark.parametrize(("source", "samples"), COUNTS.values(), ids=COUNTS)
def test_samples_are_counted_only_where_that_is_sure(source, samples):
    run = timed(source)
    row = rows_by_precision(run)["fp32"]
    assert row["throughput"] * row["step_seconds"] == pytest.approx(samples or 1)
    assert ("samples/s" if samples else "steps/s") in run.view.answers[0].lead.advice


def test_the_user_may_give_the_samples():
    row = rows_by_precision(timed(COUNTS["one observation a call"][0], samples=9))["fp32"]
    assert (row["batch_size"], row["throughput"] * row["step_seconds"]) == (9, pytest.approx(9))


@pytest.mark.parametrize(
    ("source", "tokens"),
    [
        (f"{RECURRENT}ids = torch.tensor([[1, 2], [3, 4], [5, 0]])\ntrain(net, lambda: net(ids).sum())", 5),
        (
            "class Net(nn.Module):\n"
            "    def __init__(self):\n"
            "        super().__init__()\n"
            "        self.words, self.guess = nn.Embedding(40, 8), nn.Linear(8, 40)\n"
            "    def forward(self, ids):\n"
            "        return self.guess(self.words(ids))\n"
            "net, ids = torch.compile(Net(), backend='eager'), torch.ones(3, 2).long()\n"
            "optimizer = torch.optim.SGD(net.parameters(), 0.01)\n"
            "with torch.no_grad(): net(ids)\n"
            "train(net, lambda: net(ids).sum(), optimizer)",
            6,
        ),
        (
            "net = nn.Sequential(nn.Embedding(40, 4), nn.Flatten(), nn.Linear(12, 1))\n"
            "train(net, lambda: net(torch.randint(40, (8, 3))).sum())",
            None,
        ),
    ],
    ids=["padded text", "a compiled model that is evaluated first", "a table's categories"],
)
def test_tokens_are_counted_where_the_inputs_are_text(source, tokens):
    row = rows_by_precision(timed(source))["fp32"]
    a_step = row["tokens_per_second"] and row["tokens_per_second"] * row["step_seconds"]
    assert a_step == (tokens and pytest.approx(tokens))


def test_a_short_last_batch_is_no_second_batch_size():
    source = (
        "net = nn.Linear(4, 2)\nwith torch.no_grad():\n    [net(x) for x in torch.ones(100, 4).split(16)]"
    )
    run = timed(source, precision="bf16")
    assert list(run.summary["batch_size"]) == [16, 16] and run.view.answers[0].setting.startswith("batch 16,")


BY_HAND = {
    "in place": "loss.backward()\n    for w in net.parameters():\n        w.data.add_(w.grad, alpha=-0.01)\n"
    "    net.zero_grad()",
    "with autograd.grad": "gradients = torch.autograd.grad(loss, net.parameters())\n"
    "    with torch.no_grad():\n"
    "        for w, g in zip(net.parameters(), gradients):\n            w -= 0.01 * g",
}


@pytest.mark.parametrize("update", BY_HAND.values(), ids=BY_HAND)
def test_an_update_by_hand_is_training_with_its_gradients_scaled_and_checked(update):
    source = "net = nn.Linear(8, 8)\nwhile True:\n    loss = 9 * net(torch.randn(4, 8)).square().mean()\n    "
    row = checked(source + update, "fp16")
    assert (row["mode"], row["numerics"], row["findings"]) == ("train", "ok", [])
    assert row["gradient_norm_ratio"] == pytest.approx(1, rel=0.01) and row["loss_scales"][-1] < 2**16


def test_gradients_that_move_no_weight_are_no_training():
    source = "net = nn.Linear(8, 8)\nwhile True:\n    net(torch.randn(4, 8)).sum().backward()"
    row = checked(source)
    assert row["mode"] == "infer" and "updates no weight" in row["engagement_notes"][0]


KERAS_MODELS = {
    "a subclass": "class Net(keras.Model):\n"
    "    def __init__(self):\n        super().__init__()\n        self.only = keras.layers.Dense(3)\n"
    "    def call(self, x):\n        return self.only(x)\nnet = Net()",
    "functional": "x = keras.Input((5,))\nnet = keras.Model(x, keras.layers.Dense(3)(x))",
}


@pytest.mark.parametrize("model", KERAS_MODELS.values(), ids=KERAS_MODELS)
def test_keras_on_its_torch_backend_is_training(model):
    Path("train.py").write_text(
        f"import os\nos.environ['KERAS_BACKEND'] = 'torch'\nimport keras, numpy\n{model}\n"
        "net.compile('adam', 'mse')\n"
        "net.fit(numpy.random.rand(600, 5), numpy.random.rand(600, 3), batch_size=6, verbose=0)\n"
    )
    row = rows_by_precision(unreported("check", "train.py", precision="bf16"))["bf16"]
    assert (row["mode"], row["batch_size"], row["engaged"], row["numerics"]) == ("train", 6, True, "ok")
    assert row["gradient_cosine"] > 0.99


def test_a_model_that_runs_inside_an_autograd_function_is_seen():
    row = checked("""
        from torch.utils.checkpoint import checkpoint
        net = nn.Linear(8, 8)
        x = torch.randn(4, 8, requires_grad=True)
        train(net, lambda: checkpoint(net, x, use_reentrant=True).square().mean())
    """)
    assert (row["batch_size"], row["engaged"], row["numerics"]) == (4, True, "ok")


def test_batches_that_no_seed_fixes_are_not_taken_for_a_fault():
    row = checked("""
        import random
        net, draw = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 8)), random.SystemRandom()
        train(net, lambda: net(torch.tensor(draw.choices(range(50), k=20))).square().mean())
    """)
    assert row["numerics"] == "inconclusive" and "other batches" in row["numerics_reason"]


def test_plain_tensors_with_an_optimizer_get_amp():
    row = checked("""
        weight = torch.randn(8, 4, requires_grad=True)
        train(None, lambda: (torch.randn(6, 8) @ weight).square().mean(), torch.optim.SGD([weight], 0.01))
    """)
    assert (row["engaged"], row["numerics"], row["parameters"]) == (True, "ok", 32)
    assert 0 < row["gradient_error"] < 0.05


@pytest.mark.parametrize("call", ["net(x)", "net.forward(x)"])
def test_layers_have_their_names_in_the_model_that_trains(call):
    row = checked(
        f"""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.stages = nn.ModuleList(nn.Sequential(nn.Linear(8, 8)) for _ in range(2))
                self.forward(torch.zeros(1, 8))
            def forward(self, x):
                return self.stages[1](self.stages[0](x))
        Net()(torch.zeros(1, 8))
        net, x = Net(), torch.randn(4, 8)
        net.stages[1][0].weight.data *= 1e6
        train(net, lambda: {call}.abs().mean() / 1e6)
        """,
        "fp16",
    )
    assert row["findings"][0]["where"]["layer"] == "stages.1.0"


@pytest.mark.parametrize(
    ("study", "forward", "change"),
    [
        ("run", "net(x.bfloat16())", "inputs-widened"),
        ("run", "whole(x)", "casts-replaced"),
        ("check", "net(x.bfloat16())", "casts-replaced"),
    ],
)
def test_the_baseline_runs_a_script_that_casts_for_its_own_autocast(study, forward, change):
    timing = {"device": "cpu", "rounds": 1, "seconds": 0.02} if study == "run" else {}
    run = conducted(
        study,
        f"""
        class Casting(nn.Sequential):
            def forward(self, x):
                return super().forward(x.to(torch.bfloat16))
        net = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 2))
        whole = Casting(*net)
        def loss():
            x = torch.randn(4, 8)
            with torch.autocast("cpu", torch.bfloat16):
                return {forward}.float().square().mean()
        train(net, loss)
        """,
        precision="own",
        **timing,
    )
    baseline, own = rows_by_precision(run).values()
    assert (baseline["engaged"], baseline["script_changes"][0], own["numerics"]) == (True, change, "ok")
    assert "To make fp32 run, ampbench" in run.view.answers[0].lead.advice


def test_a_loss_that_was_moved_to_fp32_is_said_at_the_top():
    source = """
        net = nn.Linear(8, 1)
        train(net, lambda: nn.BCELoss()(net(torch.randn(4, 8)).sigmoid(), torch.ones(4, 1)))
    """
    advice = timed(source, precision="bf16").view.answers[0].lead.advice
    assert "To make bf16 run, ampbench ran binary_cross_entropy in fp32" in advice


def test_a_missing_cpu_kernel_is_the_cpus_limit():
    """The error is raised by hand, since some processors have the kernel."""
    run = conducted(
        "check",
        """
        class Net(nn.Linear):
            def forward(self, x):
                if torch.is_autocast_enabled("cpu"):
                    raise RuntimeError("could not create a primitive descriptor for the LSTM primitive")
                return super().forward(x)
        net = Net(4, 4)
        train(net, lambda: net(torch.randn(2, 4)).sum())
        """,
        precision="bf16",
        device="cpu",
    )
    row, lead = rows_by_precision(run)["bf16"], run.view.answers[0].lead
    assert (row["status"], row["findings"]) == ("unsupported", [])
    assert "This CPU has no bf16 kernel for LSTM" in lead.advice and lead.next_step.code.endswith("--as cuda")


def test_a_script_without_amp_is_not_told_to_remove_any():
    run = conducted(
        "explain", COUNTS["the sequence first"][0], precision="own", device="cpu", rounds=1, seconds=0.02
    )
    (cause,) = (cause for cause in rows_by_precision(run)["own"]["causes"] if cause["id"] == "not-engaged")
    assert "does not reach torch.autocast" in cause["remedy"]


@pytest.mark.parametrize(
    "source",
    [
        "print('loading\\n\\nno such key: width\\n\\nSet LOUD=1 for more.', file=sys.stderr)\nsys.exit(1)",
        "try:\n    raise ValueError('no such key: width')\nexcept ValueError:\n    sys.exit(1)",
    ],
    ids=["printed", "caught"],
)
def test_a_script_that_exits_shows_its_reason(source):
    assert "no such key: width" in checked(source)["reason"]


def test_a_script_runs_in_the_current_folder_and_imports_from_its_own():
    Path("tools").mkdir()
    Path("size.txt").write_text("7")
    Path("tools/sizes.py").write_text("BATCH = int(open('size.txt').read())")
    loop = "import sizes\nnet = nn.Linear(2, 2)\ntrain(net, lambda: net(torch.ones(sizes.BATCH, 2)).sum())"
    Path("tools/train.py").write_text(START + loop)
    assert list(unreported("check", "tools/train.py", precision="fp32").summary["batch_size"]) == [7]


LEARNER = """
torch.manual_seed(0)
net, x = nn.Linear(4, 1), torch.randn(64, 4)
optimizer = torch.optim.SGD(net.parameters(), 0.02)
for _ in range(40):
    optimizer.zero_grad()
    out = net(x)
    harm = float("--harmed" in sys.argv and torch.is_autocast_enabled("cpu"))
    ((out - x[:, :1]).square().mean() + 1 + harm).backward()
    optimizer.step()
"""


@pytest.mark.parametrize(("arguments", "held"), [((), "Yes."), (("--harmed",), "No.")])
def test_converge_compares_a_scripts_whole_trainings_over_seeds(arguments, held):
    run = conducted("converge", LEARNER, *arguments, precision="fp16", device="cpu")
    row = rows_by_precision(run)["fp16"]
    assert run.view.answers[0].lead.numbers.startswith(held) and row["steps"] == 3 * 40
    assert row["training_loss_low"] < row["training_loss"]  # although the script sets its own seed
    assert row["training_loss_change"] == pytest.approx(len(arguments), abs=0.02)


def test_converge_gives_no_interval_where_every_seed_trains_alike():
    source = """
        net = nn.Linear(2, 1, False)
        nn.init.ones_(net.weight)
        train(net, lambda: net(torch.ones(3, 2)).square().mean())
    """
    run = conducted("converge", source, precision="bf16", device="cpu", seeds=2, steps=12)
    row = rows_by_precision(run)["bf16"]
    assert (row["steps"], row["training_loss_change_low"]) == (24, None)
    assert "Every seed gave the same training" in run.view.answers[0].lead.numbers
