"""Every kind of command that a report offers runs when it is pasted, and does what its sentence says.

Where a state needs other hardware, the first run is made from chosen figures. The pasted one is always real.
"""

import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import ampbench
import support
from ampbench.report.wording import solving
from pasting import offered, paste, results
from support import BRIEF, NAP, ROOT, card_samples, cli, made_up_run, unreported, with_sleepy

MODELS, SCRIPTS = ROOT / "tests/models", ROOT / "tests/scripts"
LEARNABLE = f"{MODELS}/own_steps.py:learnable"
ONCE = {"device": "cpu", "rounds": 1, "seconds": 0.1}


def figures(bf16, **more):
    return made_up_run(Path("run"), {"fp32": [100, 101, 99], "bf16": bf16}, gpu=False, **more)


def napped(*arguments, status):
    cli(*NAP, *BRIEF, "--out", "run", *arguments, env=with_sleepy(), status=status)
    return ampbench.load("run")


def test_a_gain_that_was_not_checked_leads_to_its_check():
    checked = paste(figures([200, 203, 198]), "check its numbers")
    assert results(checked)["bf16"].verdict.numerics == "ok"
    timed = paste(checked, "To see whether bf16 is faster")
    assert results(timed)["bf16"].speedup.value > 0


def test_a_noisy_run_leads_to_one_that_adds_rounds():
    settled = paste(figures([50, 110, 200]), "To settle it", rounds=None, budget="10")
    assert settled.view.plan.within and results(settled)["bf16"].timing.rounds > 1


def test_no_gain_leads_to_an_explanation():
    explained = paste(figures([80, 81, 79], audits={"bf16": {}}), "To find out why bf16 is no faster")
    assert explained.view.plan.study == "explain" and (explained.folder / "trace.json").exists()


@pytest.mark.parametrize(
    ("found", "sentence", "batch", "threads"),
    [
        ({"batch_factor": 2, "resized_step_ratio": 1.05}, "To measure twice the batch", 32, "1"),
        ({"threads": 64, "other_threads": 2, "threads_gain": 3}, "To measure that count", 16, "2"),
    ],
)
def test_explains_command_makes_the_change_that_it_advises(found, sentence, batch, threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    operators = [{"name": "mm", "kind": "matmul", "seconds": 0.16, "calls": 50, "tiny": False}]
    step = {"cached_seconds": 0.16, "profiled_seconds": 0.2, "cached_throughput": 100, "operators": operators}
    run = figures([100, 101, 99], experiments={"fp32": step, "bf16": step | found}, audits={"bf16": {}})
    worker = paste(run, sentence).workers.iloc[-1]
    assert (worker["batch_size"], worker["settings"]["threads"]) == (batch, threads)


def test_an_explanation_with_no_cause_leads_to_larger_batches():
    run = figures([100, 101, 99], experiments={"fp32": {}, "bf16": {}}, audits={"bf16": {}})
    swept = paste(run, "Try larger batches", **{"batch-size": "16,32"})
    assert {cell.batch_size for cell in swept.view.plan.cells} == {16, 32}


def test_a_run_of_the_baseline_alone_leads_to_the_usual_precisions():
    alone = unreported("check", "cnn", precision="fp32", device="cpu", mode="infer")
    assert list(results(paste(alone, "To check the usual precisions"))) == ["fp32", "fp16", "bf16"]
    alone = unreported("run", "cnn", precision="fp32", mode="infer", **ONCE)
    assert list(results(paste(alone, "To compare the usual precisions"))) == ["fp32", "fp16", "bf16"]


def test_a_precision_that_cannot_run_leads_to_a_list_of_those_that_can():
    run = napped("-p", "tf32", status=0)
    assert offered(run, "See which precisions") == "ampbench list"
    lines = {
        line.split()[0]: line for line in cli("list", env=with_sleepy()).stdout.splitlines() if line.strip()
    }
    assert lines["sleepy"].split()[-3:] == ["fp32,", "fp16,", "bf16"]
    assert "fp16" not in lines["mxnet"] and "tensorrt" not in lines and "tf32" not in lines["torch"]


def test_half_the_batch_fits():
    run = napped("-p", "bf16", "-b", 8, "--shape", "fault=hungry", status=1)
    halved = paste(run, "ran out of memory, so halve the batch", env=with_sleepy())
    assert [(result.ran, result.batch_size) for result in halved.view.shown] == [(True, 4)] * 2


def test_a_timeout_is_lengthened():
    Path("fp16.faults").write_text("hang\n")
    longer = paste(napped("-p", "fp16", "--timeout", 2, status=1), "so allow it longer", env=with_sleepy())
    assert longer.view.plan.timeout == 8 and results(longer)["fp16"].ran


def test_a_late_overflow_is_reached_and_then_mended():
    target = f"{MODELS}/late_faults.py:growing"
    early = unreported("check", target, precision="fp16", steps=70)
    late = paste(early, "Then check again", status=1)
    assert "overflow" in [finding.id for finding in results(late)["fp16"].findings]
    mended = results(paste(late, "To check the mended model"))["recipe"]
    assert mended.verdict.numerics == "ok" and mended.audit.real_steps.steps > 150


def test_a_scripts_fault_leads_to_a_recipe_that_it_trains_with():
    check = {"device": "cpu", "script_args": ["--steps", "40"]}
    run = unreported("check", SCRIPTS / "overflowing.py", precision="fp16", **check)
    mended = paste(run, "To check the mended model")
    assert results(mended)["recipe"].verdict.numerics == "ok"
    timed = paste(mended, "To see whether recipe is faster")
    assert results(timed)["recipe"].cell.edits.lines and results(timed)["recipe"].timing.finite


def test_converge_leads_to_more_seeds_or_to_the_speed_up():
    run = unreported("converge", LEARNABLE, precision="bf16", device="cpu", seeds=1, epochs=3, batch_size=32)
    more = paste(run, "train more seeds")
    assert more.view.plan.rounds == 3
    assert results(paste(more, "To measure the speed-up"))["bf16"].speedup.value > 0


def test_a_search_that_ran_out_goes_on_to_a_recipe():
    options = {"precision": "fp16", "device": "cpu", "objective": "coverage", "batch_size": 8}
    short = unreported("tune", f"{MODELS}/planted_layers.py:build", evaluations=2, **options)
    assert short.tuning["outcome"] == "out-of-budget"
    assert paste(short, "Let the search try more choices").tuning["outcome"] == "recipe"


def test_a_search_that_cannot_meet_its_tolerance_offers_a_looser_one():
    options = {"precision": "bf16", "device": "cpu", "objective": "coverage", "batch_size": 8}
    strict = unreported(
        "tune",
        f"{MODELS}/usages.py:build",
        shape={"kind": "own-loss"},
        mode="infer",
        tolerance=1e-3,
        **options,
    )
    assert paste(strict, "allow a larger error").tuning["outcome"] == "plain-amp"


def test_watch_leads_to_more_rounds_and_to_its_script():
    command = f"{sys.executable} {SCRIPTS}/plain_loop.py --steps 40"
    run = paste(ampbench.watch(command, quiet=True, rounds=1), "ampbench can also check its AMP")
    assert run.view.plan.cells[0].script and results(run)["bf16"].ran
    unsettled = ampbench.watch("sleep 0.01", "sleep 0.2", quiet=True, rounds=1)
    assert "`sleep 0.01`" in paste(unsettled, "run more rounds").answers[0].lead.advice


def test_a_small_system_leads_to_a_larger_one_and_says_what_limits_it():
    run = unreported(
        "run", "lu-solve", precision="fp32", shape={"size": 16, "block": 8}, **ONCE | {"rounds": 3}
    )
    share = results(run)["fp32"].timing.measures["refinement_share"]
    assert 0 < share < 1 and f"refinement takes {share:.0%} of the time" in run.answers[0].lead.advice
    assert "batch" not in " ".join(reason.remedy for reason in run.answers[0].reasons)
    larger = solving.after_no_gain(run.view.shown, run.view.shown[1], run.view.commands)
    cli(*shlex.split(larger.code)[1:], "--rounds", 1, "--seconds", 0.1, "--out", "larger")
    assert results(ampbench.load("larger"))["fp32"].cell.shape["size"] == 64


@pytest.mark.parametrize("lacks", [False, True])
def test_bf16_is_advised_only_where_it_runs(lacks, monkeypatch):
    formats = dict.fromkeys(["fp32", "fp16"] + ["bf16"] * (not lacks))
    monkeypatch.setattr(support, "CARD", replace(support.CARD, formats=formats))
    collapsed = {
        "fp16": {
            "loss_scales": [2.0**-power for power in range(9)],
            "scale_settled": False,
            "skipped_steps": 8,
        }
    }
    run = made_up_run(Path("run"), {"fp32": [100] * 3, "fp16": [200] * 3}, audits=collapsed)
    text = run.answers[0].lead.next_step.text
    assert "Normalize the targets" in text and ("bf16" in text) != lacks


def test_a_batch_that_was_measured_as_no_faster_is_not_advised():
    speeds, idle = {"fp32": [100, 101, 99], "bf16": [100, 101, 99]}, card_samples(20, 80)
    run = made_up_run(Path("run"), speeds, batches=[16, 64], samples={"fp32": idle, "bf16": idle})
    smaller, larger = (" ".join(reason.remedy for reason in answer.reasons) for answer in run.answers)
    assert "torch.compile" in smaller and "larger batch" not in smaller
    assert "larger batch" in larger
