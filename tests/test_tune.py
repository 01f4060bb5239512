import copy
import inspect
import itertools
import json
import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ampbench
from ampbench.protocols.framework import Setting
from ampbench.studies.tune.search import EVERYTHING, OutOfBudget, Search, Tree, Verdict
from ampbench.worker.frameworks.torch.adapter import TorchAdapter
from ampbench.worker.tuning import Tuning
from models import planted_layers
from support import ROOT, by_precision, cli

TARGET = f"{ROOT}/tests/models/planted_layers.py:build"
COVERAGE = {"mode": "infer", "objective": "coverage", "device": "cpu", "quiet": True}
LEAVES = [f"{a}.{b}.{c}" for a in "xy" for b in "012" for c in "pqr"]
TREE = Tree([name[:end] for name in LEAVES for end in (1, 3, 5)], dict.fromkeys(LEAVES, 1))


@pytest.mark.parametrize(
    ("layout", "mode", "expected"),
    [
        ("--/o-/-", "infer", {"blocks.1.0"}),
        ("c-/-o/o", "infer", {"blocks.0.0", "blocks.1.1", "blocks.2.0"}),
        ("--/m--/c", "infer", {"blocks.1", "blocks.2.0"}),
        ("-b/--", "infer", set()),
        ("-b/-c", "train", {"blocks.0.1", "blocks.1.1"}),
    ],
)
def test_the_search_finds_what_exhaustive_search_does(layout, mode, expected):
    subject = TorchAdapter(Setting("cpu", None, mode, "fp16", "fp16", 0)).auditable(
        planted_layers.build(8, layout), mode
    )
    tuning = Tuning(subject, "fp16", iter(()), None)
    model = tuning.describe({})
    tree = Tree(model.layers, model.macs)

    def evaluate(kept):
        reply = tuning.evaluate(sorted(kept), [0])
        return Verdict(
            reply.errors[0] is not None and reply.errors[0] <= 0.01,
            {name: 100 * each for name, each in reply.suspicion.items()},
        )

    def choices(name):
        below = (frozenset().union(*each) for each in itertools.product(*map(choices, tree.children[name])))
        return [*below, frozenset([name])]

    search = Search(tree, evaluate)
    search.for_coverage()
    passing = [kept for kept in choices("blocks") if evaluate(kept).passes]
    assert search.kept == expected
    assert (
        max(passing, key=lambda kept: (tree.coverage(kept), -sum(len([*tree.within(each)]) for each in kept)))
        == expected
    )


@given(
    st.sets(st.sampled_from(LEAVES), max_size=4),
    st.sets(st.sampled_from(LEAVES), max_size=4),
    st.integers(0, 120),
)
def test_wrong_guidance_costs_only_evaluations_and_any_budget_ends_on_a_choice_that_passes(
    guilty, accused, budget
):
    tried = []

    def evaluate(kept):
        if len(tried) >= budget:
            raise OutOfBudget
        tried.append(kept)
        return Verdict(all(TREE.holds(kept, name) for name in guilty), dict.fromkeys(accused, 9))

    search = Search(TREE, evaluate)
    search.for_coverage()
    assert all(TREE.holds(search.kept, name) for name in guilty)
    assert search.kept == guilty or len(tried) == budget
    assert len(set(tried)) == len(tried)


@pytest.mark.parametrize(
    ("usual", "expected"), [(0.3, {"x.0.p", "y.1"}), (2, EVERYTHING), (0.999, EVERYTHING)]
)
def test_layers_that_are_slower_in_low_precision_go_back(usual, expected):
    def seconds(kept):
        return sum(1 if TREE.holds(kept, name) else 2 if name.startswith("y.1") else usual for name in LEAVES)

    search = Search(TREE, lambda kept: Verdict(TREE.holds(kept, "x.0.p"), {}))
    search.for_coverage()
    search.for_speed(lambda kept, other: seconds(kept) / seconds(other))
    assert search.kept == expected


def test_a_recipe_is_found_validated_applied_and_benchmarked():
    done = cli(
        "tune",
        TARGET,
        "--mode",
        "infer",
        "--objective",
        "coverage",
        "--device",
        "cpu",
        "--out",
        "run",
        "--json",
    )
    found = json.loads(done.stdout)
    assert (found["kept_fp32"], found["plain_error"], found["validation_batches"]) == (
        ["blocks.1.0"],
        None,
        2,
    )
    assert found["error"] == found["validation_error"] != found["search_error"]
    assert 0 < found["error"] < 0.01 and found["headroom"] > 1000
    assert found["low_precision_share"] == pytest.approx(5 / 6)
    assert "1 of at most 60: 0 layers in fp32, 100% in low precision: NaN" in done.stderr
    assert (
        "blocks.1.0" in Path("run/report.html").read_text() and Path("run/plots/search-error.png").is_file()
    )

    flags = ["--mode", "infer", "--device", "cpu", "--rounds", 1, "--seconds", 0.05, "--json"]
    rows = by_precision(cli("run", TARGET, "--recipe", found["recipe"], *flags))
    assert {name: row["numerics"] for name, row in rows.items()} == {
        "fp32": "ok",
        "fp16": "broken",
        "recipe": "ok",
    }
    assert rows["recipe"]["low_precision_share"] == found["low_precision_share"]


def test_a_batch_that_fails_validation_joins_the_search_or_withholds_the_recipe():
    mended = ampbench.tune(TARGET, shape={"layout": "-", "scales": "1;1;1e5;1"}, **COVERAGE)
    assert (mended.tuning["outcome"], mended.tuning["search_batches"]) == ("impossible", 3)
    run = ampbench.tune(TARGET, shape={"layout": "-", "scales": "1;1e5"}, **COVERAGE)
    assert (run.tuning["outcome"], run.tuning["error"], run.recipe) == ("not-validated", None, None)
    assert not (run.folder / "recipe.json").exists()


def test_an_impossible_tolerance_says_so():
    done = cli(
        "tune",
        TARGET,
        "--tolerance",
        "1e-9",
        "--objective",
        "coverage",
        "--shape",
        "layout=--,scales=1",
        status=1,
    )
    assert "No choice that was tried meets 1e-09" in done.stdout


def test_the_speed_objective_ends_with_real_rounds():
    run = ampbench.tune(
        "cnn", precision="bf16", mode="infer", evaluations=3, rounds=1, seconds=0.05, device="cpu", quiet=True
    )
    assert run.evaluations["kept"].iloc[-1] == ["(model)"] and run.evaluations["gain"].iloc[-1] > 0
    assert run.tuning["evaluations"] <= 3
    assert {"fp32", "bf16"} <= set(run.summary.dropna(subset="throughput")["precision"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"framework": "jax"}, "PyTorch modules only"),
        ({"precision": "fp32"}, "-p fp16, bf16, fp8"),
        ({"batch_size": "2,4"}, "one mode and batch size"),
        ({"tolerance": 5}, "between 0 and 1"),
    ],
)
def test_wrong_calls_are_refused(flags, message):
    with pytest.raises(ampbench.UsageError, match=message):
        ampbench.tune("cnn", **flags)


def test_apply_leaves_the_model_whole():
    model, x = planted_layers.network("--/o-"), torch.randn(4, 16)
    keys, exact = list(model.state_dict()), model(x)
    Path("r.json").write_bytes(
        '{"precision": "Float16",\r\n "keep_fp32": ["blocks.1.0"]}'.encode("utf-8-sig")
    )
    assert ampbench.apply(ampbench.apply(model, "r.json"), "r.json") is model
    assert list(model.state_dict()) == keys
    assert list(inspect.signature(model.blocks[1][0].forward).parameters) == ["x"]
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    torch.nn.init.zeros_(model.blocks[1][0].weight)
    for each in copies:
        with torch.autocast("cpu", torch.float16):
            output = each(x)
        assert output.dtype == torch.float16 and torch.allclose(output.float(), exact, atol=0.02)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (
            {"precision": "fp16", "keep_fp32": ["blocks.0.0", "block.0.1", "head"]},
            "block.0.1, head.*nearest.* blocks.0.1",
        ),
        ({"precision": "fp16", "keep_fp32": "blocks"}, "not a recipe"),
        ({"recipe_version": "1", "precision": "fp4", "keep_fp32": []}, "fp16, bf16, fp8, mxfp8 or nvfp4"),
        ({"recipe_version": 3, "keep_fp32": []}, "Upgrade"),
        ("absent.json", "not a recipe file"),
    ],
)
def test_a_recipe_that_does_not_fit_changes_nothing(recipe, message):
    model = planted_layers.network("--")
    with pytest.raises(ampbench.UsageError, match=message):
        ampbench.apply(model, recipe)
    assert "forward" not in vars(model.blocks[0][0])


def test_a_layer_that_only_just_fits_is_kept_for_headroom():
    search = Search(TREE, lambda kept: Verdict(True, {}, None if "y.2.q" in kept else "y.2.q"))
    search.for_coverage()
    assert not search.kept
    search.for_headroom()
    assert search.kept == {"y.2.q"}
