"""How audits' measurements are judged."""

import pytest

from ampbench import figures
from ampbench.report.summary import rows
from support import layer, made_up_run

SPEEDS = {"fp32": [100, 101], "tf32": [150, 151], "fp16": [900, 905], "bf16": [200, 201]}
JUMPING = [layer("a"), layer("b", error=0.3, sensitivity=0.3), layer("c", error=0.3, sensitivity=0.3)]
GROWING = [layer(str(n), error=0.003 * 2**n, sensitivity=0.002 * 2**n) for n in range(8)]


def judged(tmp_path, blocks=None, **audits):
    run = made_up_run(tmp_path, SPEEDS, audits={"fp32": {}} | audits, blocks=blocks)
    return {row["precision"]: row for row in rows(run.summary)}, run.answers[0]


@pytest.mark.parametrize(
    ("measured", "verdict", "named"),
    [
        ({}, "ok", None),
        ({"output_error": 0.02, "output_sensitivity": 0.0}, "ok", None),
        ({"output_error": 0.08, "output_sensitivity": 0.04}, "ok", None),
        ({"output_error": 0.08, "layers": [layer("a"), layer("b", error=0.08)]}, "drift", "b"),
        ({"output_error": 0.4, "layers": [layer("a"), layer("b", error=0.4)]}, "broken", "b"),
        ({"output_error": 0.3, "output_sensitivity": 0.2, "layers": GROWING}, "inconclusive", None),
        ({"output_error": 0.3, "output_sensitivity": 0.3, "layers": JUMPING}, "drift", "b"),
        ({"gradient_error": 1.0}, "broken", None),
        ({"lost_gradients": ["a.bias"]}, "drift", "a"),
        ({"non_finite_gradient": "b.weight"}, "broken", "b"),
        ({"steps_finite": False}, "broken", None),
        ({"compared": False}, "inconclusive", None),
        ({"status": "timeout", "reason": "Slow."}, "inconclusive", None),
    ],
)
def test_error_is_judged_against_the_models_own_sensitivity(tmp_path, measured, verdict, named):
    row = judged(tmp_path, bf16=measured)[0]["bf16"]
    assert (row["status"], row["numerics"], row["first_bad_layer"]) == ("ok", verdict, named)


def test_a_healthy_run_claims_only_the_steps_that_it_saw(tmp_path):
    _, answer = judged(tmp_path)
    assert answer.lead.advice.startswith("Use fp16. It trains at 9.0")
    assert "No problem showed in 10 steps" in answer.lead.numbers and "safe" not in answer.lead.numbers


def test_a_broken_cell_is_never_recommended(tmp_path):
    overflow = {
        "outputs_finite": False,
        "non_finite_layer": "b",
        "layers": [layer("a"), layer("b", peak=83707)],
    }
    found, answer = judged(tmp_path, fp16=overflow)
    assert answer.lead.numbers.startswith(
        "Not everywhere. fp16 is broken: the layer b overflows, reaching 83,707"
    )
    assert answer.lead.advice.startswith("Use bf16. It trains") and answer.tone == "problem"
    assert "fp16 trains" not in " ".join([answer.lead.advice, *answer.others])
    assert (found["fp16"]["headroom"], found["fp16"]["headroom_layer"]) == (65504 / 83707, "b")


def test_nan_while_timed_breaks_a_cell_that_passed_its_audit(tmp_path):
    assert judged(tmp_path, blocks={"fp16": {"finite": False}})[0]["fp16"]["numerics"] == "broken"


def test_amp_is_not_blamed_for_a_baseline_that_gives_nan(tmp_path):
    found, _ = judged(tmp_path, fp32={"outputs_finite": False}, fp16={"outputs_finite": False})
    assert (found["fp32"]["numerics"], found["fp16"]["numerics"]) == ("broken", "inconclusive")


@pytest.mark.parametrize(
    ("audits", "start"),
    [
        ({"fp32": {"convolution_error": 3e-4}}, "The fp32 baseline is not true fp32"),
        ({"tf32": {"matmul_error": 3e-7, "convolution_error": 3e-7}}, "TF32 did not engage"),
    ],
)
def test_tf32_in_the_wrong_cell_leads_the_answer(tmp_path, audits, start):
    answer = judged(tmp_path, **audits)[1]
    assert answer.lead.engagement.startswith(f"Not everywhere. {start}") and answer.tone == "problem"


def test_unreadable_operators_are_unknown_and_not_zero(tmp_path):
    row = judged(tmp_path, bf16={"operators": [], "trace_error": "no symbol"})[0]["bf16"]
    assert (row["low_precision_share"], row["engaged"]) == (None, None)


@pytest.mark.parametrize(("share", "text"), [(1, "100%"), (0.99999, "99.9%"), (0.004, "0.40%"), (0, "0%")])
def test_only_the_whole_is_a_hundred_percent(share, text):
    assert figures.percent(share) == text


def test_products_that_the_compiler_widened_did_not_run_in_low_precision(tmp_path):
    found, answer = judged(tmp_path, bf16={"upcast_share": 0.9})
    assert (found["bf16"]["low_precision_share"], found["bf16"]["engaged"]) == (pytest.approx(0.1), False)
    assert "XLA ran 90% of its matmuls" in answer.lead.engagement
