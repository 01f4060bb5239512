import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import ampbench
from ampbench.analysis.estimate import unpaired_ratio
from support import cli, made_up_run

STEADY = np.array([1000, 1004, 997, 1001])


def run(name, fp32=1.0, fp16=2.0, **changes):
    speeds = {"fp32": fp32 * STEADY} | ({"fp16": fp16 * STEADY[::-1]} if fp16 is not None else {})
    changes.setdefault("audits", {"fp32": {}})
    return made_up_run(Path(name), {key: list(map(float, value)) for key, value in speeds.items()}, **changes)


def verdicts(new, base=None, **flags):
    found = ampbench.compare(base or run("base"), new, fail_slower=5, **flags)
    return [row["verdict"] for row in found.rows], found.tripped


def test_the_interval_is_welchs():
    new, base = [10.0, 12, 9], [20.0, 21, 19, 25, 22]
    expected = stats.ttest_ind(np.log(new), np.log(base), equal_var=False).confidence_interval()
    assert unpaired_ratio(new, base).or_none()[1:] == pytest.approx(np.exp(expected))


@pytest.mark.parametrize(
    ("changes", "expected", "trips"),
    [
        ({}, ["within limit"] * 2, False),
        ({"fp32": 0.85, "fp16": 1.7}, ["slower"] * 2, True),
        ({"fp32": 0.94, "fp16": 1.88}, ["undecided"] * 2, False),
        ({"fp16": 1.86}, ["within limit", "slower"], True),
        ({"fp32": 1.5}, ["faster", "within limit"], False),
        ({"fp16": 1.4 * np.array([0.5, 1, 2, 1])}, ["within limit", "undecided"], False),
        ({"fp16": None}, ["within limit", "vanished"], True),
        (
            {"workers": {"fp16": {"status": "oom", "reason": "Out of memory."}}},
            ["within limit", "failed"],
            True,
        ),
        ({"workers": {"fp16": {"status": "unsupported", "reason": "No."}}}, ["within limit", "failed"], True),
        ({"audits": {"fp16": {"outputs_finite": False}}}, ["within limit", "broken"], True),
        (
            {"audits": {"fp16": {"operators": [{"layer": "a", "dtype": "float32", "macs": 1}]}}},
            ["within limit", "broken"],
            True,
        ),
    ],
)
def test_the_gate_trips_only_on_evidence(changes, expected, trips):
    assert verdicts(run("new", **changes)) == (expected, trips)


def test_an_old_fault_does_not_trip_it():
    broken = {"audits": {"fp16": {"outputs_finite": False}}}
    assert verdicts(run("new", **broken), run("base", **broken)) == (["within limit", "still broken"], False)


def test_a_cpu_is_allowed_more_drift_unless_it_is_vouched_for():
    base, new = run("base", gpu=False), run("new", 0.85, 1.7, gpu=False)
    assert verdicts(new, base) == (["undecided"] * 2, False)
    assert verdicts(new, base, drift=0) == (["slower"] * 2, True)


def test_one_round_decides_nothing():
    assert verdicts(made_up_run(Path("new"), {"fp32": [1], "fp16": [1]})) == (["undecided"] * 2, False)


def test_the_command_gives_json_and_markdown_and_what_differs():
    peaks = {
        name: {"workers": {"fp16": {"allocator_peak_bytes": peak}}}
        for name, peak in (("base", 100), ("new", 150))
    }
    run("base", workload="a|b@team<i>", **peaks["base"])
    run("new", fp16=1.0, workload="a|b@team<i>", card="Other card", **peaks["new"])
    found = json.loads(cli("compare", "base", "new", "--json").stdout)
    assert found["differences"] == [{"fact": "device", "base": "Test card", "new": "Other card"}]
    ratios = [found["cells"][1][f"{name}_ratio"] for name in ("throughput", "speedup", "memory")]
    assert ratios == pytest.approx([0.5, 0.5, 1.5])
    text = cli("compare", "base", "new", "--markdown", "--fail-slower", "5%", status=1).stdout
    assert text.startswith("**The gate tripped.")
    assert "| a\\|b\\@\u2060team\\<i\\>, torch, train, batch 16, fp16 | -50.0% (" in text


def test_how_workers_ran_and_changed_versions_are_listed_before_packages_that_one_side_lacks():
    for name, packages in (("base", {"zlib": "1", "attrs": "1"}), ("new", {"zlib": "2"})):
        run(name)
        stored = json.loads(Path(name, "run.json").read_text())
        stored["environments"]["torch"]["packages"] = packages
        stored["plan"] |= {"fork": False, "schedule": "alone"} if name == "new" else {}
        Path(name, "run.json").write_text(json.dumps(stored))
    found = json.loads(cli("compare", "base", "new", "--json").stdout)["differences"]
    facts = ["schedule", "workers start", "torch: package zlib", "torch: package attrs"]
    assert [each["fact"] for each in found] == facts


def test_an_unfinished_run_is_refused():
    base = run("base")
    shutil.copytree("base", "new")
    next(Path("new/records").glob("*/round-2.jsonl")).unlink()
    with pytest.raises(ampbench.UsageError, match="unfinished"):
        ampbench.compare(base, "new")


def test_more_memory_and_worse_numerics_are_said_and_can_trip_a_gate():
    def peak(size):
        return {"fp16": {"allocator_peak_bytes": size}}

    base = run("base", workers=peak(1000))
    new = run("new", workers=peak(2360), audits={"fp16": {"output_error": 0.05}})
    said = cli("compare", "base", "new", "--fail-slower", "5").stdout
    assert "Memory rose by 136%." in said and "The numerics went from ok to drift." in said
    gates = [{"fail_memory": 100}, {"fail_memory": "200%"}, {"fail_numerics": True}]
    assert [ampbench.compare(base, new, **gate).tripped for gate in gates] == [True, False, True]
    assert not ampbench.compare(new, base, fail_memory=0, fail_numerics=True).tripped


def test_products_that_xla_widened_in_both_runs_are_no_regression_from_an_earlier_format():
    as_stored_then = {"trace_notes": ["XLA upcasts what was traced: 9 of the 10 run in fp32."]}
    base = run("base", audits={"fp32": {}, "fp16": as_stored_then})
    new = run("new", audits={"fp32": {}, "fp16": {"upcast_share": 0.9}})
    assert [bool(made.summary["engaged"][1]) for made in (base, new)] == [True, False]
    assert verdicts(new, base) == verdicts(run("same"), run("plain"))
    assert verdicts(new, run("engaged"))[0][1] == "broken"
