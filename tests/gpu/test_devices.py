"""On a GPU: several devices at once."""

import json

import pytest

import ampbench
from gpu.machine import ONCE, SMALL, cards
from support import cli

pytestmark = pytest.mark.gpu


def test_a_card_and_the_cpu_run_at_once_and_copies_are_timed():
    arguments = [
        "cnn",
        *SMALL,
        "--device",
        "cuda:0,cpu",
        "--concurrent",
        "-p",
        "fp32",
        "--no-audit",
        "--rounds",
        1,
    ]
    assert len(json.loads(cli("run", *arguments, "--json", "--out", "run").stdout)[-1]["members"]) == 2
    rates = {
        (each.source, each.target): max(each.bytes_per_second)
        for each in ampbench.load("run").stored.manifest.links
    }
    assert rates[None, "cuda:0"] > 0 and rates["cuda:0", "cuda:0"] < 1e13


def test_two_cards_average_their_gradients_through_nccl():
    if len(cards()) < 2:
        pytest.skip("There is only one card.")
    for row in json.loads(
        cli("run", "cnn", *SMALL, "--ranks", 2, "-p", "fp16", "--comm-precision", "fp16", *ONCE).stdout
    ):
        assert (row["device"], row["numerics"]) == ("cuda:0,cuda:1", "ok")
        assert row["comm_error"] < (1e-3 if row["variant"] else 1e-6)
