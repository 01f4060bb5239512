"""The answer to a comparison: what went wrong first, and then the best cell."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ampbench.analysis.result import CellResult
from ampbench.report.wording import speed
from ampbench.report.wording.reasons import Reason
from ampbench.text import listed

OUTCOMES = {"oom": "ran out of memory", "timeout": "timed out", "unsupported": "is unsupported"}


class Conclusion(NamedTuple):
    verdict: str
    tone: str
    others: list[str]  # sentences on the cells that the verdict leaves out


@dataclass(frozen=True)
class Answer:
    results: list[CellResult]  # the baseline's is first
    subject: str  # what ran, in what
    setting: str  # at which size, on what
    verdict: str
    tone: str  # "gain", "loss", "neutral" or "problem"
    others: list[str] = field(default_factory=list)  # the cells that the verdict leaves out
    evidence: list[str] = field(default_factory=list)  # from the audits
    notes: list[str] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)
    conclusion: str = ""  # from the reasons
    next_steps: list[str] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)  # for users: its rows of the summary

    @property
    def baseline(self) -> CellResult:
        return self.results[0]


def on_speed(results: list[CellResult], pace: Callable[[CellResult], str]) -> Conclusion:
    sound = [each for each in results if each.cell.role != "control" and each.trustworthy]
    if not results[0].trustworthy or len(sound) < 2:
        lost = [each for each in results if each.cell.role != "control" and not each.trustworthy]
        facts = [*(f"{each.label} {pace(each)}" for each in sound), *fates(lost)]
        tone = "problem" if any(each.outcome.status != "unsupported" for each in lost) else "neutral"
        return Conclusion(f"There is no speed-up to give: {'; '.join(facts)}.", tone, [])
    ranked = sorted(sound[1:], key=_rank)
    best, *others = (speed.sentence(each, results) for each in ranked)
    return Conclusion(best, speed.tone(ranked[0].speedup), others)


def fates(lost: list[CellResult]) -> list[str]:
    by_fate: dict[str, list[str]] = {}
    for result in lost:
        by_fate.setdefault(_what_went_wrong(result), []).append(result.label)
    return [
        f"{listed(names)} {fate.replace('is ', 'are ') if len(names) > 1 else fate}"
        for fate, names in by_fate.items()
    ]


def _rank(result: CellResult) -> tuple[bool, bool, bool, float]:
    return (
        result.did_not_engage,
        result.verdict.numerics == "drift",
        not result.cell.is_amp,
        -result.speedup.value,
    )


def _what_went_wrong(result: CellResult) -> str:
    if not result.ran:
        return OUTCOMES.get(result.outcome.status, "failed")
    if result.verdict.is_broken:
        return "is broken"
    return "skipped most of its steps" if result.timing.finite else "gave NaN or infinity"
