"""The answer to each comparison, in sentences that claim no more than the rounds show."""

from dataclasses import dataclass

import pandas as pd

from ampbench.analysis import figures
from ampbench.analysis.notes import notes_on, trustworthy
from ampbench.analysis.summary import HOST_METERS, Row, comparisons
from ampbench.store.manifest import Manifest
from ampbench.text import listed

VERBS = {"train": "trains", "infer": "infers"}
ACTIVITIES = {"train": "training", "infer": "inference"}
SAME_MEMORY = 0.03


@dataclass(frozen=True)
class Answer:
    rows: list[Row]
    subject: str  # what ran, in what
    setting: str  # at which size, on what
    verdict: str
    tone: str  # "gain", "loss", "neutral" or "problem"
    others: list[str]  # the cells that the verdict leaves out
    notes: list[str]


def answers(summary: pd.DataFrame, manifest: Manifest) -> list[Answer]:
    return [_answer(rows, manifest) for rows in comparisons(summary)]


def environment_title(row: Row, manifest: Manifest) -> str:
    environment = manifest.environments.get(row["environment"])
    if not environment:
        return str(row["environment"])
    return f"{environment.title} {environment.build.get('version', '')}".strip()


def _answer(rows: list[Row], manifest: Manifest) -> Answer:
    baseline = rows[0]
    described = next((row for row in rows if row["status"] == "ok"), baseline)
    device = manifest.plan.devices[baseline["device"]]
    usable = [row for row in rows[1:] if row["role"] != "control" and trustworthy(row)]
    usable.sort(key=lambda row: (row["role"] != "candidate", -row["throughput"]))
    sentences = [_sentence(row, rows) for row in usable]
    if not trustworthy(baseline) or not usable:
        verdict, tone = _no_comparison(rows)
        sentences = [] if not trustworthy(baseline) else sentences
    else:
        verdict, tone = sentences.pop(0), _tone(usable[0])
    activity = f"{baseline['workload']} {ACTIVITIES[baseline['mode']]}"
    place = device.name if device.accelerator else f"the CPU ({device.name})"
    sizes = ", ".join(filter(None, (f"batch {described['batch_size']}", described["shape"])))
    return Answer(
        rows=rows,
        subject=f"{activity}, {environment_title(baseline, manifest)}",
        setting=f"{sizes}, on {place}",
        verdict=verdict,
        tone=tone,
        others=sentences,
        notes=notes_on(rows, manifest.plan),
    )


def _tone(row: Row) -> str:
    if row["speedup_low"] is None or row["speedup_low"] <= 1 <= row["speedup_high"]:
        return "neutral"
    return "gain" if row["speedup"] > 1 else "loss"


def _sentence(row: Row, rows: list[Row]) -> str:
    baseline, verb = rows[0], VERBS[row["mode"]]
    if row["speedup"] is None:
        return ""
    speed, claims = _against(row, "speedup", baseline["precision"])
    sentence = f"{row['precision']} {verb if claims else 'shows'} {speed}{_memory(row, baseline)}"
    reference = next((other for other in rows if other["cell_id"] == row["reference_id"]), None)
    if reference and trustworthy(reference):
        speed, differs = _against(row, "reference_speedup", reference["precision"])
        sentence += (
            f", and {speed}" if differs and claims else f", and {verb if differs else 'shows'} {speed}"
        )
    return sentence + (". One round gives no interval, so this may be noise." if row["rounds"] == 1 else ".")


def _against(row: Row, column: str, other: str) -> tuple[str, bool]:
    """The phrase, and whether it claims a difference."""
    value, low, high = row[column], row[f"{column}_low"], row[f"{column}_high"]
    if low is not None and low <= 1 <= high:
        return f"no measurable difference in speed from {other} ({figures.ratio(value, low, high)[1]})", False
    direction = "faster" if value >= 1 else "slower"
    if value < 1:
        value, low, high = 1 / value, high and 1 / high, low and 1 / low
    figure, interval = figures.ratio(value, low, high)
    return f"{figure}x {direction} than {other}" + (f" ({interval})" if interval else ""), True


def _memory(row: Row, baseline: Row) -> str:
    if not row["memory_meter"] or row["memory_meter"] != baseline["memory_meter"]:
        return ""
    change = row["peak_memory_bytes"] / baseline["peak_memory_bytes"] - 1
    # RSS includes the interpreter and its libraries, which no precision shrinks.
    memory = "process memory" if row["memory_meter"] in HOST_METERS.values() else "memory"
    if abs(change) < SAME_MEMORY:
        return f" in about the same {memory}"
    return f" in {abs(change):.0%} {'less' if change < 0 else 'more'} {memory}"


def _no_comparison(rows: list[Row]) -> tuple[str, str]:
    baseline = rows[0]
    ran = [row for row in rows if trustworthy(row) and row["role"] != "control"]
    lost = [row for row in rows if not trustworthy(row) and row["role"] != "control"]
    if all(row["status"] != "ok" for row in rows):
        return f"Nothing was measured. {baseline['reason']}", "problem"
    facts = [
        f"{row['precision']} {VERBS[row['mode']]} at {figures.significant(row['throughput'])} samples/s"
        for row in ran
    ]
    facts += [f"{row['precision']} {_what_went_wrong(row)}" for row in lost]
    tone = "problem" if any(row["status"] != "unsupported" for row in lost) else "neutral"
    return f"There is no speed-up to give: {listed(facts)}.", tone


def _what_went_wrong(row: Row) -> str:
    if row["status"] == "ok":
        return "skipped most of its steps" if row["finite"] else "gave NaN or infinity"
    outcomes = {"oom": "ran out of memory", "timeout": "timed out", "unsupported": "is unsupported"}
    return outcomes.get(row["status"], "failed")
