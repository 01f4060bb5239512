import csv
import json
import shutil

import pytest
from matplotlib.text import Text

import ampbench
from support import card_run, cli

HOSTILE = "=1+1 <script>x</script> [bold]$\\frac{$ \x1b[2J 模型"


def test_the_report_is_rebuilt_from_the_folder_alone(tmp_path):
    shutil.move(card_run(tmp_path / "first").folder, "moved")
    done = cli("report", "moved", "--out", "elsewhere")
    assert "Use bf16. It trains at 2.1x the speed of fp32" in done.stdout.splitlines()[4]
    assert "Over tf32" in done.stdout
    names = {path.stem for path in tmp_path.glob("elsewhere/plots/*.png") if path.read_bytes()[1:4] == b"PNG"}
    assert names == {"throughput", "speedup", "memory", "gpu-utilisation", "cpu-utilisation"}


def test_a_report_does_not_overwrite_another_runs(tmp_path):
    first, second = card_run(tmp_path / "first"), card_run(tmp_path / "second")
    with pytest.raises(ampbench.UsageError, match="holds a run, whose own report would be overwritten"):
        first.report(second.folder)


def test_a_users_name_stays_text(tmp_path):
    folder = card_run(tmp_path / "run", workload=HOSTILE).folder
    done = cli("report", folder, "--json")
    assert json.loads(done.stdout)[0]["workload"] == HOSTILE
    assert "[bold]" in done.stderr
    assert "\x1b" not in done.stderr
    assert "Warning" not in done.stderr
    page = (folder / "report.html").read_text()
    assert "<script>x" not in page
    assert "&lt;script&gt;" in page
    with (folder / "summary.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["workload"].startswith("'=1+1")


def test_no_plot_shows_raw_mathematics(tmp_path, monkeypatch):
    drawn, draw = [], Text.draw
    monkeypatch.setattr(
        Text, "draw", lambda text, renderer: drawn.append(text.get_text()) or draw(text, renderer)
    )
    card_run(tmp_path, audits={"fp32": {}}).report()
    assert "relative error" in drawn
    assert [text for text in drawn if "$" in text] == []
