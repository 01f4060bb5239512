"""A step's time and memory are charged to the right lines, and the remedies for them are tried."""

import json
import runpy
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ampbench.analysis.causes.account import account_of, line_of
from ampbench.analysis.causes.lines import Contrast
from ampbench.studies.explain.results import Timings
from ampbench.worker.frameworks.torch.profiler import TorchProfiler
from ampbench.worker.frameworks.torch.recipes import layers_of
from ampbench.worker.profiling.origins import origin_of
from ampbench.worker.profiling.profile import Window
from ampbench.worker.profiling.taking import by_line
from support import BRIEF, ROOT, by_precision, cli, rows_by_precision, unreported

SCRIPT, MODELS = ROOT / "tests/scripts/slow_steps.py", ROOT / "tests/models/slow_steps.py"
# Each waste: where it is, the causes of which it must get one, and a change that must be tried for it.
WASTES = {
    "uncached": (SCRIPT, {"costly-cast"}, "cast-cache"),
    "collect": (SCRIPT, {"slow-line", "outside-the-steps"}, None),
    "orthogonal": (SCRIPT, {"fp32-arithmetic"}, None),
    "history": (SCRIPT, {"growing-memory"}, None),
    "expanded": (MODELS, {"costly-cast"}, "broadcast"),
    "recast": (MODELS, {"more-memory"}, "16-bit-weights"),
}


def explained(waste, *flags, fixed=False):
    target = [SCRIPT, "-p", "own", "--", waste, *["--fixed"] * fixed]
    if WASTES[waste][0] == MODELS:
        target = [
            f"{MODELS}:{waste}",
            "-p",
            "bf16",
            "-b",
            1,
            "--mode",
            "infer",
            "--shape",
            f"fixed={int(fixed)}",
        ]
    done = cli("explain", *BRIEF, "--json", "--out", "run", *flags, *target)
    return list(by_precision(done).values())[-1], done.stderr


def causes_at(row, waste):
    lines = WASTES[waste][0].read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, start=1) if line.endswith(f"# {waste}"))
    return {cause["id"]: cause for cause in row["causes"] if cause["where"]["line"] == number}


@pytest.mark.parametrize("waste", WASTES)
def test_a_waste_gets_its_line_and_its_remedy(waste):
    _, names, change = WASTES[waste]
    longer = ["--seconds", 2] * (waste == "history")  # the process's memory is read five times a second
    row, _ = explained(waste, *longer, *["--no-audit"] * (not change))
    causes = causes_at(row, waste)
    (name,) = names & set(causes)
    assert causes[name]["confirmed"]
    assert sum(row["phase_seconds"].values()) == pytest.approx(row["step_seconds"])
    if change:
        (tried,) = (tried for tried in causes[name]["tried"] if tried["change"] == change)
        assert tried["failure"] is None and tried["saved_bytes"] > 2**20 and tried["gain"] > 0
    events = json.loads(Path("run/trace.json").read_text())["traceEvents"]
    place = causes[name]["where"]
    assert f"slow_steps.py:{place['line']}" in {event["name"] for event in events if event["ph"] == "X"}
    assert {"line-time.png", "line-memory.png"} <= {path.name for path in Path("run/plots").iterdir()}


@pytest.mark.parametrize("waste", WASTES)
def test_the_mended_twin_does_not_get_that_cause(waste):
    row, _ = explained(waste, "--no-audit", fixed=True)
    assert row["line_seconds"] and not WASTES[waste][1] & set(causes_at(row, waste))


CHANGED = """
import runpy, sys, torch
from ampbench.worker.frameworks.torch.speed_changes import make_speed_change
kind, file, line = sys.argv[1:4]
make_speed_change({"kind": kind, "lines": [{"file": file, "line": int(line)}]}, "cpu", torch.bfloat16, True)
runpy.run_path(file)
"""
IN_AN_OPTIMIZER = """import torch
class Orthogonal(torch.optim.SGD):
    def step(self):
        changed = weight.grad @ weight.grad.T
        print(changed.dtype, (weight.grad @ weight.grad.T).dtype)
weight = torch.ones(4, 4, requires_grad=True)
weight.sum().backward()
Orthogonal([weight]).step()
"""
EXPANDED = """import torch
x, table = torch.randn(5, 2, 3), torch.randn(5, 3, requires_grad=True)
def product(view):
    return torch.bmm(x, view), torch.matmul(view.mT, view), x @ view
def plain(view):
    return torch.bmm(x, view), torch.matmul(view.mT, view), x @ view
found = [way(table[1:].T.expand(5, -1, -1)) for way in (product, plain)]
gradients = [torch.autograd.grad(sum(one.square().sum() for one in way), table) for way in found]
torch.testing.assert_close(*found)
torch.testing.assert_close(*gradients)
with torch.profiler.profile() as profile:
    product(table.T.expand(5, -1, -1))
print([event.name for event in profile.events()].count("aten::mm"))
"""


@pytest.mark.parametrize(
    ("kind", "program", "printed"),
    [("into-autocast", IN_AN_OPTIMIZER, "torch.bfloat16 torch.float32"), ("broadcast", EXPANDED, "2")],
    ids=["into-autocast", "broadcast"],
)
def test_a_change_acts_on_its_line_alone(kind, program, printed):
    Path("own.py").write_text(program)
    done = subprocess.run(
        [sys.executable, "-c", CHANGED, kind, "own.py", "4"], capture_output=True, text=True
    )
    assert done.stdout.strip() == printed, done.stderr


def test_an_optimizers_arithmetic_is_tried_under_autocast_and_checked(monkeypatch):
    """Whether it is faster goes by the CPU, so that alone is taken as given."""
    monkeypatch.setattr(Contrast, "has_no_fast_path", False)
    monkeypatch.setattr(Timings, "helped", True)
    brief = {"device": "cpu", "rounds": 1, "seconds": 0.1}
    run = unreported("explain", SCRIPT, precision="own", script_args=["orthogonal"], **brief)
    (tried,) = causes_at(rows_by_precision(run)["own"], "orthogonal")["fp32-arithmetic"]["tried"]
    assert (tried["change"], tried["failure"], tried["numerics"]) == ("into-autocast", None, "ok")


def test_without_audits_the_page_says_that_no_remedy_was_tried():
    assert "No remedy was tried" in explained("uncached", "--no-audit")[1]


# A ... marks each place at which a plant may go, with that place's phase.
PROGRAM = """
import time, torch
kept = []
def batches():
    while True:
        ...  # rest
        yield torch.randn(8, 32)
class Block(torch.nn.Linear):
    def forward(self, x):
        ...  # forward
        x = super().forward(x)
        ...  # forward
        return x.relu()
class Plain(torch.optim.SGD):
    def step(self):
        ...  # optimizer
        super().step()
model = torch.nn.Sequential(Block(32, 32), torch.nn.Linear(32, 4))
optimizer, data = Plain(model.parameters(), 0.1), batches()
def step():
    ...  # rest
    outputs = model(next(data))
    ...  # loss
    outputs.square().mean().backward()
    ...  # rest
    optimizer.step()
    ...  # rest
""".splitlines()
PLACES = [number for number, line in enumerate(PROGRAM, start=1) if "..." in line]
PLANTS = {
    "sleep": "time.sleep(0.05)",
    "python": "sum(range(2_000_000))",
    "peak": "torch.empty(2**22)",
    "growth": "kept.append(torch.empty(2**18))",
}


def profiled(program):
    stepped = SimpleNamespace(layers=layers_of(program["model"]), optimizers=[program["optimizer"]])

    def take(steps, within):
        with within:
            window = Window(time.perf_counter_ns(), [])
            for _ in range(steps):
                program["step"]()
                window.ends.append(time.perf_counter_ns())
        return window

    take(2, nullcontext())
    prepared = SimpleNamespace(live_data=False)
    return by_line(lambda: TorchProfiler(torch.device("cpu"), stepped), take, prepared, 0.01, is_whole=True)


@pytest.mark.parametrize("plant", PLANTS)
def test_a_plant_at_any_line_is_found(plant):
    @settings(max_examples=6)
    @given(number=st.sampled_from(PLACES))
    def check(number):
        lines = list(PROGRAM)
        lines[number - 1] = lines[number - 1].replace("...", PLANTS[plant])
        (path := Path(f"planted_{number}.py").absolute()).write_text("\n".join(lines))
        made = profiled(runpy.run_path(str(path)))
        if plant in ("sleep", "python"):
            account = account_of([made], 1.0, None, "rest")
            worst = next(iter(account.by(line_of).values()))
            origin = worst.largest.origin
            assert account.seconds == pytest.approx(1) and worst.seconds > 0.5
        else:
            origin = max(made.holdings, key=lambda held: held.bytes).origin
            assert sum(held.growth for held in made.holdings) == (2**20 if plant == "growth" else 0)
        assert (origin.line, origin.phase) == (number, lines[number - 1].rpartition("# ")[2])

    check()


def test_a_lines_strings_and_comments_stay_out_of_the_run_folder():
    path = Path("posting.py").absolute()
    path.write_text("""post('a#b', key="se\\"cret")  # it's hunter2\n""")
    assert origin_of("rest", str(path), 1).code == 'post("...", key="...")'


ONE, CUBE, IMAGE = torch.ones(8, 8), torch.ones(2, 8, 8), torch.ones(2, 2, 8, 8)
PRODUCTS = {
    "addmm": lambda: torch.addmm(ONE, ONE, ONE),
    "mm": lambda: torch.mm(ONE, ONE),
    "bmm": lambda: torch.bmm(CUBE, CUBE),
    "baddbmm": lambda: torch.baddbmm(CUBE, CUBE, CUBE),
    "matmul": lambda: CUBE @ ONE,
    "einsum": lambda: torch.einsum("ij,jk", ONE, ONE),
    "linear": lambda: torch.nn.functional.linear(ONE, ONE),
    "conv2d": lambda: torch.conv2d(IMAGE, IMAGE),
    "attention": lambda: torch.nn.functional.scaled_dot_product_attention(IMAGE, IMAGE, IMAGE),
}


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_product_has_the_type_that_it_was_computed_in(product, dtype):
    step = torch.autocast("cpu", torch.bfloat16, enabled=dtype != "float32")(PRODUCTS[product])
    model = torch.nn.Linear(1, 1)
    made = profiled({"model": model, "optimizer": torch.optim.SGD(model.parameters()), "step": step})
    assert {one.dtype for one in made.operators if one.kind in ("matmul", "convolution")} == {dtype}
