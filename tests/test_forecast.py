"""`ampbench forecast`, and the forecast that goes with a run."""

import json
from pathlib import Path

import pytest

import ampbench
from ampbench.report.summary import rows
from support import ROOT, cli, rows_by_precision, unreported

CASES = ROOT / "tests/models/forecast_cases.py"
GIB = 2**30
ON_NO_CARD = {"CUDA_VISIBLE_DEVICES": "", "AMPBENCH_DEVICE": "auto"}


def traces(run, label="fp32"):
    return [one.trace for found in run.analysis.forecasts.values() for one in found if one.label == label]


def total(trace, figure):
    return sum(alike.count * getattr(alike, figure) for alike in trace.operators)


def test_a_forecast_has_a_row_for_each_card_and_fills_no_measured_column():
    done = cli("forecast", "cnn", "--gpu", "T4,a100", "--json", "--out", "run")
    found = {(row["gpu"], row["precision"]): row for row in json.loads(done.stdout)}
    assert len(found) == 8 and found["T4", "bf16"]["reason"] == "The T4 has no bf16."
    assert found["T4", "bf16"]["forecast_speedup"] is None
    amp, baseline = found["T4", "fp16"], found["T4", "fp32"]
    assert 1 < amp["forecast_speedup_low"] < amp["forecast_speedup"] < amp["forecast_speedup_high"]
    assert amp["forecast_speedup"] == pytest.approx(
        amp["forecast_throughput"] / baseline["forecast_throughput"]
    )
    assert amp["forecast_memory_bytes"] < 0.6 * baseline["forecast_memory_bytes"]
    assert (amp["batch_size"], amp["forecast_fits"], amp["forecast_limit"]) == (256, True, "memory")
    measured = ("throughput", "speedup", "peak_memory_bytes", "step_seconds", "numerics")
    assert {row[name] for row in found.values() for name in measured} == {None}
    for text in (done.stderr, Path("run/report.html").read_text(), Path("run/report.md").read_text()):
        assert "This is a forecast" in text and "data loader" in text and "Measured" not in text
    assert "ampbench run cnn --device cuda" in done.stderr
    assert "holds a forecast" in cli("compare", "run", "run", "--fail-slower", 5, status=2).stderr


def test_a_model_that_is_larger_than_this_machine_is_traced():
    run = unreported("forecast", f"{CASES}:huge", gpu="H200,B200", precision="fp32", batch_size=2)
    trace = traces(run)[0]
    # The first layer's input needs no gradient.
    assert trace.is_fake and total(trace, "macs") == (3 * 64 - 1) * 2 * 2**28
    row = rows(run.summary)[0]
    assert row["forecast_memory_bytes"] == pytest.approx(
        3 * 64 * GIB, rel=0.01
    )  # with gradients and momentum
    assert row["forecast_fits"] is False
    lead = run.answers[0].lead
    assert "On the H200 SXM5 and the B200, no batch fits." in lead.engagement and not lead.next_step.code


@pytest.mark.parametrize(("target", "shape"), [(f"{CASES}:square", None), ("cnn", "image_size=16,width=16")])
def test_a_trace_scales_to_another_batch_as_tracing_that_batch_does(target, shape):
    run = unreported("forecast", target, gpu="T4", precision="fp16", batch_size=[64, 4096], shape=shape)
    small, large = (found[1] for found in run.analysis.forecasts.values())
    assert small.time(4096) == pytest.approx(large.time(), rel=0.02)
    scaled = max(fixed + 64 * growing for fixed, growing in small.trace.peaks)
    assert scaled == pytest.approx(large.memory_bytes, rel=0.03)


def test_a_batch_that_is_too_large_leads_to_one_that_fits():
    work = {"gpu": "T4", "precision": "fp16"}
    lead = unreported("forecast", f"{CASES}:wide", batch_size=2**14, **work).answers[0].lead
    batch = lead.next_step.code.partition(" -b ")[2].split()[0]
    found = rows_by_precision(unreported("forecast", f"{CASES}:wide", batch_size=batch, **work))
    assert any(row["forecast_fits"] for row in found.values())
    assert min(row["forecast_memory_bytes"] for row in found.values()) > 12 * GIB


def test_weights_that_are_held_in_16_bits_take_half_the_memory():
    run = unreported(
        "forecast", f"{CASES}:huge", gpu="A100", precision="bf16-pure", mode="infer", batch_size=2
    )
    sizes = [row["forecast_memory_bytes"] for row in rows(run.summary)]
    assert sizes == pytest.approx([64 * GIB, 32 * GIB], rel=0.01)


def test_a_model_whose_shapes_depend_on_its_values_gets_a_real_step():
    run = unreported("forecast", f"{CASES}:choosy", gpu="T4", batch_size=4)
    assert {row["status"] for row in rows(run.summary)} == {"ok"}
    assert not traces(run, "fp16")[0].is_fake and total(traces(run, "fp16")[0], "macs") == 2 * 4 * 64
    assert any("A real step was traced" in note for note in run.answers[0].notes)


@pytest.mark.parametrize("mode", ["train", "infer"])
def test_attention_and_recurrence_are_fused_as_on_a_card(mode):
    run = unreported("forecast", f"{CASES}:mixed", gpu="T4", batch_size=2, mode=mode)
    (baseline,), (amp,) = traces(run), traces(run, "fp16")
    for trace in (baseline, amp):
        assert trace.is_fake and trace.is_recurrent and not trace.uncounted
        assert any(alike.kind == "attention" for alike in trace.operators)
        assert sum(alike.count for alike in trace.operators if alike.kind == "matmul") < 50  # its length
    assert total(baseline, "macs") == total(amp, "macs")
    assert {alike.format for alike in amp.operators if alike.macs} == {"fp16"}


def test_a_script_is_traced_without_its_data_its_logging_its_evaluation_or_its_checkpoint():
    Path("train.py").write_text(
        "import sys, torch\n"
        "model = torch.nn.Linear(64, 32)\n"
        "optimizer, data = torch.optim.SGD(model.parameters(), 0.1), torch.randn(2**17, 64)\n"
        "for step, batch in enumerate(data.split(int(sys.argv[1]))):\n"
        "    loss = (scores := model(batch @ torch.eye(64) + batch)).square().mean()\n"
        "    assert torch.isfinite(loss)\n"
        "    optimizer.zero_grad(); loss.backward(); optimizer.step()\n"
        "    print(f'{loss:.2f}', (scores > 0).sum().item(), scores.detach().numpy().max())\n"
        "    if not step:\n"
        "        with torch.no_grad(): model(data[:4096])\n"
        "        torch.save([model.state_dict(), optimizer.state_dict()], 'checkpoint.pt')\n"
    )
    run = unreported("forecast", "train.py", gpu="T4", script_args=[8])
    row, trace = rows_by_precision(run)["fp16"], traces(run, "fp16")[0]
    assert trace.is_fake and total(trace, "macs") == 2 * 8 * 64 * 32
    assert (row["batch_size"], row["forecast_limit"]) == (8, "host") and row["forecast_speedup"] < 1
    assert row["forecast_memory_bytes"] < 2**16 and not Path("checkpoint.pt").exists()


ON_A_DEVICE = """
import sys, torch
device = sys.argv[1]
model = torch.nn.Linear(64, 32)
if device == "cuda":
    torch.cuda.set_device(0)
    model.cuda()
    torch.set_default_device("cuda:0")
    torch.save(torch.ones(2), "ones.pt")
    assert torch.load("ones.pt", "cuda").sum() == torch.load(f="ones.pt", map_location="cuda").sum()
optimizer = torch.optim.SGD(model.to(torch.device(device)).parameters(), 0.1)
while True:
    batch = torch.randn(8, 64, device=device)
    if device == "cuda":
        batch = batch.pin_memory().to(0, non_blocking=True).cuda()
        torch.cuda.synchronize()
    with torch.autocast(device, torch.bfloat16):
        loss = model(batch).square().mean()
    loss.backward(); optimizer.step(); optimizer.zero_grad()
"""


@pytest.mark.parametrize("real_weights", [False, True])
def test_a_script_that_names_cuda_is_forecast_as_one_that_names_the_cpu(real_weights):
    Path("train.py").write_text(ON_A_DEVICE)
    work = {"gpu": "T4", "precision": "fp16", "allow_writes": real_weights}
    for_cuda, for_the_cpu = (
        traces(unreported("forecast", "train.py", script_args=[device], **work), "fp16")[0]
        for device in ("cuda", "cpu")
    )
    assert for_cuda == for_the_cpu and for_cuda.is_fake != real_weights
    assert total(for_cuda, "macs") == 2 * 8 * 64 * 32


def test_a_builder_may_name_cuda():
    Path("own.py").write_text(
        "import ampbench, torch\n"
        "def build(batch_size):\n"
        "    return ampbench.Task(torch.nn.Linear(4, 2).cuda(), [torch.ones(batch_size, 4, device='cuda')])\n"
    )
    (trace,) = traces(unreported("forecast", "own.py:build", gpu="T4", mode="infer", batch_size=3))
    assert total(trace, "macs") == 3 * 4 * 2


TEACHING = """
import sys, torch
class Teacher(torch.nn.Linear):
    runs = 0
    def forward(self, x):
        Teacher.runs += 1
        return super().forward(x.repeat(Teacher.runs % 20 + 1 if "growing" in sys.argv else 1, 1))[:8]
teacher, student = Teacher(16, 16).requires_grad_(False), torch.nn.Linear(16, 16)
optimizer, batch = torch.optim.SGD(student.parameters(), 0.1), torch.randn(8, 16)
while True:
    before = Teacher.runs
    with torch.no_grad():
        targets = torch.stack([teacher(batch).softmax(1) for _ in range(20)]).mean(0)
    print("ran", Teacher.runs - before)
    (student(batch) - targets).square().mean().backward(); optimizer.step(); optimizer.zero_grad()
"""


@pytest.mark.parametrize(("how", "runs"), [("alike", 2), ("growing", 20)])
def test_calls_that_are_spared_as_repeats_count_as_if_they_ran(how, runs):
    """Real weights, which --allow-writes brings, spare no call."""
    Path("train.py").write_text(TEACHING)
    work = {"gpu": "T4", "precision": "fp32", "script_args": [how]}
    (real,) = traces(unreported("forecast", "train.py", allow_writes=True, **work))
    (fake,) = traces(run := unreported("forecast", "train.py", **work))
    assert (run.folder / rows(run.summary)[0]["log"]).read_text().split()[-1] == str(runs)
    assert fake.is_fake and set(fake.operators) == set(real.operators)
    assert max(map(sum, fake.peaks)) == max(map(sum, real.peaks))


def test_a_script_is_first_looked_at_with_fake_weights_too():
    Path("train.py").write_text(
        "import torch\n"
        "model = torch.nn.Linear(2**12, 2**12)\n"
        "assert type(model.weight) is not torch.nn.Parameter\n"
        "optimizer = torch.optim.AdamW(model.parameters())\n"
        "while True:\n"
        "    model(torch.ones(2, 2**12)).sum().backward(); optimizer.step(); optimizer.zero_grad()\n"
    )
    (row,) = rows(unreported("forecast", "train.py", gpu="T4", precision="fp32").summary)
    # Weights, gradients, two moments, and the square roots that AdamW takes of all the weights at once.
    assert row["forecast_memory_bytes"] == pytest.approx(5 * 2**26, rel=0.01)
    (row,) = rows(unreported("forecast", "train.py", gpu="T4", precision="fp32", allow_writes=True).summary)
    assert "AssertionError" in row["reason"]  # since it could save them, it gets real ones


def test_a_hub_model_needs_only_its_configuration():
    sizes = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 64}
    Path("tiny").mkdir()
    Path("tiny/config.json").write_text(
        json.dumps({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], **sizes})
    )
    (trace,) = traces(unreported("forecast", "hf:./tiny", gpu="T4", precision="fp32"))
    assert trace.is_fake and (trace.samples, trace.sample_shape) == (16, [128])


def test_a_model_that_raises_fails_its_forecast_with_its_own_error():
    Path("bad.py").write_text("def build(batch_size):\n    raise ValueError('no such data')\n")
    done = cli("forecast", "bad.py:build", "--gpu", "T4", status=1)
    assert "could not be traced" in done.stdout and "no such data" in done.stdout


@pytest.mark.parametrize(
    ("target", "start"),
    [
        ("cnn", "A forecast, not a measurement, for cnn training, batch 256, image_size=64"),
        (f"{CASES}:needs_values", "For a forecast on a GPU"),
    ],
)
def test_a_run_that_fell_back_to_the_cpu_ends_with_one_line_and_never_fails_by_it(target, start):
    done = cli("run", target, "-p", "fp32", "--rounds", 1, "--seconds", 0.1, "--out", "run", env=ON_NO_CARD)
    *_, line, _ = done.stdout.splitlines()
    assert line.startswith(start) and line.endswith(f"ampbench forecast {target}")
    assert "What failed" not in Path("run/report.html").read_text()
    assert not ampbench.load("run").summary.filter(like="forecast").size  # it is for another size and device
