"""The table of cards, the sums behind a forecast, and the fit that it rests on."""

import importlib
from dataclasses import astuple, replace

import pytest

import ampbench
from ampbench.analysis.forecast import Forecast, ForecastRecord, TracedStep
from ampbench.analysis.forecast.speedup import stored_fit
from ampbench.devices.nvidia import cards
from ampbench.messages.forecasts import CAST, CONVOLUTION, MATMUL, OTHER, Operators, StepTrace
from ampbench.report.wording.forecasts import on_speed
from support import CARD, ROOT, request

GIB = 2**30


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("t4", "T4"),
        ("Tesla V100-PCIE-32GB", "V100 PCIe 32GB"),
        ("A100", "A100 SXM4 80GB"),
        ("a100-40g", "A100 SXM4 40GB"),
        ("NVIDIA A100 80GB PCIe", "A100 PCIe 80GB"),
        ("NVIDIA H100 80GB HBM3", "H100 SXM5"),
        ("h100pcie", "H100 PCIe"),
        ("H100 94GB", "H100 NVL"),
        ("A6000", "RTX A6000"),
        ("6000 ada", "RTX 6000 Ada"),
        ("rtx4090", "RTX 4090"),
        ("5090", "RTX 5090"),
        ("l40s", "L40S"),
        ("L4 24GB", "L4"),
    ],
)
def test_a_card_is_found_as_people_and_drivers_name_it(typed, name):
    assert cards.data_sheet(typed).name == name
    assert cards.data_sheet(name).name == name


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("A1000", "Unknown card 'A1000'. The nearest names: A100"),
        ("RTX 3060", "no data sheet for the RTX 3060"),
        ("A100 24GB", "Choose from: A100 SXM4 80GB"),
        ("RTX 6000", "different generations"),
    ],
)
def test_another_name_is_not_guessed(typed, message):
    with pytest.raises(ampbench.UsageError, match=message):
        cards.data_sheet(typed)


@pytest.mark.parametrize(
    "name", ["NVIDIA GeForce RTX 4090 Laptop GPU", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "GeForce RTX 3090 Ti"]
)
def test_a_card_that_only_shares_a_name_gets_no_other_cards_figures(name):
    assert cards.data_sheet_of(replace(CARD, name=name)) is None


def test_each_data_sheet_has_the_formats_of_its_capability():
    for name in cards.FORECASTABLE:
        device = cards.describe_card("cuda:0", *cards.identify(name), 0, None, {})
        runs = {one for one in ("fp32", "tf32", "fp16", "bf16") if not device.cannot_run(one)}
        assert set(cards.data_sheet(name).teraflops) == runs, name


def forecast(fp32, fp16, card="A100", peaks=((GIB, 2**20),)):
    steps = {
        name: TracedStep(name, StepTrace(operators, 8, list(peaks), True))
        for name, operators in (("fp32", fp32), ("fp16", fp16))
    }
    return Forecast("fp16", cards.data_sheet(card), ForecastRecord(cards=[], steps=steps, shape=""))


def test_strict_fp32_is_never_forecast_to_beat_tf32():
    """On this card both have one peak, and tensor cores would add the cost of transposing."""
    steps = [
        [Operators(CONVOLUTION, 0, size, name, 10**9, channels_first=True)]
        for name, size in (("fp32", 2 * GIB), ("fp16", GIB))
    ]
    found = forecast(*steps, card="RTX 4090")
    assert found.speedup().value == pytest.approx(found.over_tf32.value) == pytest.approx(2, rel=0.01)


def test_the_limit_is_whichever_takes_longest():
    product = [[Operators(MATMUL, 0, 10**6, name, 10**13)] for name in ("fp32", "fp16")]
    copy = [[Operators(OTHER, 0, size)] for size in (4 * GIB, 2 * GIB)]
    small = [Operators(OTHER, 0, 2**20, count=100)]
    computing, moving = forecast(*product), forecast(*copy)
    launching = forecast(small, [Operators(OTHER, 0, 2**19, count=100), Operators(CAST, 8, 0, count=100)])
    assert [one.time().limit for one in (computing, moving, launching)] == ["arithmetic", "memory", "host"]
    assert 5 < computing.speedup().value < 312 / 19.5
    assert (moving.speedup().value, computing.over_tf32.value) == pytest.approx((2, 2))
    assert (
        launching.speedup(launching.pays_from // 2).value
        < 1.05
        <= launching.speedup(launching.pays_from).value
    )
    assert on_speed(launching, True).endswith(f"expect no gain below batch {launching.pays_from:,}.")


@pytest.mark.parametrize(("fixed", "growing", "fits"), [(4, 8, True), (4, 11, None), (4, 13, False)])
def test_memory_fits_only_with_room_to_spare(fixed, growing, fits):
    step = [Operators(OTHER, 8, 8)]
    found = forecast(step, step, "T4", [(fixed * GIB, growing * GIB), (6 * GIB, 0)])
    assert (found.fits, found.memory_bytes) == (fits, (fixed + growing) * GIB)
    assert found.largest_batch == {8: 9, 11: 6, 13: 5}[growing]


def test_a_forecast_is_planned_at_a_cards_size_unless_one_is_given():
    def cell(**options):
        return (
            ampbench.studies.studies()["forecast"]
            .plan(request("resnet50", study="forecast", **options))
            .cells[1]
        )

    assert (cell().batch_size, cell().shape["image_size"], cell().unsupported) == (64, 224, None)
    assert (cell(batch_size=2).batch_size, cell(batch_size=2).shape["image_size"]) == (2, 224)
    assert (cell(shape="image_size=64").batch_size, cell(shape="image_size=64").shape["image_size"]) == (
        64,
        64,
    )


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [("cnn", {"precision": "fp8"}, "no forecast for fp8"), ("lu-solve", {}, "for a PyTorch model or script")],
)
def test_what_cannot_be_forecast_is_refused_at_once(target, options, message):
    with pytest.raises(ampbench.UsageError, match=message):
        ampbench.forecast(target, **options)


def test_the_stored_constants_are_those_that_the_published_figures_give(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks/forecast")
    fit = importlib.import_module("fit")
    constants = fit.fitted_constants((*fit.pairs("published-speedups"), *fit.timm_figures()))
    assert astuple(constants) == pytest.approx(astuple(stored_fit().constants), rel=0.03)
