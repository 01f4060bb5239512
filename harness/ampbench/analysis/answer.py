"""The answer to each comparison: what went wrong first, and then the best cell."""

from dataclasses import dataclass

import pandas as pd

from ampbench.analysis import convergence, evidence, gains, recipes, speed, steadiness, team_words
from ampbench.analysis.frames import Row, comparisons, is_amp
from ampbench.analysis.notes import notes_on, shared_lines, trustworthy
from ampbench.analysis.places import against_first_device
from ampbench.analysis.reasons import Reason, conclusion, reasons, untested
from ampbench.plan.cell import CONCURRENT, SEARCH, SPLIT, TUNED
from ampbench.protocols.paths import PATHS
from ampbench.store.manifest import Manifest
from ampbench.store.tables import StoredRun
from ampbench.text import assignments, counted, listed

ACTIVITIES = {"train": "training", "infer": "inference", "solve": "solving"}

STAGES = {"": "", CONCURRENT: "", SEARCH: "", TUNED: ", each precision tuned", SPLIT: ", from plain to tuned"}
Finding = tuple[str, str, list[str]]  # the verdict, its tone, and sentences on the other cells


@dataclass(frozen=True)
class Answer:
    rows: list[Row]
    subject: str  # what ran, in what
    setting: str  # at which size, on what
    verdict: str
    tone: str  # "gain", "loss", "neutral" or "problem"
    others: list[str]  # the cells that the verdict leaves out
    evidence: list[str]  # from the audits
    notes: list[str]
    reasons: list[Reason]
    conclusion: str  # from the reasons


def answers(summary: pd.DataFrame, run: StoredRun) -> list[Answer]:
    """A search has no answer of its own, unless it led to nothing; then its first attempt says why."""
    groups, manifest = list(comparisons(summary)), run.manifest
    answered = {rows[0]["series"] for rows in groups if rows[0]["stage"] != SEARCH}
    by_id = {row["cell_id"]: row for rows in groups for row in rows}
    found = []
    for rows in groups:
        if rows[0]["stage"] == SEARCH and manifest.plan.study == "tune":
            found.append(_on_search(rows, run))
        elif rows[0]["stage"] != SEARCH or rows[0]["series"] not in answered:
            found.append(_answer(rows, manifest, against_first_device(rows, by_id)))
            answered.add(rows[0]["series"])
    return found


def subject_of(row: Row, manifest: Manifest) -> str:
    if row["mode"] not in ACTIVITIES:
        return "Watched commands"
    return (
        f"{row['workload']} {ACTIVITIES[row['mode']]}, {environment_title(row, manifest)}"
        + f", {row['place']}" * bool(row["place"])
    )


def place_of(row: Row, manifest: Manifest) -> str:
    cell = manifest.plan.cell[row["cell_id"]]
    device, place = manifest.plan.devices[cell.device], str(row["hardware"])
    if not device.accelerator and (cell.nodes or manifest.plan.launcher == "local"):
        place = f"the CPUs ({place})" if len(cell.nodes) > 1 else f"the CPU ({device.name})"
    nodes = f" of node{'s' * (len(cell.nodes) > 1)} {listed(map(str, cell.nodes))}" if cell.nodes else ""
    return place + nodes


def _setting(rows: list[Row], manifest: Manifest) -> str:
    ran = [row for row in rows if row["status"] == "ok"] or rows[:1]
    row, images = ran[0], manifest.plan.images
    if row["mode"] not in ACTIVITIES:
        return f"on {place_of(row, manifest)}"
    parts = [f"batch {row['batch_size']}" + " a rank" * (row["ranks"] > 1)]
    if len({each["planned_batch"] for each in ran}) > 1 and row["stage"] != SPLIT:
        parts = ["batch " + listed(f"{each['batch_size']} in {each['precision']}" for each in ran)]
    parts += [row["shape"] if "=" in row["shape"] else f"input {row['shape']}"] * bool(row["shape"])
    if images:
        loader = {name: row["options"][name] for name in ("workers", "prefetch")}
        parts.append(f"{counted(images['images'], 'real image')}, {assignments(loader)}")
    return ", ".join([*parts, f"on {place_of(row, manifest)}"])


def environment_title(row: Row, manifest: Manifest) -> str:
    environment = manifest.environments.get(row["environment"])
    if not environment:
        return str(row["environment"])
    title = f"{environment.title} {environment.build.get('version', '')}".strip()
    title += f" [{row['environment']}]" * (row["environment"] != row["framework"])
    paths = paths_of(row) if "tuned" not in manifest.plan.study_options else ""
    return f"{title}, {paths}" if paths else title


def paths_of(row: Row) -> str:
    return assignments({name: value for name, value in row["options"].items() if name in PATHS})


def _answer(rows: list[Row], manifest: Manifest, across_devices: str) -> Answer:
    baseline, plan = rows[0], manifest.plan
    sentences: list[str]
    if all(row["status"] != "ok" for row in rows):
        verdict, tone, sentences = f"Nothing was measured. {baseline['reason']}", "problem", []
    elif baseline["stage"] == SPLIT:
        verdict, tone, sentences = _on_gains(rows)
    elif plan.study == "converge":
        verdict, tone, sentences = _on_convergence(rows, plan.study_options["target"])
    else:
        verdict, tone, sentences = _on_speed(rows) if plan.rounds else _on_audits(rows)
    warnings = evidence.problems(rows)
    found = reasons(rows)
    captions = [f"{row['precision']}: {row['options']['command']}" for row in rows if plan.study == "watch"]
    captions += [
        f"{row['precision']} keeps: {paths_of(row) or 'the plain paths'}."
        for row in rows
        if row["stage"] == TUNED and row["status"] == "ok"
    ]
    return Answer(
        rows=rows,
        subject=subject_of(baseline, manifest) + STAGES.get(baseline["stage"], f", at {baseline['stage']}"),
        setting=_setting(rows, manifest),
        verdict=" ".join(filter(None, [*warnings, verdict, team_words.headline(rows), across_devices])),
        tone="problem" if warnings else tone,
        others=sentences,
        evidence=captions
        + shared_lines((row, find(row)) for find in (evidence.findings, team_words.findings) for row in rows),
        notes=notes_on(rows) + untested(rows) + steadiness.missed_width(rows, plan),
        reasons=found,
        conclusion=conclusion(rows, found, plan),
    )


def _on_speed(rows: list[Row]) -> Finding:
    usable = [row for row in rows[1:] if row["role"] != "control" and trustworthy(row)]
    if not trustworthy(rows[0]) or not usable:
        return (*_no_comparison(rows), [])
    usable.sort(
        key=lambda row: (
            row["engaged"] is False,
            row["numerics"] == "drift",
            not is_amp(row),
            -row["speedup"],
        )
    )
    best, *others = (speed.sentence(row, rows) for row in usable)
    return best, speed.tone(usable[0]), others


def _on_search(rows: list[Row], run: StoredRun) -> Answer:
    found = recipes.result(run)
    tone = {"recipe": "gain", "plain-amp": "gain", "fp32-is-faster": "loss"}.get(found["outcome"], "problem")
    subject, setting = f"{subject_of(rows[0], run.manifest)}, the search", _setting(rows, run.manifest)
    return Answer(rows, subject, setting, found["verdict"], tone, [], [], recipes.cautions(found), [], "")


def _on_gains(rows: list[Row]) -> Finding:
    if not (chains := gains.chains(rows)):
        return "The gain cannot be split, since a step on the way gave no sound figure.", "problem", []
    best, *others = (gains.sentence(chain, rows[0]) for chain in chains)
    return best, speed.tone(chains[0][-1].row), others


def _on_audits(rows: list[Row]) -> Finding:
    judged = [row for row in rows[1:] if row["status"] == "ok"] or rows[:1]
    sound = [row for row in judged if row["numerics"] == "ok" and row["engaged"] is not False]
    unsure = [row["precision"] for row in rows if row["numerics"] == "inconclusive"]
    lost = _fates([row for row in rows if row["status"] != "ok"])
    sentences = shared_lines((row, row["numerics_reason"].replace("No", "no", 1)) for row in sound)
    sentences += [f"The audit of {listed(unsure)} is inconclusive."] if unsure else []
    sentences += [f"{'; '.join(lost)}."] if lost else []
    return " ".join(sentences), "gain" if sound == judged else "neutral", []


def _on_convergence(rows: list[Row], target: float) -> Finding:
    """The least accurate cell leads."""
    baseline, *trained = rows
    trained = sorted((row for row in trained if row["status"] == "ok"), key=lambda row: row["accuracy"])
    trained += [baseline] * (baseline["status"] == "ok")
    worst, *others = (convergence.sentence(row, baseline, target) for row in trained)
    worse = any((row["accuracy_change_high"] or 0) < 0 or row["seconds_to_target"] is None for row in trained)
    return worst, "loss" if worse else "gain", others


def _no_comparison(rows: list[Row]) -> tuple[str, str]:
    ran = [row for row in rows if trustworthy(row) and row["role"] != "control"]
    lost = [row for row in rows if not trustworthy(row) and row["role"] != "control"]
    facts = [f"{row['precision']} {speed.pace(row)}" for row in ran]
    facts += _fates(lost)
    tone = "problem" if any(row["status"] != "unsupported" for row in lost) else "neutral"
    return f"There is no speed-up to give: {'; '.join(facts)}.", tone


def _fates(rows: list[Row]) -> list[str]:
    by_fate: dict[str, list[str]] = {}
    for row in rows:
        by_fate.setdefault(_what_went_wrong(row), []).append(row["precision"])
    return [
        f"{listed(names)} {fate.replace('is ', 'are ') if len(names) > 1 else fate}"
        for fate, names in by_fate.items()
    ]


def _what_went_wrong(row: Row) -> str:
    if row["status"] == "ok":
        if row["numerics"] == "broken":
            return "is broken"
        return "skipped most of its steps" if row["finite"] else "gave NaN or infinity"
    outcomes = {"oom": "ran out of memory", "timeout": "timed out", "unsupported": "is unsupported"}
    return outcomes.get(row["status"], "failed")
