"""Real runs of each format version, and what can befall a folder."""

import json
import resource
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import ampbench
from ampbench.store.manifest import FORMAT_VERSION, read_manifest
from support import COMMAND, NAP, ROOT, cli, with_sleepy


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_real_run_of_each_version_opens_whole(version):
    shutil.copytree(ROOT / f"tests/stored/version-{version}", "run")
    assert json.loads(Path("run/run.json").read_text())["format_version"] == version
    then = pd.read_csv("run/summary.csv")
    run = ampbench.load("run")
    files = Path("run/records").rglob("*.jsonl")
    counted = [path for path in files if not path.with_stem(f"{path.stem}-attempt-2").exists()]
    lines = [json.loads(line)["kind"] for path in counted for line in path.open()]
    tables = {
        "block": run.blocks,
        "sample": run.telemetry,
        "audit": run.audits,
        "experiment": run.experiments,
        "pace": run.paces,
    }
    assert run.complete and {kind: len(table) for kind, table in tables.items()} == {
        kind: lines.count(kind) for kind in tables
    }
    assert read_manifest(Path("run")).plan.fork == (version > 1)
    assert set(then.columns) <= set(run.summary.columns)
    for name in ("throughput", "speedup", "speedup_low", "peak_memory_bytes", "output_error"):
        assert run.summary[name].astype(float).tolist() == pytest.approx(then[name].tolist(), nan_ok=True)
    assert run.summary["numerics"].tolist() == then["numerics"].tolist()
    assert run.report().is_file()
    first = ampbench.load(ROOT / "tests/stored/version-1")
    compared = ampbench.compare(first, run).table.dropna(subset="throughput_ratio")
    expected = (
        then["throughput"][then["role"] != "control"][:2].to_numpy() / first.summary["throughput"].to_numpy()
    )
    assert compared["throughput_ratio"].tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize(
    "folder", sorted(ROOT.glob("results/[!2]*/run.json")), ids=lambda path: path.parent.name
)
def test_the_reference_runs_open(folder):
    assert ampbench.load(folder.parent).answers


def test_frameworks_side_by_side_do_not_call_an_open_interval_no_difference():
    printed = cli("report", str(ROOT / "results/frameworks-epyc-cpu"), "--out", "out").stdout
    assert "4.53 (no gain)" in printed


def test_a_full_disk_keeps_the_finished_rounds_and_the_old_report(monkeypatch):
    for name, value in with_sleepy().items():
        monkeypatch.setenv(name, value)

    def with_room(size, *arguments):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        return subprocess.run([*COMMAND, *arguments], preexec_fn=limit, capture_output=True, text=True)

    cli(*NAP, "-p", "fp32", "--device", "cpu", "--rounds", 2, "--seconds", 0.05, "--out", "run")
    page = Path("run/report.html").read_bytes()
    first, second = sorted(Path("run/records").rglob("*.jsonl"))
    kept = first.read_bytes()
    second.unlink()
    done = with_room(500, "run", "--resume", "--out", "run")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "The finished rounds are kept in run" in done.stderr
    assert not second.read_bytes().endswith(b"\n")  # cut off in mid-record
    assert with_room(500, "report", "run").returncode == 1
    assert Path("run/report.html").read_bytes() == page and first.read_bytes() == kept
    assert ampbench.load("run").summary["rounds"][0] == 1
    cli("run", "--resume", "--out", "run")
    assert ampbench.load("run").summary["rounds"][0] == 2
