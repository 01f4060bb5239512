"""Every framework builds the same network, shown with the real frameworks."""

import json

import numpy as np
import pytest

from ampbench import plugins
from support import OTHER_FRAMEWORKS, in_framework

# Trainable parameters, and forward multiply-accumulates a sample, from the layers' shapes.
SIZES = {
    "cnn": (373_834, 158_075_392),
    "resnet18": (11_689_512, 1_814_073_344),
    "resnet50": (25_557_032, 4_089_184_256),
    "vit-b16": (86_567_656, 17_563_828_224),
    "bert-base": (109_483_778, 11_174_217_216),
    "gpt2": (124_439_808, 16_114_089_984),
}
TOLERANCE = 1e-4


def inspected(framework, folder):
    path = folder / f"{framework}.json"
    if not path.exists():
        in_framework(framework, "same_network.py", plugins.frameworks[framework].adapter, folder)
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("networks")


@pytest.fixture(scope="module")
def torch_results(folder):
    return inspected("torch", folder)


@pytest.fixture(scope="module", params=["torch", *OTHER_FRAMEWORKS])
def results(request, folder, torch_results):
    return inspected(request.param, folder)


def logit_error(ours, theirs):
    return np.linalg.norm(np.subtract(ours["logits"], theirs["logits"])) / np.linalg.norm(theirs["logits"])


@pytest.mark.parametrize("workload", SIZES)
def test_the_built_model_has_the_reference_size(results, workload):
    assert (results[workload]["parameters"], results[workload]["macs"]) == SIZES[workload]


@pytest.mark.parametrize("workload", SIZES)
@pytest.mark.parametrize("framework", OTHER_FRAMEWORKS)
def test_logits_and_the_loss_after_a_step_agree_with_pytorch(folder, torch_results, framework, workload):
    ours, theirs = inspected(framework, folder)[workload], torch_results[workload]
    assert logit_error(ours, theirs) < TOLERANCE
    assert ours["losses"] == pytest.approx(theirs["losses"], rel=TOLERANCE)
    before, after = ours["losses"]
    assert abs(after / before - 1) > 20 * TOLERANCE, "the step is too small to show anything"


def test_a_planted_v1_stride_is_caught(results, torch_results):
    planted = results["resnet50-v1"]
    assert (planted["parameters"], planted["macs"]) == (SIZES["resnet50"][0], 3_857_973_248)
    assert logit_error(planted, torch_results["resnet50"]) > 100 * TOLERANCE
