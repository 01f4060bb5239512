"""The answer to a comparison: four lines that lead, and what supports them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ampbench.analysis.result import CellResult
from ampbench.messages.outcome import NO_CPU_KERNEL
from ampbench.report.wording import speed
from ampbench.report.wording.places import as_subject
from ampbench.report.wording.reasons import Reason
from ampbench.report.wording.scripts import on_time_outside_steps
from ampbench.report.wording.speed import STAY, UNSURE, USE, is_eligible, recommend
from ampbench.text import listed

Words = Callable[[CellResult], str]


class Conclusion(NamedTuple):
    verdict: str
    tone: str
    others: list[str]  # sentences on the cells that the verdict leaves out


class Step(NamedTuple):
    """Something for the user to do."""

    text: str
    code: str = ""  # a command or a snippet, to be copied
    cause: str = ""  # the id of one that it deals with, and that need not be told again


class Lead(NamedTuple):
    advice: str
    engagement: str
    numbers: str
    next_step: Step

    @property
    def lines(self) -> list[tuple[str, Step]]:
        """With their headings."""
        steps = Step(self.advice), Step(self.engagement), Step(self.numbers), self.next_step
        return list(zip(("Answer", "AMP engaged", "Numbers held", "Next step"), steps, strict=True))


@dataclass(frozen=True)
class Answer:
    results: list[CellResult]  # the baseline's is first
    subject: str  # what ran, in what
    setting: str  # at which size, on what
    tone: str  # "gain", "loss", "neutral" or "problem"
    lead: Lead
    others: list[str] = field(default_factory=list)  # the cells that the verdict leaves out
    evidence: list[str] = field(default_factory=list)  # from the audits
    notes: list[str] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)
    conclusion: str = ""  # from the reasons
    later_steps: list[Step] = field(default_factory=list)  # after the lead's
    chosen: CellResult | None = None  # what a study advises, if it goes by more than speed and verdicts
    rows: list[dict[str, Any]] = field(default_factory=list)  # for users: its rows of the summary

    @property
    def baseline(self) -> CellResult:
        return self.results[0]

    @property
    def confirmed_reasons(self) -> list[Reason]:
        """They are the answer's evidence, and so come straight after the lead."""
        return [reason for reason in self.reasons if reason.confirmed]

    @property
    def possible_reasons(self) -> list[Reason]:
        dealt_with = self.lead.next_step.cause
        return [reason for reason in self.reasons if not reason.confirmed and reason.id != dealt_with]

    @property
    def remarks(self) -> list[str]:
        """The sentences that follow the lead."""
        is_new = self.conclusion and self.conclusion not in self.lead.advice
        return [*self.others, self.conclusion] if is_new else self.others


def on_speed(results: list[CellResult], rate: Words, name: Words, stay: str) -> Conclusion:
    """`name` says how the advice calls a cell, and `stay` is the verb for keeping to the baseline."""
    baseline, (decision, best) = results[0], recommend(results)
    sound = [result for result in results if result.cell.role != "control" and result.trustworthy]
    lost = [result for result in results if result.cell.role != "control" and not result.trustworthy]
    tone = "problem" if any(result.outcome.status != "unsupported" for result in lost) else "neutral"
    if not baseline.trustworthy or len(sound) < 2:
        facts = "; ".join([*(f"{result.label} {rate(result)}" for result in sound), *fates(lost)])
        advice = (
            f"{stay} {baseline.label}"
            if baseline.trustworthy and tone == "problem"
            else "There is no speed-up to give"
        )
        return Conclusion(f"{advice}: {facts}.", tone, [])
    ranked = sorted(
        (result for result in sound[1:] if result is not best), key=lambda result: -result.speedup.value
    )
    others = [speed.sentence(result, results) for result in ranked if is_eligible(result)]
    if not best:
        return Conclusion(
            f"{stay} {baseline.label}: no other precision both engaged and kept its accuracy.",
            "problem",
            others,
        )
    if decision == UNSURE:
        cause = "the timings are too noisy" if best.speedup.has_interval else "one round gives no interval"
        advice = f"Cannot tell yet, since {cause}."
    elif decision == USE:
        advice = f"Use {name(best)}{'' if best.speedup.is_clear_gain else ', for its memory'}"
        advice += ", if its accuracy proves good enough." if best.verdict.numerics == "inconclusive" else "."
    else:
        advice = f"{stay} {name(baseline)}."
    subject = "It" if decision == USE else as_subject(best) if name(best) == best.label else name(best)
    sentence = speed.sentence(best, results, subject, "" if decision == STAY else name(baseline))
    return Conclusion(f"{advice} {sentence}{on_time_outside_steps(best)}", speed.tone(best.speedup), others)


def fates(lost: list[CellResult]) -> list[str]:
    by_fate: dict[str, list[CellResult]] = {}
    for result in lost:
        by_fate.setdefault(_what_went_wrong(result, "is"), []).append(result)
    return [
        f"{listed(one.label for one in alike)} {_what_went_wrong(alike[0], 'are') if alike[1:] else fate}"
        for fate, alike in by_fate.items()
    ]


def _what_went_wrong(result: CellResult, verb: str) -> str:
    if (fault := result.outcome.finding) and fault.id == NO_CPU_KERNEL:
        return f"cannot run here. {str(result.outcome.reason).rstrip('.')}"
    if not result.ran:
        by_status = {"oom": "ran out of memory", "timeout": "timed out", "unsupported": f"{verb} unsupported"}
        return by_status.get(result.outcome.status, "failed")
    if result.verdict.is_broken:
        return f"{verb} broken"
    return "skipped most of its steps" if result.timing.finite else "gave NaN or infinity"
