"""On a GPU: TensorFlow, MXNet and JAX, and the solver."""

import pytest

from gpu.machine import ONCE, SMALL, needs
from support import by_precision, cli

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("framework", ["tensorflow", "mxnet", "jax"])
def test_another_framework_runs_amp_on_the_card(framework):
    needs(framework)
    rows = by_precision(cli("run", "cnn", *SMALL, "-f", framework, *ONCE, "-p", "fp16"))
    for row in rows.values():
        assert (row["status"], row["engaged"], row["numerics"]) == ("ok", True, "ok")
        assert row["peak_memory_bytes"] > 0


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_lu_solve_converges_in_every_precision(framework):
    needs(framework)
    rows = by_precision(cli("run", "lu-solve", "-f", framework, "--shape", "size=1024,condition=10", *ONCE))
    assert all(row["numerics"] == "ok" for row in rows.values())
