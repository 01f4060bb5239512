"""Every kind of finding is reached from measurements, and can be put into words."""

from types import SimpleNamespace

import pytest

from ampbench.analysis import verdict
from ampbench.analysis.findings import judge
from ampbench.analysis.findings.finding import OK, Verdict, found
from ampbench.analysis.result import Engagement, Timing
from ampbench.decoding import decode
from ampbench.messages.faults import FINDING_IDS
from ampbench.protocols.precision import FORMATS, INT8_FORMAT
from ampbench.report.wording import findings
from ampbench.store.record_types import AuditRecord, ExchangeRecord
from support import healthy_audit, layer

PLACE = {"layer": "b", "operator": "mm", "file": "~/model.py", "line": 7}
NAN = {"outputs_finite": False, "watched": True}
WRONG = {"output_error": 0.4, "watched": True}
CHAOTIC = {"output_error": 0.3, "output_sensitivity": 0.2, "layers": []}
FLIPPED = {"predictions": 100, "agreement": 0.5, "costly_flips": 0.4}


def fault(kind, phase="forward", **more):
    return {"kind": kind, "phase": phase, "place": PLACE, "share": 0.5, **more}


def raises(error, **more):
    return {"status": "failed", "reason": error, "raised": {"phase": "forward", "place": PLACE, **more}}


def located(fault=None, kind="search", **change):
    return WRONG | {"located": {"change": {"kind": kind, **change}, "fault": fault}}


def series(*means, place=None, **more):
    windows = [
        {"end": 32 * n, "step": 32 * n, "mean": mean, "error": 0.01} for n, mean in enumerate(means, 1)
    ]
    return {"place": place or {}, "windows": windows, **more}


def followed(**course):
    return {"course": course}


READ_OUT = {"file": "~/model.py", "line": 9}
IN_FP32 = followed(
    moved_sizes={"the weights": 0},
    series=[series(2, 1), series(5, 5, place=READ_OUT)],
    moved_shares={"the weights of Slow2": 1},
)


def loop(*events, **measured):
    return {
        "own_loop": {"opened_autocast": True, "used_a_scaler": True} | dict.fromkeys(events, PLACE),
        **measured,
    }


# By kind: the format, what was measured, and what is then said.
MEASURED = {
    "no-problem": ("fp16", {}, "No problem in 10 steps."),
    "sound-layer-by-layer": ("bf16", CHAOTIC | {"layer_by_layer": {"layers": [layer("a")]}}, "than 0.30%"),
    "not-checked": ("fp16", {"status": "timeout", "reason": "Slow."}, "could not be checked. Slow."),
    "not-compared/no-baseline": ("fp16", {"compared": False}, "finite for 10 steps"),
    "not-compared/other-batches": ("fp16", {"batches_differ": True}, "other batches than in fp32"),
    "not-compared/other-sizes": ("fp16", {"outputs_differ_in_size": True}, "differ in size"),
    "not-compared/no-output": ("fp16", {"output_error": None}, "no floating-point output"),
    "judged-on-calibration": ("int8", {"calibrated_on_judged": True}, "only one batch"),
    "no-weight-moved": ("fp16", {"weights_moved": False}, "No weight moved in 8 steps"),
    "not-finite/read-out": (
        "fp16",
        followed(series=[series(place=READ_OUT, non_finite_step=5)]),
        "in step 5.",
    ),
    "outputs-tie": ("bf16", {"tied_share": 0.6}, "60% of the outputs tie"),
    "predictions-differ": (
        "bf16",
        {"predictions": 64, "agreement": 0.047, "costly_flips": 0},
        "Only 4.7% of",
    ),
    "cancellation": ("bf16", located(fault("cancellation")), "As a result, the output is off by 40%"),
    "saturation": ("bf16", located(fault("saturation", value=1.0)), "50% of its values to the same 1,"),
    "lost-increment": ("bf16", located(fault("lost-increment")), "loses what it adds"),
    "rounding": (
        "bf16",
        located(fault("rounding", value=999.0)),
        "up to 999, which bf16 rounds to steps of 4.",
    ),
    "rounding/unplaced": ("bf16", located(lines=[READ_OUT]), "Line 9 of model.py needs more digits"),
    "rounded-table": ("bf16", located(buffers=["rates"]), "The buffer rates cannot bear"),
    "depends-on-loss-scale": ("fp16", located(kind="no-scaling"), "depend on the loss scale."),
    "depends-on-loss-scale/function": (
        "fp16",
        {"gradient_error": 0.95, "scale_fault": fault("not-linear")},
        "hook at line 7 of model.py",
    ),
    "stale-weights": ("bf16", followed(broken_invariants=[fault("stale", step=5)]), "In step 5, the forward"),
    "stale-weights/no-gradient": ("bf16", located(kind="fresh-casts"), "made without gradients"),
    "frozen-state": (
        "bf16",
        followed(broken_invariants=[fault("lost-increment", step=5)]),
        "50% of its incr",
    ),
    "frozen-state/unplaced": (
        "bf16",
        followed(narrow_state=["the weights of Slow2"], moved_shares={"the weights of Slow2": 0.1}),
        "90% of the values that move in fp32 never move in the weights of Slow2",
    ),
    "drifting-state": (
        "bf16",
        followed(narrow_state=["the weights"], moved_sizes={"the weights": 0.02}),
        "has moved the weights by 2.0%",
    ),
    "poisoned-state": (
        "fp16",
        followed(poisoned=["a", "b", "c"], suspect_steps=[9, 16]),
        "b and 1 more is NaN",
    ),
    "training-differs": ("bf16", followed(series=[series(2, 2)]), "about 2 near step 64, where fp32's is 1."),
    "training-differs/read-out": (
        "bf16",
        followed(series=[series(5, 1, place=READ_OUT)]),
        "line 9 of model.py",
    ),
    "shrinking-headroom": (
        "fp16",
        followed(peaks=[fault("peak", value=3e4, step=64)], steps_to_overflow=100),
        "The forecast is an overflow near step 100.",
    ),
    "not-finite/output": ("fp16", NAN, "every layer's output is finite"),
    "not-finite/layer": ("fp16", NAN | {"non_finite_layer": "b"}, "NaN or infinity is b."),
    "not-finite/gradient": ("fp16", {"non_finite_gradient": "b.bias"}, "b.bias is NaN or infinite at every"),
    "not-finite/step": ("bf16", {"steps_finite": False}, "at step 8."),
    "scale-unsettled": ("fp16", {"scale_settled": False, "skipped_steps": 7}, "skipped 7 of 8 steps."),
    "lost-gradients": ("fp16", {"lost_gradients": ["a.bias", "b.bias"]}, "2 parameters lost all"),
    "inaccurate": ("bf16", WRONG | {"layers": [layer("b", 0.4)]}, "explains 0.30%; the error starts at"),
    "inaccurate/fragile-layer": ("bf16", CHAOTIC | {"layers": [layer("b", 0.3, 0.3)]}, "b, which cannot"),
    "inaccurate/sensitive-model": ("bf16", CHAOTIC | {"output_sensitivity": None}, "an unmeasurable"),
    "inaccurate/lossy": ("int8", {"output_error": 0.6}, "The output is off by 60%."),
    "overflow": ("fp16", WRONG | {"silent_faults": [fault("overflow", value=7e4)]}, "reaching 70,000, past"),
    "overflow/layer": (
        "fp16",
        {"outputs_finite": False, "non_finite_layer": "b", "layers": [layer("b", peak=9e4)]},
        "The layer b overflows, reaching 90,000 in fp32",
    ),
    "underflow": ("fp16", NAN | {"forward_fault": fault("underflow", consumer="log")}, "The log operator"),
    "underflow/singular": (
        "bf16",
        NAN | {"forward_fault": fault("singular", step=3)},
        "step 3, because bf16",
    ),
    "backward-overflow": (
        "fp16",
        {"non_finite_gradient": "b.bias", "backward_fault": fault("overflow", "backward")},
        "matmul operator in the layer b (line 7 of model.py) overflows fp16's limit of 65,504, even with no",
    ),
    "optimizer-underflow": ("fp16", NAN | {"forward_fault": fault("singular", "optimizer")}, "held in fp16"),
    "scale-collapsed": ("fp16", {"loss_scales": [4, 0.25]}, "fell to 2^-2"),
    "no-master-weights": ("bf16", {"stuck_share": 0.9}, "90% of the weights that move in fp32 never move."),
    "fp16-under-bf16": ("bf16", {"operators": [{"layer": "b", "dtype": "float16", "macs": 1}]}, "b runs in"),
    "predictions-change": ("bf16", FLIPPED | {"layers": [layer("a", peak=99, dtype="bfloat16")]}, "of 0.5."),
    "predictions-change/int8": ("int8", FLIPPED, "Of 100 predictions, 50% change (40% without the near-"),
    "predictions-change/scaled": ("nvfp4", FLIPPED, "This model loses too much in the format."),
    "usual-flips": (
        "fp8",
        FLIPPED | {"agreement": 0.8, "costly_flips": 0.1},
        "That is usual in this format.",
    ),
    "predictions-change/pruned": (
        "fp16",
        FLIPPED | {"pruned": True, "task_metric": 0.5, "baseline_task_metric": 1, "metric_samples": 100},
        "The metric falls from 1 to 0.5. Of 100 predictions",
    ),
    "discrete-choice": ("bf16", {"flips": [{"place": PLACE, "share": 0.02}]}, "Rounding changes 2.0%"),
    "raises-under-amp": ("bf16", raises("Error: odd. More."), "not take bf16 values (Error: odd)."),
    "raises-under-amp/no-kernel": ("fp16", raises("not implemented for 'Half'"), "is refused in fp16"),
    "raises-under-amp/unsafe": ("fp16", raises("it is unsafe to autocast"), "autocast refuses"),
    "raises-under-amp/cross-entropy": (
        "fp16",
        raises("binary_cross_entropy is unsafe to autocast"),
        "Logits",
    ),
    "raises-under-amp/large-constant": ("fp16", raises("without overflow"), "too large for fp16"),
    "raises-under-amp/numpy": ("bf16", raises("Got unsupported ScalarType"), "NumPy has no bf16"),
    "raises-under-amp/mixed-types": ("bf16", raises("must have the same dtype"), "bf16 and fp32 tensors"),
    "raises-under-amp/custom-function": ("bf16", raises("dtype", custom_function="Turn"), "Turn lacks"),
    "no-master-weights/refused": ("fp16", raises("Attempting to unscale FP16 gradients."), "refuses (line 7"),
    "scaler-misused/never-updated": ("fp16", raises("already been called since the last update"), "never"),
    "scaler-misused/unscaled-twice": (
        "fp16",
        raises("has already been called on this optimizer since"),
        "twice",
    ),
    "scaler-misused/updated-early": (
        "fp16",
        raises("No inf checks were recorded prior to update"),
        "no step",
    ),
    "scaler-misused/unscaled-late": ("fp16", raises("unscale_() is being called after step"), "not updated"),
    "scaler-misused/nothing-scaled": ("fp16", raises("_scale is None"), "scaled no loss"),
    "scaler-misused/stepped-while-scaled": (
        "fp16",
        loop("stepped_while_scaled", gradient_norm_ratio=8),
        "8 times",
    ),
    "scaler-misused/rescaled-early": ("fp16", loop("rescaled_before_the_step"), "mid-accumulation (line 7"),
    "scaler-misused/made-again": ("fp16", loop("scaler_made_again"), "a new scaler for every step"),
    "clip-before-unscale": (
        "fp16",
        loop("clipped_while_scaled", non_finite_gradient="a"),
        "optimizer are NaN",
    ),
    "forward-outside-autocast": (
        "fp16",
        loop("outside_autocast", operators=[{"layer": "a", "dtype": "float32", "macs": 1}]),
        "calls its model outside it (line 7 of model.py).",
    ),
    "no-loss-scaling": ("fp16", {"own_loop": {}, "gradient_underflow": 0.2}, "scaling, and 20% of the"),
    "steps-skipped": ("fp16", loop(late_skipped_steps=4, late_steps=20), "skipped 4 of the last 20 steps,"),
    "updates-differ/gradients": ("fp16", loop(gradient_error=2.0), "are off by 200%."),
    "updates-differ/size": ("fp16", loop(update_ratio=3.0), "its updates are 3 times the size."),
}
SOUND = Verdict.of(found("no-problem", OK, steps=1))
NARROW_BASELINE = SimpleNamespace(timing=Timing(), engagement=Engagement(stray_low_precision_share=1))


def audit(number_format, role="candidate", **measured):
    return decode(healthy_audit(SimpleNamespace(format=number_format, role=role)) | measured, AuditRecord)


def exchanged(**measured):
    return verdict.with_exchange(SOUND, ExchangeRecord(**measured), "bf16")


# These come from more than the cell's own audit.
JUDGED = {
    "baseline-not-finite": (judge(audit("fp16"), audit("fp32", **NAN), FORMATS["fp16"]).verdict, "itself"),
    "baseline-in-low-precision": (verdict.with_the_rounds(SOUND, Timing(), NARROW_BASELINE, False), "too"),
    "not-finite/timed": (verdict.with_the_rounds(SOUND, Timing(finite=False), None, False), "was timed"),
    "untrained": (verdict.with_the_rounds(SOUND, Timing(), None, True), "1 step. No training step fitted"),
    "passed-own-check": (verdict.of_own_check(Timing(measures={"error": 0})), "It passed"),
    "failed": (verdict.of_own_check(Timing(own_failure="fp16 {{ fails }}.")), "fp16 {{ fails }}."),
    "exchange/overflow": (exchanged(comm_finite=False), "averaged in bf16, overflow."),
    "exchange/error": (exchanged(comm_error=0.1), "10% off"),
    "exchange/not-checked": (exchanged(), "No step gave finite gradients"),
}


def result_in(number_format):
    return SimpleNamespace(cell=SimpleNamespace(format=number_format), trials=[], ruled_out=())


@pytest.mark.parametrize("kind", MEASURED)
def test_a_measurement_gives_its_finding(kind):
    number_format, measured, says = MEASURED[kind]
    judged = judge(
        audit(number_format, **measured),
        audit("fp32", "baseline", **IN_FP32),
        FORMATS.get(number_format, INT8_FORMAT),
    )
    finding = {finding.kind: finding for finding in (*judged.verdict.reasons, *judged.findings)}[kind]
    said = findings.message([finding], result_in(number_format))
    if kind in findings.CAUSES:
        said += f" {findings.remedy(finding, result_in(number_format))}"
    assert says in said and said[0] == said[0].upper() and said.endswith(".") and "{" not in said


@pytest.mark.parametrize("kind", JUDGED)
def test_the_rounds_and_the_baseline_give_theirs(kind):
    judged, says = JUDGED[kind]
    assert judged.reasons[-1].kind == kind and says in findings.message(judged.reasons, result_in("fp16"))


def test_a_gap_that_a_nudge_to_fp32_opens_too_is_no_fault():
    own = audit("bf16", **followed(series=[series(2, 2)]), nudged={"series": [series(2, 1.5)]})
    assert judge(own, audit("fp32", "baseline", **IN_FP32), FORMATS["bf16"]).verdict.numerics == "ok"


def test_every_kind_is_tried_and_every_cause_can_be_a_gate():
    # Only a second audit, under CUDA's rules, gives "not-engaged", and only a launch gives "spike".
    assert {*MEASURED, *JUDGED, "not-engaged", "spike"} == {*findings.SYMPTOMS, *findings.CAUSES}
    assert {kind.partition("/")[0] for kind in findings.CAUSES} == set(FINDING_IDS)
