"""On a GPU: the forecast against what the card really does."""

import pytest

from gpu.machine import ONCE, needs
from support import by_precision, cli

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("model", ["resnet50", "vit-b16"])
def test_the_forecast_of_speed_and_memory_holds(model):
    needs("cudnn")
    rows = by_precision(cli("run", model, "-b", 64, *ONCE, "-p", "fp16"))
    if not rows["fp16"].get("gpu"):
        pytest.skip(f"ampbench has no data sheet for the {rows['fp16']['hardware']}.")
    for row in rows.values():
        assert row["forecast_memory_bytes"] == pytest.approx(row["allocator_peak_bytes"], rel=0.1)
    amp = rows["fp16"]
    assert amp["forecast_speedup_low"] <= amp["speedup"] <= amp["forecast_speedup_high"]
