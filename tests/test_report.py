import csv
import json
import re
import shutil

import pytest
from matplotlib.text import Text

import ampbench
from ampbench.report.plots.numerics import numerics_plots
from ampbench.text import counted
from support import card_run, cli, layer, made_up_run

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


@pytest.fixture
def drawn(monkeypatch):
    """The texts that plots really draw."""
    texts, draw = [], Text.draw

    def noting(text, renderer):
        if text.get_visible():
            texts.append(text.get_text())
        draw(text, renderer)

    monkeypatch.setattr(Text, "draw", noting)
    return texts


def test_no_plot_shows_raw_mathematics(tmp_path, drawn):
    card_run(tmp_path, audits={"fp32": {}}).report()
    assert "relative error" in drawn
    assert [text for text in drawn if "$" in text] == []


@pytest.mark.parametrize(
    ("errors", "style"), [((0.008, 0.03), r"0\.\d+"), ((2e-6, 0.02), r"\de-\d\d")], ids=["plain", "exponents"]
)
def test_the_layers_errors_have_one_style_of_number_and_a_whole_legend(tmp_path, drawn, errors, style):
    layers = [layer(str(number), error, error) for number, error in enumerate(errors)]
    run = made_up_run(tmp_path, {"fp32": [1], "bf16": [1]}, audits={"bf16": {"layers": layers}})
    plots = numerics_plots(run.view)
    assert next(plots).name == "layer-ranges"
    drawn.clear()
    assert next(plots).name == "layer-errors"
    ticks = {text for text in drawn if re.fullmatch(r"\d[\d.]*(\.\d+|e.\d+)", text)}
    assert len(ticks) > 2 and all(re.fullmatch(style, tick) for tick in ticks), ticks
    assert {"bf16", "sensitivity"} <= set(drawn)


def test_a_reason_that_the_answer_gives_is_not_also_a_note(tmp_path):
    reasons = {"fp32": "Boom.", "fp16": "Boom.", "bf16": "Another boom."}
    workers = {name: {"status": "failed", "reason": reason} for name, reason in reasons.items()}
    (answer,) = made_up_run(tmp_path, {name: [1] for name in reasons}, workers=workers).answers
    assert answer.lead.advice == "Nothing was measured. Boom."
    assert answer.notes == ["bf16: failed. Another boom."]


def test_plurals():
    nouns = ("epoch", "batch", "process", "seed")
    assert [counted(2, noun) for noun in nouns] == ["2 epochs", "2 batches", "2 processes", "2 seeds"]
