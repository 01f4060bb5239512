"""How audits' measurements are taken and judged."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ampbench import Task
from ampbench.analysis import figures
from ampbench.analysis.frames import rows
from ampbench.protocols.framework import Setting
from ampbench.worker.audit import engagement
from ampbench.worker.audit.distance import Distance, rounded, underflow
from ampbench.worker.audit.observation import Recorder
from ampbench.worker.frameworks.torch.adapter import TorchAdapter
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
        ({"compared": None}, "inconclusive", None),
        ({"status": "timeout", "reason": "Slow."}, "inconclusive", None),
    ],
)
def test_error_is_judged_against_the_models_own_sensitivity(tmp_path, measured, verdict, named):
    row = judged(tmp_path, bf16=measured)[0]["bf16"]
    assert (row["status"], row["numerics"], row["first_bad_layer"]) == ("ok", verdict, named)


def test_a_healthy_run_claims_only_the_steps_that_it_saw(tmp_path):
    _, answer = judged(tmp_path)
    assert answer.verdict.startswith("fp16 trains 9.0")
    assert all("No problem in 10 steps." in line and "safe" not in line for line in answer.evidence)


def test_a_broken_cell_is_never_recommended(tmp_path):
    overflow = {
        "outputs_finite": False,
        "non_finite_layer": "b",
        "layers": [layer("a"), layer("b", peak=83707)],
    }
    found, answer = judged(tmp_path, fp16=overflow)
    assert answer.verdict.startswith("fp16 is broken: the layer b overflows, reaching 83,707")
    assert "bf16 trains" in answer.verdict
    assert "fp16 trains" not in " ".join([answer.verdict, *answer.others])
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
    assert judged(tmp_path, **audits)[1].verdict.startswith(start)


def test_unreadable_operators_are_unknown_and_not_zero(tmp_path):
    row = judged(tmp_path, bf16={"operators": [], "trace_error": "no symbol"})[0]["bf16"]
    assert (row["low_precision_share"], row["engaged"]) == (None, None)


@pytest.mark.parametrize(("share", "text"), [(1, "100%"), (0.99999, "99.9%"), (0.004, "0.40%"), (0, "0%")])
def test_only_the_whole_is_a_hundred_percent(share, text):
    assert figures.percent(share) == text


@given(st.floats(2**-14, 6e4, width=32))
def test_rounding_is_the_formats_own(value):
    values = np.array([value, -value], np.float32)
    assert rounded(values, 11).tolist() == torch.tensor(values).half().tolist()
    assert rounded(values, 8).tolist() == torch.tensor(values).bfloat16().tolist()


def test_the_probe_tells_tf32_from_fp32():
    class Tf32:
        def multiply(self, left, right):
            return rounded(left, 11) @ rounded(right, 11)

        def convolve(self, images, kernels):
            return torch.conv2d(torch.tensor(images), torch.tensor(kernels)).numpy()

    errors = engagement.probe_float32(Tf32())
    assert 2e-4 < errors["matmul_error"] < 4e-4
    assert 0 < errors["convolution_error"] < 5e-6


def test_sampled_gradients_give_direction_size_and_underflow():
    exact = np.random.default_rng(0).standard_normal(2**20).astype(np.float32)
    flushed = np.where(np.abs(exact) < 0.6745, 0, exact)  # the smaller half
    reference, own = Recorder(np.asarray, 1.0), Recorder(np.asarray, 1024.0)
    reference.gradient("w", exact)
    own.gradient("w", flushed * 1024)
    distance = Distance()
    distance.add(own.seen, reference.seen)
    kept = np.linalg.norm(flushed) / np.linalg.norm(exact)
    assert distance.gradient_measures()["gradient_cosine"] == pytest.approx(kept, abs=0.002)
    assert distance.gradient_measures()["gradient_norm_ratio"] == pytest.approx(kept, abs=0.002)
    assert np.divide(*underflow(own.seen, reference.seen)) == pytest.approx(0.5, abs=0.01)


def test_kernels_on_tensor_cores_are_told_by_name():
    kernels = {
        "nvjet_hsh_128x256_64x4_2x1_v_bz_coopA_TNT": 1,
        "sm90_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc": 2,
        "ampere_fp16_s16816gemm_fp16_128x128": 3,
        "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma": 1,
        "cudnn::bn_fw_tr_1C11_kernel_NCHW": 3,
        "Memcpy HtoD (Pageable -> Device)": 50,
    }
    assert engagement.tensor_core_share(kernels) == 0.6
    assert engagement.tensor_core_share({}) is None


@pytest.mark.parametrize("mode", ["train", "infer"])
@pytest.mark.parametrize(
    ("model", "shape", "macs"),
    [
        (
            torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True),
            (5, 16),
            5 * (4 * 256 + 2 * 512 + 2 * 5 * 16),
        ),
        (torch.nn.LSTM(8, 4, batch_first=True), (5, 8), 5 * 4 * 4 * (8 + 4)),
        (torch.nn.ConvTranspose2d(4, 6, 3, 2), (4, 5, 5), 4 * 25 * 6 * 9),
        (torch.nn.Conv1d(4, 4, 3, groups=4), (4, 10), 4 * 8 * 3),
    ],
)
def test_fused_layers_and_fast_paths_are_counted(model, shape, macs, mode):
    adapter = TorchAdapter(Setting("cpu", None, mode, "fp32", "fp32", seed=0))
    subject = adapter.subject(Task(model, [(torch.randn(3, *shape), None)], loss=print), mode)
    assert engagement.census(subject, subject.next_batch())["macs"] == macs
