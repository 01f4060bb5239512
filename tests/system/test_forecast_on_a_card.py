"""A forecast's memory against the simulated card's allocator, and its place beside a measurement."""

import pytest

from support import ROOT, by_precision, cli

pytestmark = pytest.mark.system
ONCE = ["-p", "fp16", "--rounds", 1, "--seconds", 0.3, "--json"]
KNOWN = {"STAND_IN_CARD": "8.0 NVIDIA A100-SXM4-40GB"}


@pytest.mark.parametrize(
    "work",
    [
        "resnet18 -b 16 --shape image_size=64",
        "gpt2 -b 8 --shape layers=2,width=256,length=128,vocabulary=4096",
        "cnn -b 64 --shape image_size=64,width=32 --mode infer",
    ],
)
def test_peak_memory_is_within_a_tenth_of_the_allocators(card, work):
    forecast = by_precision(cli("forecast", *work.split(), "--gpu", "A100", "-p", "fp16", "--json"))
    measured = by_precision(cli("run", *work.split(), *ONCE, "--no-audit", env=card()))
    for name in ("fp32", "fp16"):
        found, peak = forecast[name]["forecast_memory_bytes"], measured[name]["allocator_peak_bytes"]
        print(f"{work}, {name}: {found / peak - 1:+.1%} of {peak / 2**20:.0f} MiB")
        assert found == pytest.approx(peak, rel=0.1)


@pytest.mark.parametrize("work", ["cnn -b 4 --shape image_size=8,width=8", f"{ROOT}/examples/train.py"])
def test_a_run_on_a_known_card_shows_its_forecast_apart(card, work):
    done = cli("run", *work.split(), *ONCE, env=card() | KNOWN)
    amp = by_precision(done)["fp16"]
    assert (amp["gpu"], amp["forecast_limit"]) == ("A100 SXM4 40GB", "host")
    assert amp["forecast_speedup"] < 1 and amp["forecast_throughput"] != amp["throughput"]
    assert "Forecast against measurement" in done.stderr
