"""`launch` runs a script for real, and explains the steps that go wrong."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ampbench
from ampbench.protocols.kept_lines import kept_line
from ampbench.protocols.recipe import read_recipe
from ampbench.report.summary import rows
from ampbench.report.wording.next_steps import adopting
from ampbench.studies import studies
from ampbench.studies.launch.conduct import conduct
from support import COMMAND, ROOT, alive, cli, eventually, request, unreported

SCRIPT = ROOT / "tests/scripts/real_training.py"
GROWING = ROOT / "tests/scripts/growing_scores.py"
LOOP = """
import torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def step(value=1.0):
    optimizer.zero_grad()
    model(torch.full((2, 4), value)).square().mean().backward()
    optimizer.step()
"""


def launched(script, *arguments, out="run", resume=False, **options):
    """Gives the run and its one row. It draws no plots."""
    asked = request(*filter(None, [script and str(script)]), study="launch", script_args=arguments, **options)
    run = conduct(studies()["launch"], asked, Path(out), resume, False, ampbench.load)
    run.view.write_products(Path(out))
    return run, rows(run.summary)[0]


def plain(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True)


def written(text):
    Path("train.py").write_text(text)
    return "train.py"


def test_as_written_it_gives_the_same_bits_and_leaves_standard_output_to_the_script():
    arguments = ["--amp", "float16", "--save"]
    done = cli("launch", SCRIPT, "--out", "run", "--", *arguments, "launched.pt")
    assert done.stdout == plain(SCRIPT, *arguments, "plain.pt").stdout
    assert "60 steps and no incident" in done.stderr and Path("launched.pt").stat().st_size
    flight = ampbench.load("run").analysis.flight
    last = flight.stretches[-1]
    assert last.loss_sum == float.fromhex(done.stdout.split()[1])
    assert 0.1 < last.norm_sum < 10  # so it is unscaled, and was taken before the clipping to 0.1
    assert last.loss_scale >= 1024 and set(flight.layer_peaks) == {"stem", "norm", "head", "(model)"}
    plots = {path.stem for path in Path("run/plots").iterdir()}
    assert plots >= {"loss", "gradient-norm", "loss-scale", "headroom", "step-time", "memory"}


def test_each_incident_is_blamed_on_what_caused_it_and_the_recipe_mends_the_precisions():
    faults = [(10, "large-input"), (120, "large-gain"), (230, "nan-target")]
    arguments = [
        "--amp",
        "float16",
        "--steps",
        231,
        *(word for fault in faults for word in ("--fault", *fault)),
    ]
    run, row = launched(SCRIPT, *arguments)
    poison, overflow, bad_data = row["incidents"]
    assert (poison["step"], poison["blame"], poison["where"]["layer"]) == (10, "precision", "stem")
    assert poison["poisoned"] == ["norm.running_mean", "norm.running_var"]
    assert (overflow["step"], overflow["cause"], overflow["where"]["operator"]) == (120, "overflow", "mul")
    assert "overflows here" in SCRIPT.read_text().splitlines()[overflow["where"]["line"] - 1]
    assert (bad_data["step"], bad_data["blame"], bad_data["mended"]) == (230, "data", False)
    kept = Path("run/incidents", poison["file"])
    assert (
        kept.stat().st_mode & 0o077 == 0 and kept.stat().st_size < 50_000
    )  # its batch, and not all the data
    assert "batches of your data" in run.view.notices()[0]

    command = shlex.split(run.answers[0].lead.next_step.code)
    (row,) = json.loads(cli(*command[1:2], "--json", *command[2:]).stdout.partition("\n")[2])
    assert [(incident["step"], incident["blame"]) for incident in row["incidents"]] == [(230, "data")]
    recipe = read_recipe("run/recipe.json", in_this_python=True)  # as ampbench.apply reads it
    assert recipe.keep_fp32 == ["stem"] and len(recipe.edits.lines) == 1


def test_an_overflow_that_grows_is_foretold_traced_and_mended(capfd):
    run, row = launched(GROWING)
    first_nan = int(capfd.readouterr().out)
    (incident,) = row["incidents"]
    assert (incident["step"], incident["cause"]) == (first_nan, "overflow") and row["headroom"] < 1
    assert "overflows here" in GROWING.read_text().splitlines()[incident["where"]["line"] - 1]
    assert run.analysis.flight.rising_peak.step < first_nan / 2
    assert row["overflow_forecast_step"] == pytest.approx(first_nan, rel=0.25)
    _, row = launched(GROWING, recipe="run/recipe.json", out="again")
    assert (capfd.readouterr().out, row["incidents"], row["numerics"]) == ("None\n", [], None)


@pytest.mark.parametrize("fault", ["large-input", "large-gain"])
def test_a_recipe_works_on_a_compiled_model(fault):
    line = next(n for n, text in enumerate(SCRIPT.read_text().splitlines(), 1) if "overflows here" in text)
    lines = [kept_line(str(SCRIPT), line)._asdict()] if fault == "large-gain" else []
    recipe = {"precision": "fp16", "keep_fp32": [] if lines else ["stem"], "lines": lines}
    Path("recipe.json").write_text(json.dumps(recipe))
    arguments = ["--amp", "float16", "--compile", "--steps", 4, "--fault", 3, fault]
    _, row = launched(SCRIPT, *arguments, recipe="recipe.json")
    assert (row["exit_status"], row["steps"], row["incidents"]) == (0, 4, [])
    assert row["script_changes"] == (["uncompiled"] if lines else None)


def test_an_overflow_in_a_closure_is_placed_although_masked_targets_are_nan_and_weights_are_many():
    """Lightning runs its step in a closure. Frozen weights that do not fit are the script's to load again."""
    script = written(
        "import torch\ntorch.manual_seed(0)\nlayers = torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)\n"
        "model = torch.nn.Sequential(*layers, torch.nn.Linear(4, 2))\n"
        "model.table = torch.nn.Parameter(torch.zeros(2**23), requires_grad=False)\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.01)\ntargets = torch.tensor([1, torch.nan])\n"
        "def work():\n    (model(inputs) - targets)[0].square().backward()\n"
        "for inputs in torch.ones(4), torch.ones(4), torch.full((4,), 1e6):\n"
        "    optimizer.zero_grad()\n    optimizer.step(work)\n"
    )
    _, row = launched(script, precision="fp16", incident_size="16MiB")
    (incident,) = row["incidents"]
    assert (incident["blame"], incident["cause"], incident["where"]["layer"]) == (
        "precision",
        "overflow",
        "0",
    )
    assert Path("run/incidents", incident["file"]).stat().st_size < 2**20
    for replays in Path("run/records").glob("*/round-*"):
        replays.unlink()
    (case,) = ampbench.load("run").analysis.cases
    assert (case.incident.batch_finite, case.blame) == (False, None)


def test_a_step_that_draws_from_numpy_goes_wrong_again_in_its_replay():
    script = written(
        "import numpy, torch\nnumpy.random.seed(0)\nclass Net(torch.nn.Linear):\n"
        "    def forward(self, inputs):\n"
        "        return super().forward(inputs * (1e6 if numpy.random.rand() > 0.97 else 1))\n"
        "model = Net(4, 1)\noptimizer = torch.optim.SGD(model.parameters(), 0.01)\nfor _ in range(21):\n"
        "    loss = model(torch.ones(4)).square()\n"
        "    optimizer.zero_grad()\n    loss.backward()\n    optimizer.step()\n"
    )
    _, row = launched(script, precision="fp16")
    assert [(incident["step"], incident["blame"]) for incident in row["incidents"]] == [(21, "precision")]


def test_a_later_stage_with_an_optimizer_of_its_own_is_recorded():
    script = written(
        "import torch\nmodels = [torch.nn.Linear(4, 1) for _ in range(2)]\n"
        "optimizers = [torch.optim.SGD(model.parameters(), 1e-6) for model in models]\n"
        "for model, optimizer, target in zip(models, optimizers, (1, 100)):\n    for _ in range(50):\n"
        "        optimizer.zero_grad()\n        (model(torch.ones(4)) - target).square().backward()\n"
        "        optimizer.step()\n"
    )
    _, row = launched(script)
    assert (row["steps"], row["incidents"]) == (99, [])  # the second stage's first two count as one


def test_a_script_that_infers_gets_no_fp32_copy_of_its_weights(capfd):
    script = written(
        "import torch\nmodel = torch.nn.Linear(4, 1).bfloat16()\n"
        "with torch.no_grad():\n    model(torch.ones(4).bfloat16())\nprint(model.weight.dtype)"
    )
    run, _ = launched(script, precision="bf16")
    assert capfd.readouterr().out == "torch.bfloat16\n" and "Inference is not" in run.answers[0].notes[0]


@pytest.mark.parametrize("trainer", ["transformers", "lightning"])
def test_a_trainer_ends_saves_and_resumes(trainer):
    script = ROOT / "tests/scripts/resuming_trainers.py"
    _, first = launched(script, trainer, 40, precision="fp16")
    _, second = launched(script, trainer, 56, precision="fp16", out="again")
    assert [(row["exit_status"], row["steps"], row["incidents"]) for row in (first, second)] == [
        (0, 40, []),
        (0, 16, []),
    ]


def test_under_torchrun_each_rank_has_a_folder_and_the_next_command_has_every_rank():
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m", "ampbench"]
    arguments = ["--steps", 4, "--fault", 3, "large-input"]
    plain(*torchrun, "launch", SCRIPT, "-p", "fp16", "--out", "run", "--", *arguments)
    first, second = (ampbench.load(f"run/rank-{rank}").answers[0] for rank in range(2))
    assert "one of torchrun's 2 ranks" in first.notes[0]
    assert "--ranks 2" in second.lead.next_step.code and "rank-1/recipe.json" in second.lead.next_step.code


def test_run_hands_on_a_command_that_fits_a_loop_which_clips_and_logs_with_numpy():
    script = written(
        "import torch\nmodel = torch.nn.Linear(16, 4)\noptimizer = torch.optim.SGD(model.parameters(), 0.1)\n"
        "for _ in range(300):\n    optimizer.zero_grad()\n    outputs = model(torch.randn(8, 16))\n"
        "    outputs.square().mean().backward()\n    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)\n"
        "    optimizer.step()\n    outputs.detach().numpy()\n"
    )
    run = unreported("run", script, precision="bf16", device="cpu", rounds=1, seconds=0.05)
    command = adopting(run.answers[0].results[1], run.view.commands).code
    assert command == "ampbench launch train.py -p bf16"
    assert "300 steps and no incident" in cli(*shlex.split(command)[1:]).stderr


def test_a_spike_that_rounding_made_is_traced_to_its_line():
    script = written(
        "import torch\ntorch.manual_seed(0)\nclass Net(torch.nn.Linear):\n"
        "    def forward(self, inputs, offset):\n        outputs = super().forward(inputs)\n"
        "        return (outputs + offset) - offset\n"
        "model = Net(4, 4)\noptimizer = torch.optim.SGD(model.parameters(), 0.5)\n"
        "for step in range(1, 251):\n"
        "    inputs, offset = torch.randn(64, 4), torch.tensor(1e4 if step == 240 else 0.0)\n"
        "    optimizer.zero_grad()\n    (model(inputs, offset) - inputs).square().mean().backward()\n"
        "    optimizer.step()\n"
    )
    run, row = launched(script, precision="bf16")
    (incident,) = row["incidents"]
    assert (incident["kind"], incident["step"], incident["blame"]) == ("spike", 240, "precision")
    assert incident["mended"] and incident["where"]["line"] == 6
    assert "the loss jumped" in run.answers[0].lead.numbers


def test_a_spike_that_fp32_has_too_is_not_the_precisions():
    """The targets never reach the model, and the replay needs them."""
    run, row = launched(SCRIPT, "--fault", 50, "large-target", precision="bf16")
    (case,) = run.analysis.cases
    assert (case.incident.kind, case.incident.step, case.blame) == ("spike", 50, "training")
    assert case.fp32_loss == pytest.approx(case.incident.loss, rel=0.01)
    assert (row["numerics"], run.recipe, run.answers[0].tone) == (None, None, "neutral")


def test_a_script_that_exits_at_a_nan_keeps_its_status_and_is_explained():
    run, row = launched(SCRIPT, "--stop-at-nan", "--fault", 5, "large-input", precision="fp16")
    assert (run.analysis.exit_status, row["incidents"][0]["step"]) == (7, 5)
    assert run.recipe["keep_fp32"] == ["stem"]


def test_a_checkpoint_loads_without_ampbench_and_resumes_with_the_scripts_own_scaler(capfd):
    Path("recipe.json").write_text('{"precision": "bf16", "keep_fp32": ["stem"]}')
    arguments = ["--amp", "float16", "--steps"]
    run, _ = launched(SCRIPT, *arguments, 5, "--save", "saved.pt", recipe="recipe.json")
    assert capfd.readouterr().out.startswith("torch.float32") and run.analysis.flight.format == "bf16"
    assert b"ampbench" not in Path("saved.pt").read_bytes()
    assert plain(SCRIPT, *arguments, 8, "--load", "saved.pt").stdout.startswith("torch.float16")


def test_two_ranks_train_and_the_rank_with_the_bad_batch_is_named():
    run, row = launched(
        SCRIPT, "--steps", 12, "--fault", 9, "large-input", "--save", "saved.pt", precision="fp16", ranks=2
    )
    (incident,) = row["incidents"]
    assert (incident["step"], incident["rank"], incident["blame"]) == (9, 1, "precision")
    assert [flight.stretches[-1].last_step for flight in run.analysis.flights] == [12, 12]
    assert Path("saved.pt").exists() and "--ranks 2" in run.answers[0].lead.next_step.code


def test_spawned_processes_get_the_precision_and_variables_are_set_before_the_import(capfd):
    script = written(
        "import multiprocessing, os\nos.environ['OMP_NUM_THREADS'] = os.environ['MKL_NUM_THREADS'] = '2'\n"
        "def work():\n    import torch\n    layer = torch.nn.Linear(4, 4)\n"
        "    layer.register_forward_hook(lambda *seen: print(seen[2].dtype, torch.get_num_threads()))\n"
        "    layer(torch.ones(4)).sum().backward()\n"
        "if __name__ == '__main__':\n    multiprocessing.get_context('spawn').Process(target=work).start()\n"
    )
    launched(script, precision="bf16")
    assert capfd.readouterr().out == f"torch.bfloat16 {min(2, os.cpu_count())}\n"


def test_a_model_that_the_script_drops_is_freed_and_the_next_gets_the_recipe(capfd):
    Path("recipe.json").write_text('{"precision": "fp16", "keep_fp32": ["0"]}')
    script = written(
        "import torch, weakref\ndef fold():\n"
        "    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))\n"
        "    print(sum(weight() is not None for weight in earlier))\n"
        "    model[0].register_forward_hook(lambda *seen: print(seen[2].dtype))\n"
        "    optimizer = torch.optim.Adam(model.parameters())\n"
        "    model(torch.ones(4)).sum().backward()\n    optimizer.step()\n"
        "    earlier.append(weakref.ref(model[1].weight))\nearlier = []\nfold(), fold()\n"
    )
    _, row = launched(script, recipe="recipe.json")
    assert capfd.readouterr().out.split() == ["0", "torch.float32"] * 2 and row["steps"] == 2


def test_a_failure_of_the_recorder_does_not_stop_the_training(capfd):
    script = written(
        f"{LOOP}step()\ntorch.get_rng_state = None\nstep(), step()\nprint(model.bias.grad.shape)"
    )
    run, row = launched(script)
    assert capfd.readouterr().out == "torch.Size([1])\n" and (row["exit_status"], row["steps"]) == (0, 1)
    assert "TypeError" in row["recorder_failure"] and row["numerics"] is None
    assert run.answers[0].lead.numbers.startswith("As far as the record goes")


def test_fp16_outlasts_a_long_run_of_nan_and_nothing_is_kept_unless_it_may_be():
    _, row = launched(written(f"{LOOP}for _ in range(300): step(torch.nan)"), precision="fp16", incidents=0)
    (incident,) = row["incidents"]
    assert (row["exit_status"], row["skipped_steps"], incident["steps"]) == (0, 300, 300)
    assert incident["blame"] is None and not Path("run/incidents").exists()


def started(script, **how):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*COMMAND, "launch", script, "--out", "run"], text=True, **pipes, **how)


def test_the_script_gets_its_input_and_each_signal_once():
    script = written(
        "import signal, sys, time\nprint(input(), flush=True)\n"
        "for number in (signal.SIGUSR1, signal.SIGUSR2):\n"
        "    signal.signal(number, lambda caught, _: print(caught, flush=True))\n"
        "print('ready', flush=True)\ntime.sleep(60)"
    )
    with started(script, start_new_session=True) as process:
        print("typed", file=process.stdin, flush=True)
        assert [process.stdout.readline(), process.stdout.readline()] == ["typed\n", "ready\n"]
        process.send_signal(signal.SIGUSR1)  # to ampbench alone
        assert int(process.stdout.readline()) == signal.SIGUSR1
        os.killpg(process.pid, signal.SIGUSR2)  # to the whole job
        assert int(process.stdout.readline()) == signal.SIGUSR2
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.terminate()
        output, report = process.communicate(timeout=60)
    assert (output, process.returncode) == ("", -signal.SIGTERM) and "ended by a signal" in report


def test_a_report_can_be_made_meanwhile_and_after_a_kill_and_the_replay_later():
    script = written(f"{LOOP}step(), step(3e38), step()\nimport os\nprint(os.getpid(), flush=True)\ninput()")
    with started(script) as process:
        child = int(process.stdout.readline())
        eventually(lambda: "In step 2" in process.stderr.readline())
        assert "still running" in cli("report", "run").stdout
        process.kill()
        eventually(lambda: not alive(child))
    killed = ampbench.load("run")
    assert (
        not killed.complete and killed.answers[0].lead.next_step.code == "ampbench launch --resume --out run"
    )
    run, row = launched(None, resume=True)
    assert run.complete and row["incidents"][0]["blame"] == "training"
    assert row["incidents"][0]["where"]["line"] == 7
