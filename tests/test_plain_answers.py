"""A newcomer can read the answer: it leads, it is in plain words, and its commands can be run."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import ampbench
from ampbench.cli import app
from ampbench.figures import duration, size
from ampbench.report.plots.bars import bar_plots
from ampbench.report.tables.meanings import MEANINGS
from ampbench.report.terminal import render_markdown
from support import ROOT, card_run, cli, made_up_run

COMMITTED = sorted(path.parent for path in ROOT.glob("results/[!2]*/run.json"))
PRIVATE = re.compile(
    r"`|\bcells?\b|\b(un)?audit|\[[a-z]+-[a-z-]+\]|no-fast-path|-bound\b|\boom\b|\dx (slower|faster)", re.I
)


def without_pictures(page):
    """A picture's bytes vary with the machine's fonts, and its alt text says what it shows."""
    return re.sub(r"base64,[^\"]+", "", page.read_text())


def own_words(page):
    return re.sub(r"<(script|style)>.*?</\1>|<[^>]+>", " ", without_pictures(page), flags=re.S)


@pytest.mark.parametrize("folder", COMMITTED, ids=lambda folder: folder.name)
def test_a_committed_report_is_fresh_and_in_plain_words(folder):
    printed = cli("report", folder, "--out", "out").stdout
    for name in ("report.html", "report.md"):
        assert without_pictures(Path("out", name)) == without_pictures(folder / name), (
            "run tools/rebuild_reports.py"
        )
    assert (
        Path("out/summary.csv").read_text().partition("\n")[0]
        == (folder / "summary.csv").read_text().partition("\n")[0]
    )
    assert sorted(path.name for path in Path("out/plots").iterdir()) == sorted(
        path.name for path in (folder / "plots").iterdir()
    )
    assert not PRIVATE.search(printed) and not PRIVATE.search(own_words(folder / "report.html"))
    view = ampbench.load(folder).view
    for answer in view.answers:
        for heading in (
            each for grid in view.tables(answer.results, everything=True) for each in grid.headings[1:]
        ):
            assert heading.startswith(tuple(view.meanings)), f"{heading} is not explained"
        if (code := answer.lead.next_step.code).startswith("ampbench run") and "--data" not in code:
            words = shlex.split(code.replace("--device cuda", "--device cpu"))[1:]
            assert CliRunner().invoke(app, [*words, "--dry-run"]).exit_code == 0, code


def test_the_help_is_in_plain_words():
    for command in app.registered_commands:
        said = CliRunner().invoke(app, [command.name, "--help"]).output
        assert "Usage" in said and not PRIVATE.search(said.replace("--no-audit", "")), command.name


def test_the_terminal_starts_with_four_lines(tmp_path):
    lines = cli("report", card_run(tmp_path / "run", audits={"fp32": {}}).folder).stdout.strip().splitlines()
    assert [line.partition(":")[0] for line in lines[3:7]] == [
        "Answer",
        "AMP engaged",
        "Numbers held",
        "Next step",
    ]
    assert "Use bf16. It trains at 2.1x the speed of fp32 (95% interval 2.0 to 2.2)" in lines[3]
    assert [line.strip() for line in lines[7:9]] == [
        "import torch",
        'with torch.autocast("cuda", dtype=torch.bfloat16):',
    ]
    assert f"Gradient cosine: {MEANINGS['Gradient cosine']}" not in lines  # no such column here
    assert f"Output error: {MEANINGS['Output error']}" in lines


@pytest.mark.parametrize(
    ("bf16", "starts", "then"),
    [
        (
            [99, 100, 101],
            "Stay in fp32. bf16 trains at the same speed as fp32: 1.00x",
            "ampbench explain cnn -p bf16",
        ),
        (
            [50, 100, 110],
            "Cannot tell yet, since the timings are too noisy.",
            "ampbench run cnn -p bf16 --within 4",
        ),
        ([200], "Cannot tell yet, since one round gives no interval.", "ampbench run cnn -p bf16 --within 4"),
        (
            [76, 77, 78],
            "Stay in fp32. bf16 trains at 0.77x the speed of fp32",
            "ampbench explain cnn -p bf16",
        ),
        ([199, 200, 201], "Use bf16.", "ampbench check cnn -p bf16"),
    ],
)
def test_the_same_is_told_from_cannot_tell(tmp_path, bf16, starts, then):
    lead = made_up_run(tmp_path, {"fp32": [100] * len(bf16), "bf16": bf16}).answers[0].lead
    assert lead.advice.startswith(starts) and lead.next_step.code == then
    assert lead.engagement == lead.numbers == "Not checked."


def test_a_precision_that_is_fast_but_drifts_or_did_not_engage_is_not_recommended(tmp_path):
    idle = {"operators": [{"layer": "a", "dtype": "float32", "macs": 100}]}
    audits = {"fp16": idle, "bf16": {"output_error": 0.09}}
    lead = (
        made_up_run(tmp_path, {"fp32": [100, 101], "fp16": [200, 201], "bf16": [300, 303]}, audits=audits)
        .answers[0]
        .lead
    )
    assert lead.advice.startswith("Stay in fp32") and "AMP did not engage in fp16" in lead.engagement
    assert "bf16 drifts" in lead.numbers and lead.next_step.text.startswith("To fix")


def test_the_no_gpu_notice_is_said_once():
    done = cli(
        "run",
        "sparse-solve",
        "cnn",
        "--shape",
        "grid=3",
        "-p",
        "fp32",
        "--rounds",
        1,
        "--seconds",
        0.1,
        "--no-audit",
        env={"CUDA_VISIBLE_DEVICES": ""},
    )
    assert (done.stdout + done.stderr).count("says nothing of speed on a GPU") == 1
    assert len(re.findall("No NVIDIA (GPU|driver)|CUDA_VISIBLE_DEVICES", done.stdout + done.stderr)) == 1


def test_each_study_answers_its_own_question():
    def view(name):
        return ampbench.load(ROOT / "results" / name).view

    tuned = view("flan-t5-tune-epyc-cpu")
    assert tuned.answers[0].lead.next_step.code.startswith(
        "import ampbench\nimport torch\nampbench.apply(model, {'precision': 'fp16'"
    )
    assert "round" not in tuned.method() and len({why for _, why, _ in tuned.searches()[0].found.lines}) == 2
    assert "refinement" in view("lu-solve-epyc-cpu").answers[0].lead.numbers
    assert "does not explain a small gain" in view("ranks-xeon-cpu").answers[0].lead.advice
    frameworks = view("frameworks-epyc-cpu")
    assert frameworks.overall()[1].startswith("The fastest for resnet50 training is PyTorch")
    jax = next(each for each in frameworks.answers if each.subject.startswith("resnet50 training, JAX"))
    checks = frameworks.tables(jax.results, everything=False)[-1]
    assert {line[checks.headings.index("In low precision")] for line in checks.lines[1:]} == {"0%"}
    assert jax.lead.engagement.startswith("No.")


def test_merged_runs_have_names_of_their_own_and_only_like_is_held_against_like():
    runs = (
        ROOT / "results" / name for name in ("frameworks-epyc-cpu", "ranks-xeon-cpu", "resnet50-xeon-cpu")
    )
    printed = cli("report", *runs, "--out", "out").stdout
    assert re.findall(r"^(.*), image_size=\d+.*\nMachine", printed, re.M) == ["resnet50 training, PyTorch"]
    assert "GHz, cnn, 2 ranks" in printed and "GHz, resnet50" in printed


def test_markdown_has_the_answer_and_keeps_a_name_as_text(tmp_path):
    text = render_markdown(card_run(tmp_path, workload="@all [x](y) <b> a|b ```", audits={"fp32": {}}).view)
    assert "- **Answer:** Use bf16." in text and "| bf16 | 2,099 | 2.1x (2.0 to 2.2) |" in text
    assert "### \\@\u2060" + r"all \[x\](y) \<b\> a\|b \`\`\` training" in text
    assert "````\nampbench run @all" in text


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                f"{page.name}: {path}#{anchor}"
            )
    assert all(page.name in pages[0].read_text() for page in pages[1:])


def test_markdown_has_every_caution_that_the_page_has(tmp_path):
    view = made_up_run(tmp_path, {"fp32": [100, 95, 91, 86, 80], "bf16": [200, 191, 181, 173, 160]}).view
    (note,) = view.answers[0].notes
    assert "fell by 20%" in note and note in render_markdown(view)


@pytest.mark.parametrize(("rounds", "has_intervals"), [(1, False), (3, True)])
def test_a_caption_explains_only_what_is_drawn(tmp_path, rounds, has_intervals):
    view = made_up_run(tmp_path, {"fp32": [100, 101, 99][:rounds], "bf16": [200, 203, 199][:rounds]}).view
    captions = {plot.name: plot.caption for plot in bar_plots(view)}
    assert ("interval" in captions["speedup"]) == ("interval" in captions["throughput"]) == has_intervals


def test_what_a_subtraction_leaves_is_no_time():
    assert (duration(0.3 - 0.1 - 0.2), duration(2.78e-17), duration(2e-6)) == ("0 ms", "0 ms", "0.00200 ms")


def test_same_predictions_come_with_their_counts():
    view = ampbench.load(ROOT / "results/resnet50-serving-epyc-cpu").view
    (grid,) = (grid for grid in view.tables(view.shown, False) if "Same predictions" in grid.headings)
    entries = [line[grid.headings.index("Same predictions")] for line in grid.lines[1:]]
    assert entries and all(re.fullmatch(r"[\d.]+% \([\d,]+ of [\d,]+\)", entry) for entry in entries)


def test_a_baseline_alone_has_no_plot_of_speed_ups_and_small_sizes_share_a_unit(tmp_path):
    view = made_up_run(tmp_path, {"fp32": [100, 101, 99]}).view
    assert [plot.name for plot in bar_plots(view)] == ["throughput"]
    assert (size(120 * 2**10), size(130 * 2**10)) == ("120 KiB", "130 KiB")
