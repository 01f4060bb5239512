import os
from pathlib import Path

import pytest
import torch
import torchvision
from torch.utils.flop_counter import FlopCounterMode

from ampbench import Task
from ampbench.errors import TaskError
from ampbench.protocols.framework import Setting
from ampbench.worker.frameworks.torch.adapter import TorchAdapter
from ampbench_workloads.resnet.torch import Residual, build
from support import cli


def adapter(precision, mode="train"):
    return TorchAdapter(Setting("cpu", None, mode, precision, precision, seed=0))


def linear_task(scale=1.0):
    return Task(torch.nn.Linear(4, 2), [(scale * torch.randn(3, 4), torch.randn(3, 2))], torch.nn.MSELoss())


@pytest.mark.parametrize("mode", ["train", "infer"])
@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp32", torch.float32), ("fp16", torch.float16), ("bf16", torch.bfloat16)]
)
def test_a_step_computes_in_its_precision_on_fp32_weights(precision, dtype, mode):
    framework, task, seen = adapter(precision, mode), linear_task(), []
    task.model.register_forward_hook(lambda module, _, out: seen.append((out.dtype, out.requires_grad)))
    before = task.model.weight.detach().clone()
    stepper = framework.stepper(task)
    assert [stepper.step() for _ in range(6)] == [3] * 6
    assert set(seen) == {(dtype, mode == "train")}
    assert task.model.weight.dtype == torch.float32
    assert task.model.training == (mode == "train") == (not torch.equal(before, task.model.weight))
    assert stepper.check().finite


def test_an_overflow_skips_the_step_and_halves_the_scale():
    task = linear_task(scale=1e6)
    before = task.model.weight.detach().clone()
    stepper = adapter("fp16").stepper(task)
    assert stepper.check().loss_scale == 65536
    stepper.step()
    assert (stepper.check().loss_scale, stepper.check().finite) == (32768, False)
    assert torch.equal(before, task.model.weight)


def test_an_overflow_in_inference_shows():
    stepper = adapter("fp16", "infer").stepper(linear_task(scale=1e7))
    stepper.step()
    assert not stepper.check().finite


@pytest.mark.parametrize(
    "in_users_file",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.cudnn, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "tf32"),
    ],
)
@pytest.mark.parametrize(("precision", "expected"), [("tf32", "tf32"), ("fp32", "ieee")])
def test_tf32_is_as_the_cell_says_whatever_the_users_file_sets(precision, expected, in_users_file):
    framework = adapter(precision)
    in_users_file()
    framework.enforce_precision()
    settings = framework.settings()
    assert {settings[f"{name}.fp32_precision"] for name in ("cuda.matmul", "cudnn.conv", "cudnn.rnn")} == {
        expected
    }
    assert settings["mkldnn.matmul.fp32_precision"] == "ieee"
    assert torch.backends.cuda.matmul.allow_tf32 == torch.backends.cudnn.allow_tf32 == (precision == "tf32")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": len}, "torch.nn.Module"),
        ({"loss": None}, "--mode infer"),
        ({"optimizer": torch.optim.SGD}, "instance"),
    ],
)
def test_an_unusable_task_is_named(change, message):
    with pytest.raises(TaskError, match=message):
        adapter("fp32").stepper(Task(**vars(linear_task()) | change))


@pytest.mark.parametrize(
    ("depth", "parameters", "macs"), [(18, 11_689_512, 1_814_073_344), (50, 25_557_032, 4_089_184_256)]
)
def test_resnets_are_torchvisions(depth, parameters, macs):
    ours = build(1, depth, image_size=224, classes=1000).model.eval()
    assert all(not block.branch[-1].bn.weight.any() for block in ours if isinstance(block, Residual))
    assert sum(parameter.numel() for parameter in ours.parameters()) == parameters
    theirs = torchvision.models.get_model(f"resnet{depth}").eval()
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    image = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        with FlopCounterMode(display=False) as counter:
            logits = ours(image)
        torch.testing.assert_close(logits, theirs(image))
    assert counter.get_total_flops() == 2 * macs


def test_a_pytorch_that_lacks_a_private_name_is_refused_with_that_name():
    Path("sitecustomize.py").write_text(
        "import sys\nif 'ampbench_worker' in ' '.join(sys.orig_argv):\n"
        "    import torch._dynamo\n    del torch._C._current_autograd_node\n"
    )
    path = os.pathsep.join([str(Path.cwd()), os.environ.get("PYTHONPATH", "")])
    said = " ".join(cli("check", "cnn", "-p", "fp32", env={"PYTHONPATH": path}, status=1).stdout.split())
    assert "lacks a private name that ampbench needs" in said and "_current_autograd_node" in said
