"""The figures of cells with several workers, from chosen paces; and that no neighbour is timed alone."""

import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

import ampbench
from ampbench.analysis import result
from ampbench.analysis.estimate import Estimate
from ampbench.plan.planner import make_plan
from ampbench.report.summary import rows
from ampbench.report.wording.scaling import losses
from ampbench.store.manifest import Manifest, write_manifest
from ampbench.store.records import RoundWriter
from ampbench.worker.experiments.turns import Repeated
from ampbench.worker.timed_model import Neighbour
from support import WORKER, request

NOISE = (1.0, 1.01, 0.99)


def ranks_run(folder="run", compressed=None, noises=NOISE, **precisions):
    """Each precision's samples a second: one rank `alone`, each rank `apart`, and each rank `joined`.

    `compressed` is how many times faster they are, joined, with their gradients in bf16.
    """
    flags = {"precision": list(precisions), "comm_precision": compressed and "bf16"}
    plan = make_plan(request("cnn", device="cpu", ranks=2, rounds=3, no_audit=True, **flags))
    Path(folder).mkdir()
    write_manifest(Path(folder), Manifest("0", "2026-01-02T03:04:05+00:00", "", {}, plan, {"cores": "2"}, {}))
    for number, noise in enumerate(noises, start=1):
        with closing(RoundWriter(Path(folder), plan.cells[0].comparison_id, number)) as writer:
            for cell in plan.cells:
                alone, apart, joined = precisions[cell.precision]
                joined *= compressed if cell.variant else 1
                block = {"steps": 10, "seconds": 1, "finite": True, "skipped_steps": 0}
                writer.write(cell, "pace", block | {"phase": "alone", "samples": alone})
                for rank, speed in enumerate(apart):
                    writer.write(
                        cell, "pace", block | {"phase": "apart", "rank": rank, "samples": speed * noise**rank}
                    )
                    writer.write(cell, "block", block | {"rank": rank, "samples": joined / noise})
                    for tick in (0, 1):
                        sample = {
                            "window": 1,
                            "elapsed": tick,
                            "edge": True,
                            "cpu_seconds": 0.9 * tick,
                            "others_cpu_seconds": tick,
                        }
                        writer.write(cell, "sample", sample | {"rank": rank, "power_w": 100 + 100 * rank})
                writer.write(cell, "worker", WORKER | {"comm_bytes": 2**20, "comm_bytes_saved": 0})
            writer.finish(1.0)
    return ampbench.load(folder)


def test_communication_that_eats_amps_gain_is_the_cause():
    run = ranks_run(fp32=(100, (100, 100), 80), bf16=(400, (400, 400), 200))
    fp32, bf16 = rows(run.summary)
    assert (bf16["throughput"], bf16["steps"], bf16["speedup"]) == pytest.approx((400, 30, 2.5), rel=1e-3)
    assert (fp32["scaling_efficiency"], bf16["scaling_efficiency"]) == pytest.approx((0.8, 0.5), rel=1e-3)
    assert bf16["comm_share_low"] < 0.5 < bf16["comm_share_high"] < 0.55
    assert (bf16["cpu_util"], bf16["energy_j_per_sample"]) == pytest.approx((180, 0.75), rel=1e-3)
    assert fp32["causes"] == [] and fp32["others_cpu_util"] == pytest.approx(10)
    (cause,) = bf16["causes"]
    assert (cause["id"], cause["confirmed"]) == ("communication-bound", True)
    assert cause["expected_speedup"] == pytest.approx(4, rel=1e-3)
    assert "That costs bf16 some of the gain over fp32." in run.answers[0].conclusion
    assert run.answers[0].reasons[0].remedy.startswith("AMP does not shrink gradients")
    assert "holds the others back" not in str(run.answers[0].evidence)


@pytest.mark.parametrize(
    ("gain", "advice"),
    [(1, "Compression showed no sound gain."), (1.5, "Compress the gradients: bf16 gave 1.50x.")],
)
def test_amp_leads_the_answer_and_compression_is_advised_as_it_was_measured(gain, advice):
    (answer,) = ranks_run(compressed=gain, fp32=(100, (100, 100), 50), bf16=(20, (20, 20), 19)).answers
    assert answer.lead.advice.partition(". ")[2].startswith("bf16")
    assert "does not explain a small gain" in answer.conclusion and answer.reasons[0].remedy.startswith(
        advice
    )


def test_noisy_rounds_do_not_confirm_it():
    (row,) = rows(ranks_run(noises=(1, 2.5, 0.9), fp32=(100, (100, 100), 60)).summary)
    assert row["least_comm_share"] > 0.2 and row["comm_share_low"] == 0
    assert [(cause["id"], cause["confirmed"]) for cause in row["causes"]] == [("communication-bound", False)]


def test_waiting_for_a_slow_rank_is_not_called_communication():
    run = ranks_run(fp32=(100, (100, 50), 50))
    (row,) = rows(run.summary)
    assert (row["scaling_efficiency"], row["comm_share"], row["slowest_lag"]) == pytest.approx(
        (0.5, 0, 2), abs=0.01
    )
    assert (row["slowest_rank"], row["causes"]) == (1, [])
    assert "Rank 1 (cpu) holds the others back" in str(run.answers[0].evidence)


def test_a_device_loses_only_if_its_interval_lies_above_zero():
    members = [
        result.Neighbour(
            0, None, name, name, 9, 10, Estimate(0.1) if low is None else Estimate(0.1, low, 0.2)
        )
        for name, low in {"a": 0.05, "b": None, "c": 0.0, "d": -0.1}.items()
    ]
    assert losses(members) == (
        "Against running alone, a loses 10% (5 to 20), b loses 10% and c and d show no measurable loss."
    )


def test_compare_sees_ranks_slow_down():
    base, new = ranks_run("base", fp32=(100, (100, 100), 90)), ranks_run("new", fp32=(100, (100, 100), 40))
    changed = ampbench.compare(base, new, fail_slower=5)
    assert changed.tripped and "2 ranks" in changed.markdown()


def test_a_quick_neighbour_works_on_until_the_slow_one_is_timed(tmp_path):
    ended = {}

    def work(number, seconds):
        def step():
            time.sleep(seconds)
            ended.setdefault(number, []).append(time.monotonic())
            return 1

        Neighbour(Repeated(step, lambda: None), number, 2).measure("apart", 0.01, str(tmp_path))

    threads = [threading.Thread(target=work, args=pair) for pair in enumerate((0.002, 0.3))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    slow_ones_timed = (tmp_path / "timed-1").stat().st_mtime - time.time() + time.monotonic()
    assert ended[0][-1] > slow_ones_timed - 0.1 > ended[0][0]
