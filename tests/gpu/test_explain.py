"""On a GPU: `explain`'s experiments."""

import pytest

from gpu.machine import ONCE, SMALL, needs
from support import by_precision, cli

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("framework", ["torch", "tensorflow", "mxnet", "jax"])
def test_every_experiment_runs_on_the_card(framework):
    needs("profiler", framework)
    for row in by_precision(cli("explain", "cnn", *SMALL, "-f", framework, *ONCE, "-p", "fp16")).values():
        assert row["experiment_failures"] == {}
        assert row["step_split"]["convolutions"] > 0
        assert row["achieved_flops"] < row["peak_flops"]


def test_a_tiny_batch_is_host_bound_on_the_card():
    needs("profiler")
    rows = by_precision(cli("explain", "resnet18", "-b", 1, "--shape", "image_size=64", *ONCE, "-p", "fp16"))
    assert rows["fp16"]["causes"][0]["id"] == "host-bound"
