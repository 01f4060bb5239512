"""Every cause's rule, on recorded tables: a healthy card's, with one thing changed."""

import json
from pathlib import Path

import pytest

import ampbench
from ampbench.report.summary import rows
from ampbench.report.wording.reasons import CAUSES
from support import card_samples, made_up_run

BATCH = 16
SPLIT = {"weights": 1e8, "gradients": 1e8, "optimiser state": 1e8, "activations": 2e9, "cast copies": 0}


def measured(matmul, other, cast=0.0, host=0.0, flops=1e13, **changes):
    """A cell's experiments, from its step's parts in milliseconds."""
    parts = {"mm": ("matmul", matmul), "relu": ("other", other), "_to_copy": ("cast", cast)}
    seconds = (matmul + other + cast + host) / 1000
    return {
        "cached_seconds": seconds,
        "profiled_seconds": 1.3 * seconds,
        "cached_throughput": BATCH / seconds,
        "operators": [
            {"name": name, "kind": kind, "seconds": time / 1000, "calls": 50, "tiny": False}
            for name, (kind, time) in parts.items()
        ],
        "matmul_flops": flops,
        "convolution_flops": flops,
        "batch_factor": 2,
        "resized_step_ratio": 1.95,
        "idle_gpu_util": 0,
        "memory_split": SPLIT,
    } | changes


FP32 = measured(80, 20)
FP16 = measured(16, 12, 2, flops=6e13, memory_split=SPLIT | {"activations": 1e9, "cast copies": 5e7})


def explained(fp32=FP32, fp16=FP16, live=None, tf32=None, experimented=True, **records):
    experiments = {"fp32": fp32, "fp16": fp16} | ({"tf32": tf32} if tf32 else {})
    speeds = {name: (live or {}).get(name, each["cached_throughput"]) for name, each in experiments.items()}
    records.setdefault("workers", {name: {"live_data": bool(live)} for name in speeds})
    records.setdefault("audits", {"fp32": {}})
    throughputs = {name: [speed] * 3 for name, speed in speeds.items()}
    run = made_up_run(Path("run"), throughputs, experiments=experiments if experimented else None, **records)
    row = next(row for row in rows(run.summary) if row["precision"] == "fp16")
    return run, {cause["id"]: cause for cause in row["causes"]}


def only(name, **changes):
    _, causes = explained(**changes)
    assert list(causes) == [name]
    assert causes[name]["confirmed"] and causes[name]["remedy"] and causes[name]["expectation"]
    return causes[name]


def test_when_nothing_is_wrong_it_says_so():
    run, causes = explained()
    assert causes == {}
    assert run.answers[0].conclusion.startswith("Nothing is holding this back")
    assert rows(run.summary)[1]["step_split"] == pytest.approx(
        {
            "matmuls": 0.016,
            "convolutions": 0,
            "casts": 0.002,
            "other operators": 0.012,
            "host": 0,
            "waiting for input": 0,
        }
    )


@pytest.mark.parametrize(("cores", "word"), [(0.1, "waiting"), (1.9, "decoding")])
def test_input_bound(cores, word):
    loader = {"loader_throughput": 105, "loader_workers": 4, "loader_cores": cores}
    cause = only("input-bound", fp32=FP32 | loader, fp16=FP16 | loader, live={"fp32": 100, "fp16": 100})
    assert f"so it is {word}" in cause["evidence"]
    assert (cause["seconds"], cause["expected_gain"], cause["expected_speedup"]) == pytest.approx(
        (0.13, 16 / 3, 10 / 3)
    )


def test_a_quick_loader_is_not_blamed_for_the_machines_drift():
    loader = {"loader_throughput": 50_000}
    assert explained(FP32 | loader, FP16 | loader, live={"fp32": 160, "fp16": 400})[1] == {}


@pytest.mark.parametrize(
    "resized", [{"resized_step_ratio": 1.05}, {"batch_factor": 0.5, "resized_step_ratio": 0.975}]
)
def test_host_bound(resized):
    fp32, fp16 = measured(32, 10, host=58, **resized), measured(16, 12, 2, host=70, flops=6e13, **resized)
    cause = only("host-bound", fp32=fp32, fp16=fp16)
    assert (cause["seconds"], cause["expected_gain"]) == pytest.approx((0.07, 2 / 1.05))


def test_a_flat_step_on_a_busy_device_is_not_the_hosts_fault():
    only("small-batch", fp16=FP16 | {"resized_step_ratio": 1.1})


def test_a_wrong_thread_count_is_host_bound():
    cause = only("host-bound", fp16=FP16 | {"threads": 64, "other_threads": 2, "threads_gain": 3}, gpu=False)
    assert "OMP_NUM_THREADS=2" in cause["remedy"]


def test_no_fast_path():
    cause = only("no-fast-path", fp16=measured(160, 20, 2, flops=5e12))
    assert (cause["seconds"], cause["expected_gain"]) == pytest.approx((0.08, 1.82))


def test_the_models_own_operators_overrule_the_probe():
    assert explained(fp16=FP16 | {"matmul_flops": 1e13})[1] == {}


def test_not_engaged():
    audits = {"fp16": {"operators": [{"layer": "body", "dtype": "float32", "macs": 100}]}}
    cause = only("not-engaged", fp16=measured(80, 20, flops=4e13), audits=audits)
    assert "body" in cause["evidence"]
    assert cause["expected_speedup"] == pytest.approx(100 / (20 + 80 / 4))


def test_little_matmul():
    cause = only("little-matmul", fp32=measured(20, 80), fp16=measured(4, 78, 2, flops=6e13))
    assert cause["expected_speedup"] == pytest.approx(1.25)


@pytest.mark.parametrize(("other", "cast", "name", "extra"), [(70, 2, "relu", 0.05), (12, 60, "casts", 0.06)])
def test_slow_operator(other, cast, name, extra):
    cause = only("slow-operator", fp16=measured(16, other, cast, flops=6e13))
    assert name in cause["evidence"]
    assert cause["seconds"] == pytest.approx(extra)


def odd_layer(padded_seconds):
    sizes = {"geometry": [512, 768, 50257, 0], "padded": [512, 768, 50264, 0]}
    return [{"layer": "head", "macs": 60, "seconds": 0.004, "padded_seconds": padded_seconds, **sizes}]


def test_misaligned():
    cause = only("misaligned", fp16=FP16 | {"misaligned": odd_layer(0.0035 / 3)})
    assert "head (768 to 50257)" in cause["evidence"]


def test_padding_that_gains_nothing_is_no_cause():
    assert explained(fp16=FP16 | {"misaligned": odd_layer(0.0039)})[1] == {}


@pytest.mark.parametrize(("tf32_matmul", "found"), [(16, True), (60, False)])
def test_tf32_baseline(tf32_matmul, found):
    causes = explained(tf32=measured(tf32_matmul, 20))[1]
    assert list(causes) == ["tf32-baseline"] * found
    assert not found or causes["tf32-baseline"]["expected_speedup"] == pytest.approx(1.2)


@pytest.mark.parametrize(("clock", "found"), [(990, True), (1900, False)])
def test_throttled(clock, found):
    held_back = {"throttle_reasons": "power cap", "sm_clock_mhz": clock, "max_sm_clock_mhz": 1980}
    causes = explained(samples={"fp16": [sample | held_back for sample in card_samples(99, 300)]})[1]
    assert list(causes) == ["throttled"] * found
    assert not found or causes["throttled"]["expected_gain"] == 2


@pytest.mark.parametrize(
    ("reasons", "clock", "found"),
    [("power cap", 1695, False), ("power cap", 900, True), ("hardware thermal slowdown", 1500, True)],
)
def test_an_rtx_3090_at_its_power_cap_is_healthy_at_its_rated_boost(reasons, clock, found):
    readings = {"throttle_reasons": reasons, "sm_clock_mhz": clock, "max_sm_clock_mhz": 2100}
    run, causes = explained(samples={"fp16": [sample | readings for sample in card_samples(99, 350)]})
    assert ("throttled" in causes) == found
    assert any("held back" in note for note in run.answers[0].notes) == found


@pytest.mark.parametrize("meter", ["allocator_peak_bytes", "allocator_pool_bytes", "program_peak_bytes"])
def test_a_peak_above_the_cards_memory_is_a_spill(meter):
    workers = {"fp32": {meter: 28 * 2**30}, "fp16": {meter: 15 * 2**30}}
    answer = explained(workers=workers, experimented=False)[0].answers[0]
    (note,) = (note for note in answer.notes if "spills" in note)
    assert note.startswith("fp32: it held 12")
    assert answer.conclusion.startswith("The main cause, in fp32, is that the GPU's memory spills")


def test_contended():
    assert "80% busy" in only("contended", fp16=FP16 | {"idle_gpu_util": 80})["evidence"]


@pytest.mark.parametrize(("while_timed", "found"), [(0.6, True), (0.05, False)])
def test_a_cpu_is_contended_only_if_others_ran_while_it_was_timed(while_timed, found):
    samples = [each | {"others_cpu_seconds": while_timed * each["elapsed"]} for each in card_samples(0, 0)]
    causes = explained(fp16=FP16 | {"idle_others_cores": 1.0}, samples={"fp16": samples}, gpu=False)[1]
    assert list(causes) == ["contended"] * found


def test_memory_not_activations():
    fp32, fp16 = ({"memory_split": SPLIT | {"activations": size}} for size in (2e7, 1e7))
    assert "6.2%" in only("memory-not-activations", fp32=FP32 | fp32, fp16=FP16 | fp16)["evidence"]


@pytest.mark.parametrize(
    ("alone", "expected"), [(600, ["slow-operator", "input-bound"]), (145, ["input-bound", "slow-operator"])]
)
def test_causes_are_ranked_by_their_cost_unless_the_loader_hides_it(alone, expected):
    loader = {"loader_throughput": alone}
    run, causes = explained(
        FP32 | loader, measured(16, 12, 60, flops=6e13, **loader), live={"fp32": 140, "fp16": 140}
    )
    assert list(causes) == expected
    assert run.answers[0].conclusion.startswith(f"The main cause, in fp16, is that {CAUSES[expected[0]]}")


@pytest.mark.parametrize(
    ("live", "expected"),
    [({"fp32": 100, "fp16": 100}, ["input-bound", "host-bound"]), (None, ["host-bound"])],
)
def test_a_plain_run_suggests_both_causes_of_an_idle_card_and_confirms_neither(live, expected):
    samples = {"fp32": card_samples(42, 100), "fp16": card_samples(30, 90)}
    run, causes = explained(live=live, samples=samples, experimented=False)
    assert list(causes) == expected
    assert not any(cause["confirmed"] for cause in causes.values())
    assert "GPU utilisation is 30% (42% in fp32)" in causes["host-bound"]["evidence"]
    steps = [run.answers[0].lead.next_step, *run.answers[0].later_steps]
    assert steps[-1].code.startswith("ampbench explain cnn -p ")


@pytest.mark.parametrize(("stepped", "expected"), [(True, []), (False, ["host-bound"])])
def test_explain_goes_by_the_readings_only_where_no_experiment_ran_the_step(stepped, expected):
    made = {"fp32": FP32, "fp16": FP16} if stepped else {"fp32": {}, "fp16": {}}
    samples = {name: card_samples(30, 90) for name in made}
    run = made_up_run(Path("run"), {"fp32": [160], "fp16": [530]}, experiments=made, samples=samples)
    causes = rows(run.summary)[1]["causes"]
    assert [cause["id"] for cause in causes] == expected
    assert not any(cause["confirmed"] for cause in causes)


@pytest.mark.parametrize(("copies", "remedy"), [(1, "not an expanded view"), (3, "Cast that tensor once")])
def test_a_costly_cast_as_earlier_releases_stored_it(copies, remedy):
    cast = {"place": {"layer": "head"}, "source_bytes": 2**20, "copy_bytes": 2**30, "copies": copies}
    cause = only("costly-cast", fp16=FP16 | {"costly_cast": cast})
    assert remedy in cause["remedy"] and cause["expectation"] == "Up to 1.00 GiB less memory."


def test_a_plain_run_suggests_what_its_audit_and_memory_show():
    audits = {"fp16": {"misaligned": odd_layer(0), "tensor_core_share": 0.05, "parameters": 10**8}}
    workers = {name: {"allocator_peak_bytes": 2 * 10**9} for name in ("fp32", "fp16")}
    causes = explained(fp16=FP32, audits=audits, workers=workers, experimented=False)[1]
    assert list(causes) == ["little-matmul", "misaligned", "memory-not-activations"]


def traced(*parts, flops=1e13, **changes):
    """A cell's experiments, from its parts: each a line, a phase, a kind, milliseconds and more fields."""
    operators = [
        {"name": kind, "kind": kind, "part_of": kind, "seconds": time / 1000, "calls": kind != "host"}
        | {"tiny": False, "origin": {"phase": phase, "file": "train.py", "line": line}}
        | more
        for line, phase, kind, time, more in parts
    ]
    return measured(sum(part[3] for part in parts), 0, flops=flops, operators=operators, **changes)


WIDE, NARROW = {"dtype": "float32"}, {"dtype": "float16"}
PLAIN = [(10, "forward", "matmul", 80, WIDE), (11, "forward", "other", 10, {})]
FAST = [(10, "forward", "matmul", 16, NARROW), (11, "forward", "other", 6, {})]


@pytest.mark.parametrize(
    ("part", "name"),
    [
        ((20, "optimizer", "matmul", 200, WIDE), "fp32-arithmetic"),
        ((20, "rest", "host", 200, {}), "slow-line"),
    ],
)
def test_work_that_amp_does_not_reach_gets_its_line_and_no_clean_bill(part, name):
    run, causes = explained(traced(*PLAIN, part), traced(*FAST, part, flops=5e13))
    assert list(causes) == [name] and causes[name]["where"]["line"] == 20
    assert causes[name]["seconds"] == pytest.approx(0.2) and "estimate" in causes[name]["expectation"]
    row = rows(run.summary)[1]
    assert row["amp_reach"] == pytest.approx(80 / 290)
    for parts in (row["phase_seconds"].values(), (line["seconds"] for line in row["line_seconds"])):
        assert sum(parts) == pytest.approx(row["step_seconds"])
    assert "Nothing is holding" not in run.answers[0].conclusion


def test_a_run_near_its_limit_is_not_told_to_cast_less():
    run, causes = explained(traced(*PLAIN), traced(*FAST, (10, "forward", "cast", 5, {}), flops=5e13))
    assert causes == {} and run.answers[0].conclusion.startswith("Nothing is holding this back")


def test_noise_in_the_fp32_arithmetic_is_not_taken_for_a_fast_path():
    fp32 = traced((10, "forward", "matmul", 2, WIDE), (20, "optimizer", "matmul", 120, WIDE))
    fp16 = traced((10, "forward", "matmul", 4, NARROW), (20, "optimizer", "matmul", 100, WIDE), flops=5e12)
    run, causes = explained(fp32, fp16)
    assert causes["no-fast-path"]["where"]["line"] == 10 and rows(run.summary)[1]["speedup_limit"] is None
    assert causes["fp32-arithmetic"]["remedy"].startswith("On a device that has fast kernels")


def holding(line, mebibytes, **more):
    origin = {"phase": "forward", "file": "train.py", "line": line}
    return {"name": "softmax", "bytes": mebibytes * 2**20, "origin": origin} | more


@pytest.mark.parametrize(
    ("held", "name"), [(holding(11, 90), "more-memory"), (holding(11, 5, growth=2**20), "growing-memory")]
)
def test_more_or_growing_memory_gets_its_line_even_where_the_speed_is_good(held, name):
    fp32 = traced(*PLAIN, holdings=[holding(10, 100), holding(11, 20)])
    run, causes = explained(fp32, traced(*FAST, flops=5e13, holdings=[holding(10, 50), held]))
    assert list(causes) == [name] and causes[name]["where"]["line"] == 11
    assert "at line 11 of train.py" in run.answers[0].conclusion


@pytest.mark.parametrize(
    ("gains", "worked", "advised"),
    [([2.0, 2.1, 1.9], True, True), ([0.9, 1.0, 0.95], False, False), ([0.9, 1.9, 1.3], False, True)],
)
def test_a_remedy_that_was_ruled_out_is_not_advised(gains, worked, advised):
    part = (20, "optimizer", "other", 200, {})
    run, _ = explained(traced(*PLAIN, part), traced(*FAST, part, flops=5e13))
    trial = {"kind": "speed_remedy", "cell_id": rows(run.summary)[1]["cell_id"], "round": 0, "status": "ok"}
    trial |= {"remedy": {"kind": "fused-optimizer"}, "timings": {"gains": gains}}
    (path,) = Path("run/records").rglob("audit*.jsonl")
    path.write_text(f"{json.dumps(trial)}\n{path.read_text()}")
    (cause,) = rows(ampbench.load("run").summary)[1]["causes"]
    assert [tried["worked"] for tried in cause["tried"]] == [worked]
    assert ("fused optimizer" in cause["remedy"]) == advised


def test_casts_that_pile_up_only_under_amp_are_blamed_on_autocasts_cache():
    held = [holding(10, 50), holding(11, 5, growth=2**20, name="cast")]
    causes = explained(traced(*PLAIN, holdings=[holding(10, 100)]), traced(*FAST, flops=5e13, holdings=held))[
        1
    ]
    assert "Open that block inside the loop" in causes["growing-memory"]["remedy"]


def test_no_gain_is_promised_from_engaging_a_format_that_is_only_emulated():
    audits = {"fp16": {"operators": [{"layer": "body", "dtype": "float32", "macs": 100}]}}
    assert (
        explained(fp16=measured(80, 20, flops=1e12), audits=audits)[1]["not-engaged"]["expectation"] is None
    )


@pytest.mark.parametrize(
    ("changes", "gpu", "word"),
    [
        ({"resized_step_ratio": 1.1}, True, f"-b {2 * BATCH}"),
        ({"threads": 64, "other_threads": 2, "threads_gain": 3}, False, "OMP_NUM_THREADS=2 ampbench run"),
    ],
)
def test_the_next_command_follows_the_advice(changes, gpu, word):
    fp32, fp16 = measured(80, 20), measured(60, 12, 2, flops=6e13, **changes)
    answer = explained(fp32, fp16, gpu=gpu)[0].answers[0]
    assert word in answer.lead.next_step.code
