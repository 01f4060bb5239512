"""How audits take their measurements."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ampbench import Task
from ampbench.protocols.framework import Setting
from ampbench.worker.audit import arithmetic
from ampbench.worker.audit.distance import Distance, rounded, underflow
from ampbench.worker.audit.observation import Recorder
from ampbench.worker.frameworks.torch.adapter import TorchAdapter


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

    found = arithmetic.with_float32_errors(arithmetic.Arithmetic(), Tf32())
    assert 2e-4 < found.matmul_error < 4e-4
    assert 0 < found.convolution_error < 5e-6


def test_sampled_gradients_give_direction_size_and_underflow():
    exact = np.random.default_rng(0).standard_normal(2**20).astype(np.float32)
    flushed = np.where(np.abs(exact) < 0.6745, 0, exact)  # the smaller half
    reference, own = (Recorder(np.asarray, scale, with_predictions=False) for scale in (1.0, 1024.0))
    reference.gradient("w", exact)
    own.gradient("w", flushed * 1024)
    distance = Distance()
    distance.add(own.seen, reference.seen)
    kept = np.linalg.norm(flushed) / np.linalg.norm(exact)
    assert distance.gradients.cosine == pytest.approx(kept, abs=0.002)
    assert distance.gradients.norm_ratio == pytest.approx(kept, abs=0.002)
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
    assert arithmetic.tensor_core_share(kernels) == 0.6
    assert arithmetic.tensor_core_share({}) is None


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
    task = Task(model, [(torch.randn(3, *shape), None)], loss=lambda outputs, _: outputs[0].sum())
    subject = adapter.auditable(task, mode)
    assert arithmetic.traced(subject, subject.next_batch())[0].macs == macs
