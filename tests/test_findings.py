"""Each kind of fault is found at its layer, operator and line, with a remedy that was tried."""

import json
from pathlib import Path

import pytest

from support import BRIEF, ROOT, by_precision, cli, unreported

FAULTS, OTHERS = ROOT / "tests/models/faults.py", ROOT / "tests/models/other_faults.py"


def line_of(name, file=FAULTS):
    lines = file.read_text().splitlines()
    return next(number for number, line in enumerate(lines, start=1) if line.endswith(f"# fault {name}"))


def checked(name, precision, shape, file=FAULTS, **options):
    run = unreported("check", f"{file}:{name}", precision=precision, shape=shape, **options)
    return [answer.rows[1] for answer in run.answers]


def ids(row):
    return [finding["id"] for finding in row["findings"]]


@pytest.mark.parametrize(
    ("name", "precision", "found", "layer", "operator", "says", "remedy"),
    [
        ("large_constant", "fp16", "raises-under-amp", "1", "masked_fill", "constant is too large", "line"),
        ("mixed_types", "bf16", "raises-under-amp", "1", "index_add", "bf16 and fp32 tensors", "line"),
        ("through_numpy", "bf16", "raises-under-amp", "1", "numpy", "NumPy has no bf16", "line"),
        ("custom_function", "bf16", "raises-under-amp", "1", "mm", "Rotate lacks custom_fwd", "the layer 1"),
        ("silent_overflow", "fp16", "overflow", "1", "mul", "stays finite, and is wrong", "line"),
        ("overflow_in_loss", "fp16", "overflow", "(loss)", "exp", "past fp16's limit", "line"),
        ("vanishing_eps", "fp16", "underflow", "1", "add", "The log operator then", "line"),
        ("vanishing_product", "fp16", "underflow", "1", "mul", "become 0 in fp16", "the layer 1"),
        ("steep_backward", "fp16", "backward-overflow", "1", "rsqrt", "backward pass of", "line"),
    ],
)
def test_a_fault_is_traced_to_its_line_and_its_twin_has_none(
    name, precision, found, layer, operator, says, remedy
):
    # CUDA's autocast, whose rules are the default, computes these two in fp32.
    device = "cpu" if operator in ("exp", "rsqrt") else None
    faulty, mended = checked(name, precision, {"mended": [0, 1]}, device=device)
    first = faulty["findings"][0]
    assert (first["id"], *first["where"].values()) == (
        found,
        layer,
        operator,
        first["where"]["file"],
        line_of(name),
        None,
    )
    assert Path(first["where"]["file"]).expanduser() == FAULTS and says in first["message"]
    assert f"tried {remedy}" in first["remedy"] and "that worked" in first["remedy"]
    assert (faulty["headroom"] or 0) < 1 or found == "underflow"
    assert (mended["numerics"], mended["findings"]) == ("ok", [])


@pytest.mark.parametrize(
    ("name", "precision", "found", "verdict", "remedy"),
    [
        ("huge_loss", "fp16", "scale-collapsed", "drift", "bf16"),
        ("narrow_weights", "bf16", "no-master-weights", "broken", "fp32 weights"),
        ("narrow_optimizer", "fp16", "optimizer-underflow", "broken", "fp32 weights"),
    ],
)
def test_a_fault_of_training_is_found_and_its_twin_has_none(name, precision, found, verdict, remedy):
    faulty, mended = checked(name, precision, {"mended": [0, 1]})
    assert (ids(faulty), faulty["numerics"]) == ([found], verdict)
    assert f"tried {remedy}, and that worked" in faulty["findings"][0]["remedy"]
    assert (mended["numerics"], mended["findings"]) == ("ok", [])


def test_changed_predictions_are_judged_by_their_cost_or_by_the_users_metric():
    rows = checked(
        "offset_scores", "bf16", {"mended": [0, 1], "metric": [0, 1]}, mode="infer", batch_size=256
    )
    assert [ids(row) for row in rows] == [["predictions-change"]] * 2 + [[]] * 2
    assert (
        rows[0]["agreement"] < 0.5 < rows[0]["costly_flips"]
        and rows[0]["findings"][0]["where"]["layer"] == "2"
    )
    assert (rows[1]["baseline_task_metric"], rows[1]["task_metric"]) == (
        1,
        pytest.approx(rows[1]["agreement"]),
    )
    assert rows[2]["costly_flips"] == 0 and 0.95 < rows[2]["agreement"] < 1  # near-ties do flip


def test_a_flipped_router_is_no_fault_and_hides_none():
    healthy, faulty = checked("routed", "bf16", {"faulty": [0, 1]}, batch_size=128)
    where = healthy["findings"][0]["where"]
    assert (healthy["numerics"], ids(healthy), faulty["numerics"]) == ("ok", ["discrete-choice"], "broken")
    assert (where["layer"], where["operator"], where["line"]) == ("(model)", "topk", line_of("routed"))


def test_a_chaotic_model_is_judged_layer_by_layer_and_a_bad_layer_in_it_is_still_found():
    healthy, faulty = checked("chaotic", "bf16", {"faulty": [0, 1]}, batch_size=128)
    assert healthy["output_error"] > 0.5 and healthy["numerics"] == "ok"
    assert (faulty["numerics"], faulty["first_bad_layer"]) == ("drift", "25.1")


@pytest.mark.other_frameworks
@pytest.mark.parametrize("framework", ["jax", "keras"])
def test_other_frameworks_faults_are_traced_too(framework):
    shape = {"scale": [1, 300, 0.002]}
    healthy, large, small = checked(f"in_{framework}", "fp16", shape, OTHERS, framework=framework)
    assert (healthy["findings"], ids(large)[0], ids(small)[0]) == ([], "overflow", "backward-overflow")
    for finding, operator in ((large["findings"][0], "mul"), (small["findings"][0], "rsqrt")):
        where = finding["where"]
        assert (where["layer"], where["line"]) == ("unit", line_of("unit", OTHERS))
        assert "that worked" in finding["remedy"]
        assert where["operator"].lower() == operator or (framework, operator) == ("jax", "rsqrt")


def test_a_cell_that_raises_while_it_is_timed_is_explained_with_no_traceback():
    done = cli("run", f"{FAULTS}:large_constant", *BRIEF, "-p", "fp16,bf16", "--json", status=1)
    row = by_precision(done)["fp16"]
    assert (row["status"], ids(row)) == ("failed", ["raises-under-amp"])
    assert row["findings"][0]["remedy"].endswith("So did bf16.") and "Traceback" not in done.stderr
    assert done.stderr.count("a constant is too large") == 1


@pytest.mark.parametrize(("name", "kept"), [("large_constant", "1"), ("overflow_in_loss", "(loss)")])
def test_tune_searches_past_an_exception_and_into_the_loss(name, kept):
    found = unreported("tune", f"{FAULTS}:{name}", objective="coverage", device="cpu").tuning
    assert (found["outcome"], found["kept_fp32"]) == ("recipe", [kept])


def test_gates_can_be_set_and_check_gives_the_next_step():
    drifts, idle = (
        [f"{FAULTS}:huge_loss", "-p", "fp16"],
        [f"{ROOT}/tests/models/torch_cases.py:autocast_off", "-p", "bf16"],
    )
    untripped = cli("check", *drifts, "--fail-on", "overflow,inconclusive", status=1).stdout
    assert "Next step:    To fix fp16" in untripped and "trips" not in untripped
    assert (
        "trips --fail-on scale-collapsed"
        in cli("check", *drifts, "--fail-on", "scale-collapsed", status=1).stdout
    )
    assert (
        "To fix bf16: See whether autocast is off"
        in cli("check", *idle, "--fail-on", "not-engaged", status=1).stdout
    )
    mended = cli("check", *drifts, "--shape", "mended=1", "--fail-on", "drift", "--device", "cpu").stdout
    assert f"ampbench run {FAULTS}:huge_loss -p fp16 --shape mended=1 --device cpu\n" in mended
    assert "Did you mean overflow" in cli("check", *drifts, "--fail-on", "overflw", status=2).stderr


def test_explain_names_the_cast_that_costs_the_memory():
    flags = ["-p", "bf16", "-b", "64", "--shape", "mended=0,1"]
    rows = json.loads(cli("explain", f"{FAULTS}:expanded_cast", *BRIEF, *flags, "--json").stdout)[1::2]
    costly, mended = ({cause["id"]: cause for cause in row["causes"]} for row in rows)
    assert costly["costly-cast"]["where"]["layer"] == "1"
    assert "an expanded view of 128 KiB, taking 4.00 MiB" in costly["costly-cast"]["evidence"]
    assert "memory-not-activations" not in costly and "costly-cast" not in mended
