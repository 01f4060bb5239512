"""The size, the precisions and the rounds that a CPU gets when none is asked for."""

from pathlib import Path

import pytest

import ampbench
from ampbench.devices import cpu
from ampbench.store.ledger import Ledger
from ampbench.studies import studies
from support import NAP, by_precision, cli, request, with_sleepy


@pytest.fixture
def plan_on(monkeypatch):
    def plan(flags, study="run", **options):
        monkeypatch.setattr(cpu, "_cpu_info", lambda: {"flags": f"avx2 {flags}"})
        return studies()[study].plan(request("resnet50", study=study, device="cpu", **options))

    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    return plan


def outline(plan):
    cell = plan.cells[0]
    return [each.precision for each in plan.cells], cell.batch_size, cell.shape["image_size"], plan.left_out


@pytest.mark.parametrize(
    ("flags", "options", "expected"),
    [
        ("", {}, (["fp32", "fp16", "bf16"], 2, 64, [])),
        ("avx512_bf16", {}, (["fp32", "bf16"], 16, 128, ["fp16"])),
        ("asimdhp", {}, (["fp32", "fp16"], 16, 128, ["bf16"])),
        ("amx_bf16 avx512_fp16", {}, (["fp32", "fp16", "bf16"], 16, 128, [])),
        ("amx_bf16", {"precision": "BFloat16"}, (["fp32", "bf16"], 16, 128, [])),
        ("amx_bf16", {"precision": "half,bf16"}, (["fp32", "fp16", "bf16"], 2, 64, [])),
        ("amx_bf16", {"study": "check"}, (["fp32", "fp16", "bf16"], 2, 64, [])),
    ],
)
def test_the_default_goes_by_the_cpus_instructions(plan_on, flags, options, expected):
    assert outline(plan_on(flags, **options)) == expected


def test_instructions_that_onednn_may_not_use_do_not_count(plan_on, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx2")
    assert outline(plan_on("amx_bf16")) == outline(plan_on(""))


def test_a_format_that_is_left_out_is_named(plan_on, monkeypatch):
    plan_on("amx_bf16")
    run = ampbench.run("cnn", device="cpu", rounds=1, seconds=0.01, no_audit=True, quiet=True)
    assert "only emulates fp16, which was therefore left out" in run.report().read_text()


@pytest.mark.parametrize(("round_seconds", "rounds"), [(0.01, 40), (2, 18), (12, 5), (30, 4)])
def test_quick_rounds_are_many_and_slow_ones_few(plan_on, round_seconds, rounds):
    plan, numbers = plan_on("", no_audit=True), []
    ledger = Ledger(plan)
    for number, cells in ledger.pending():
        numbers.append(number)
        done = {"kind": "round", "comparison_id": cells[0].comparison_id, "round": number}
        ledger.note(done | {"seconds": round_seconds})
    assert numbers == list(range(1, rounds + 1))


@pytest.mark.parametrize(("options", "expected"), [({"rounds": 3}, (3, 2)), ({"seconds": 1}, (5, 1))])
def test_a_chosen_count_or_length_is_kept(plan_on, options, expected):
    plan = plan_on("", **options)
    assert (plan.rounds, plan.seconds, plan.cell_seconds) == (*expected, 0)


def test_a_default_run_fits_more_rounds_in_and_is_then_complete():
    done = cli(*NAP, "-p", "fp32", "--device", "cpu", "--json", "--out", "run", env=with_sleepy())
    assert by_precision(done)["fp32"]["rounds"] > 5
    assert ampbench.load("run").complete


SLOW_STEPS = """
import time
from ampbench.protocols.task import Health, Prepared

class Slow:
    def __init__(self, batch_size, cold):
        self.seconds = 0.2 * cold
    def step(self):
        time.sleep(self.seconds)
        self.seconds = 0.2
        return 1
    prepare, check, synchronise = lambda _: Prepared(False), lambda _: Health(), lambda _: None
"""


def test_a_slow_step_is_spared_a_second_warm_up_only_once_that_was_seen_to_be_needless(monkeypatch):
    monkeypatch.setattr("ampbench.studies.run.conduct.SHORT_ROUND_SECONDS", 0.05)
    monkeypatch.setattr("ampbench.studies.run.conduct.CELL_SECONDS", 0.05)
    Path("slow.py").write_text(SLOW_STEPS)
    flags = {"precision": "fp32", "device": "cpu", "no_audit": True, "quiet": True}
    workers = ampbench.run("slow.py:Slow", shape={"cold": [1, 2]}, **flags).workers
    assert list(workers.groupby("cell_id")["warmup_steps"].agg(list)) == [[2, 1, 1, 1, 1], [2] * 5]
