import json
import platform
import re
from dataclasses import replace
from pathlib import Path

import pytest

import ampbench
from ampbench.report.overview.choices import choices
from ampbench.report.overview.heat_map import heat_map
from ampbench.report.overview.page import shared_notices
from ampbench.text import anonymous
from support import ROOT, card_samples, cli, made_up_run, with_sleepy


def machine(name, speed, watts, **changes):
    throughputs = {"fp32": [speed] * 3, "fp16": [2 * speed, 2.01 * speed, 1.99 * speed]}
    samples = dict.fromkeys(throughputs, card_samples(99, watts))
    return made_up_run(Path(name), throughputs, card=f"NVIDIA {name}", samples=samples, **changes)


def test_the_fastest_the_cheapest_and_the_most_frugal_are_named():
    machine("H100", 4000, 700), machine("L4", 1000, 70), machine("A10", 1010, 150)
    done = cli(
        "report", "H100", "L4", "A10", "--price", "h100=$3.60", "--price", "L4=0.36", "--json", "--out", "all"
    )
    costs = {(row["run"], row["precision"]): row["cost_per_million"] for row in json.loads(done.stdout)}
    assert (costs[1, "fp16"], costs[2, "fp32"]) == pytest.approx((0.125, 0.1), rel=1e-3)
    assert costs[3, "fp16"] is None
    assert (
        "Fastest: 1. NVIDIA H100. Cheapest of those with a figure: 2. NVIDIA L4. Least energy: 2. NVIDIA L4."
        in done.stderr
    )
    assert {path.stem for path in Path("all/plots").iterdir()} == {"speed", "energy", "cost", "overview"}


def test_runs_on_cpus_share_one_notice():
    runs = (ampbench.load(ROOT / "results" / name) for name in ("ranks-xeon-cpu", "resnet50-xeon-cpu"))
    sources = [replace(run.source, number=number) for number, run in enumerate(runs, 1)]
    assert shared_notices(sources) == [
        "Runs 1 and 2: This ran on the CPU, so it says nothing of speed on a GPU."
    ]


def test_the_heat_map_tells_shapes_apart_only_where_they_differ_and_splits_by_machine():
    runs = [machine(name, 1000, 100) for name in "ABC"]
    assert list(heat_map([run.source for run in runs[:1]]).lines) == ["cnn training, torch, batch 16"]
    manifest = Path("C/run.json")
    manifest.write_text(manifest.read_text().replace('"image_size": 16', '"image_size": 32'))
    found = heat_map(
        [replace(ampbench.load(name).source, number=number) for number, name in enumerate("ABC", 1)]
    )
    parts = [(list(part.machines), *part.lines) for part in found.split(2)]
    assert parts == [
        (
            ["1. NVIDIA A", "2. NVIDIA B"],
            "cnn training, torch, batch 16, image_size=16, width=16, classes=10",
        ),
        (["3. NVIDIA C"], "cnn training, torch, batch 16, image_size=32, width=16, classes=10"),
    ]
    assert ">image_size=32, width=16, classes=10</td>" in ampbench.merge(*"ABC", out="all").page.read_text()


def test_a_broken_cell_wins_nothing_and_a_near_tie_is_called_one():
    runs = machine("A", 1000, 100), machine("B", 2020, 400, audits={"fp16": {"outputs_finite": False}})
    page = ampbench.merge(*runs, out="all").page.read_text()
    assert "Fastest: 2. NVIDIA B, but too close to 1. NVIDIA A to call." in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"price": {"nvidia": 1}}, "several devices"),
        ({"price": {"A10": 1}}, "fits no run"),
        ({"price": {"A100": "3,50"}}, "RUN=PRICE"),
        ({"out": "A100"}, "would be overwritten"),
    ],
)
def test_wrong_calls_are_refused(flags, message):
    with pytest.raises(ampbench.UsageError, match=message):
        ampbench.merge(machine("A100", 1, 1), machine("L4", 1, 1), **flags)


def test_a_large_run_gets_the_overview_and_one_comparison_its_plots():
    machine("big", 1000, 100, batches=list(range(1, 14)))
    cli("report", "big")
    assert [path.name for path in Path("big/plots").iterdir()] == ["overview.png"]
    assert len(json.loads(cli("report", "big", "--only", "b13", "--out", "one", "--json").stdout)) == 2
    assert Path("one/plots/speedup.png").is_file()
    assert "--out" in cli("report", "big", "--only", "b13", status=2).stderr


def test_a_report_holds_no_user_host_or_home(tmp_path):
    host = platform.node()
    (tmp_path / "alice").mkdir()
    Path("alice/m.py").write_text(f"def build(batch_size):\n    raise OSError('alice@{host}: /home/bob/x')")
    env = with_sleepy(USER="alice")
    cli("run", tmp_path / "alice/m.py:build", "-f", "sleepy", "-p", "fp32", "--out", "run", env=env, status=1)
    machine("other", 1, 1)
    cli("report", "run", "other", "--out", "all", env={"USER": "carol"})
    for text in (
        Path(folder, name).read_text() for folder in ("run", "all") for name in ("report.html", "summary.csv")
    ):
        assert "OSError" in text
        assert not [word for word in ("alice", "bob", f"@{host}") if word in text]


def test_a_host_or_user_named_like_a_word_does_not_eat_the_word(monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "torch")
    monkeypatch.setenv("USER", "train")
    assert (
        anonymous("torch will train /data/train/x on train@torch")
        == "torch will train /data/USER/x on USER@HOST"
    )


def test_each_link_label_and_plot_belongs_to_the_run_that_it_names():
    """The runs share their comparisons' ids, and no two have a figure in common."""
    speeds = {"A100": (1000, 2), "H100": (3000, 3), "T4": (200, 4)}
    runs = [
        made_up_run(Path(name), {"fp32": [speed] * 3, "fp16": [gain * speed] * 3}, card=f"NVIDIA {name}")
        for name, (speed, gain) in speeds.items()
    ]
    merged = ampbench.merge(*runs, out="merged")
    page = merged.page.read_text()
    answers = dict(
        re.findall(r'<details id="(run-[^"]+)"(.*?)</details>\s*(?=<details id|</div>)', page, re.S)
    )
    tiles = re.findall(r'<td data-label="([^"]*)"><a href="#([^"]+)"[^>]*>([^<]+)</a>', page)
    lines = re.findall(r'<th scope="row"><a href="#([^"]+)">(.*?)</tr>', page, re.S)
    assert (len(answers), len(tiles), len(lines)) == (3, 3, 6)
    for (label, anchor, text), (number, name) in zip(tiles, enumerate(speeds, 1), strict=True):
        assert label == f"{number}. NVIDIA {name}: fp16" and text.startswith(str(speeds[name][1]))
        assert f"<summary>{number}. " in answers[anchor] and f"NVIDIA {name}" in answers[anchor]
        assert f"at {speeds[name][1]}.000x the speed" in answers[anchor]
        assert all(f"{number}. NVIDIA {name}" in line for link, line in lines if link == anchor)
    (choice,) = choices(merged.sources)
    drawn = {entry.machine: round(entry.speed) for entry in choice.entries}
    assert drawn == {"2. NVIDIA H100": 9000, "1. NVIDIA A100": 2000, "3. NVIDIA T4": 800}


def test_a_merged_page_explains_every_runs_columns_and_names_the_run_of_a_problem():
    merged = ampbench.merge(machine("A100", 1000, 300), ROOT / "tests/stored/launch", out="merged")
    assert "Steps that changed no weight" in merged.page.read_text()
    assert "Run 2, growing" in Path("merged/report.md").read_text()
