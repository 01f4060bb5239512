import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ampbench import figures
from ampbench.analysis.estimate import Estimate, paired_ratio
from ampbench.report.summary import rows
from support import card_run, card_samples, made_up_run


def row(run, precision):
    return next(each for each in rows(run.summary) if each["precision"] == precision)


def test_the_interval_is_a_paired_t_interval_on_log_throughput():
    cell, baseline = [210, 190, 260, 205], [100, 97, 120, 104]
    expected = stats.ttest_rel(np.log(cell), np.log(baseline)).confidence_interval()
    ratio = paired_ratio(dict(enumerate(cell)), dict(enumerate(baseline)))
    assert (ratio.low, ratio.high) == pytest.approx((math.exp(expected.low), math.exp(expected.high)))


def test_intervals_cover_the_truth_95_times_in_100_on_a_drifting_machine():
    random, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        drift = random.lognormal(0, 0.3, 3)
        cell, baseline = (dict(enumerate(gain * drift * random.lognormal(0, 0.05, 3))) for gain in (2, 1))
        covered += paired_ratio(cell, baseline).includes(2)
    assert 0.935 < covered / 2000 < 0.965


@pytest.mark.parametrize(
    ("figures", "expected"),
    [((2, 1.5, 3), "gain"), ((0.5, 0.4, 0.6), "loss"), ((2, 1, 3), "neither"), ((2,), None), ((), None)],
)
def test_an_estimate_says_what_its_interval_shows(figures, expected):
    ratio = Estimate(*figures)
    shown = {"gain": ratio.is_clear_gain, "loss": ratio.is_clear_loss, "neither": ratio.shows_no_difference}
    assert [name for name in shown if shown[name]] == ([expected] if expected else [])
    assert bool(ratio) == bool(figures)


@given(st.floats(1.0006, 500), st.floats(1.0001, 2))
def test_a_written_interval_stays_on_its_side_of_one(low, spread):
    _, interval = figures.ratio(Estimate(low * spread, low, low * spread**2))
    assert float(interval.split()[0]) > 1


@pytest.mark.parametrize(
    ("estimate", "written"),
    [
        (Estimate(0.2178, 2e-11, 1.7e9), "0.22x (under 0.001 to over 1,000)"),
        (Estimate(0.87, 0.0302, 25.07), "0.87x (0.030 to 25)"),
        (Estimate(20, 1.004, 398.2), "20x (1.004 to 398)"),
    ],
)
def test_a_very_wide_interval_is_written_roughly(estimate, written):
    assert figures.ratio_with_interval(estimate) == written


def test_the_answer_gives_speed_memory_and_the_gain_over_tf32(tmp_path):
    (answer,) = card_run(tmp_path).answers
    assert answer.lead.advice == (
        "Use bf16. It trains at 2.1x the speed of fp32 (95% interval 2.0 to 2.2), with 46% less memory, "
        "and at 1.40x (1.35 to 1.45) the speed of tf32."
    )
    assert [sentence.split()[0] for sentence in answer.others] == ["fp16", "tf32"]


@pytest.mark.parametrize(
    ("bf16", "verdict"),
    [
        (
            [104, 95, 108],
            "Cannot tell yet, since the timings are too noisy. bf16 trains at 1.02x the speed of fp32 (95% "
            "interval 0.87 to 1.20).",
        ),
        ([25, 26, 24], "Stay in fp32. bf16 trains at 0.25x the speed of fp32 (95% interval 0.23 to 0.28)."),
        ([200], "Cannot tell yet, since one round gives no interval. bf16 trains at 2.0x the speed of fp32."),
    ],
)
def test_the_answer_claims_only_what_the_rounds_show(tmp_path, bf16, verdict):
    assert made_up_run(tmp_path, {"fp32": [100] * len(bf16), "bf16": bf16}).answers[0].lead.advice == verdict


@pytest.mark.parametrize(("block", "note"), [({"finite": False}, "NaN"), ({"skipped_steps": 9}, "18 of 20")])
def test_a_fast_cell_that_did_no_useful_work_is_not_the_answer(tmp_path, block, note):
    throughputs = {"fp32": [100, 100], "fp16": [900, 901], "bf16": [200, 201]}
    (answer,) = made_up_run(tmp_path, throughputs, blocks={"fp16": block}).answers
    assert answer.lead.advice.startswith("Use bf16. It trains at 2.0")
    assert answer.others == []
    assert answer.notes[0].startswith("fp16") and note in answer.notes[0]


def test_a_baseline_that_does_not_fit_leaves_throughput_but_no_speed_up(tmp_path):
    failure = {"fp32": {"status": "oom", "reason": "Out of memory."}}
    run = made_up_run(tmp_path, {"fp32": [1, 1], "bf16": [200, 200]}, workers=failure)
    assert (row(run, "fp32")["throughput"], row(run, "bf16")["speedup"]) == (None, None)
    assert run.answers[0].lead.advice == (
        "There is no speed-up to give: bf16 trains at 200 samples/s; fp32 ran out of memory."
    )


def test_a_control_that_differs_is_a_warning_and_never_the_answer(tmp_path):
    (answer,) = made_up_run(tmp_path, {"fp32": [100] * 3, "control": [120, 121, 122]}).answers
    assert "no speed-up" in answer.lead.advice
    assert "differs from itself" in answer.notes[0]


def test_sensor_averages_leave_out_the_lagging_first_second(tmp_path):
    fp32 = row(card_run(tmp_path), "fp32")
    assert fp32["gpu_util"] == 99
    assert fp32["cpu_util"] == pytest.approx(140)
    assert fp32["power_w"] == pytest.approx(300)
    assert fp32["energy_j_per_sample"] == pytest.approx(0.3, rel=1e-3)
    assert (fp32["memory_meter"], fp32["peak_memory_bytes"]) == ("allocator peak", 100 * 2**26)


def test_cpu_use_leaves_out_the_time_between_turns(tmp_path):
    turns = [(1, 0.0, 10.0), (1, 0.5, 11.0), (2, 0.0, 50.0), (2, 0.5, 50.5)]
    samples = [{"window": w, "elapsed": t, "edge": True, "cpu_seconds": cpu} for w, t, cpu in turns]
    fp32 = row(made_up_run(tmp_path, {"fp32": [1]}, gpu=False, samples={"fp32": samples}), "fp32")
    assert fp32["cpu_util"] == 150
    assert (fp32["gpu_util"], fp32["missing"]["gpu_util"]) == (None, "the cell ran on the CPU")


def test_a_shared_card_gives_no_figure_for_one_cell_and_rss_does_not_stand_in(tmp_path):
    changes = {"samples": {"fp32": card_samples(90, 300)}, "workers": {"fp32": {"schedule": "turns"}}}
    fp32 = row(made_up_run(tmp_path, {"fp32": [1]}, **changes), "fp32")
    assert (fp32["gpu_util"], fp32["energy_j_per_sample"], fp32["peak_memory_bytes"]) == (None, None, None)
    assert "took turns" in fp32["missing"]["gpu_util"]
