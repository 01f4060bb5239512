"""The mended graph: whether it holds, how fast it is, and the lines that run it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ampbench.analysis.findings.accuracy import ENOUGH_PREDICTIONS
from ampbench.analysis.result import CellResult
from ampbench.figures import percent, ratio
from ampbench.options.declared.timing import MAX_ROUNDS
from ampbench.report.console import Grid, Search
from ampbench.report.plots.style import Plot
from ampbench.report.view import View
from ampbench.report.wording import engagement, findings, graphs
from ampbench.report.wording.answer import Answer, Conclusion, Step
from ampbench.report.wording.numbers import agreeing
from ampbench.studies.tune.int8.plots import search_plots
from ampbench.studies.tune.int8.records import Int8Evaluation, finely
from ampbench.studies.tune.int8.results import Int8Analysis
from ampbench.studies.tune.view import TuneView, names_in_brief
from ampbench.text import counted

SETTINGS = {
    "plain": "the usual settings",
    "corrected": "biases corrected for the weights' rounding",
    "balanced": "channels rescaled to even out their ranges",
    "balanced-clipped": "channels rescaled to even out their ranges, and outliers clipped",
    "dynamic": "the matmuls' inputs scaled at each call",
    "balanced-dynamic": "channels rescaled, and the matmuls' inputs scaled at each call",
}
TONES = {"recipe": "gain", "plain-amp": "gain", "fp32-is-faster": "loss"}


class Int8View(View):
    analysis: Int8Analysis
    meanings = TuneView.meanings | {
        "Settings": "How the graph was quantised.",
        "Outcome": "Against fp32, on the search's own data. To pass, it must clear the goal by a margin.",
    }

    def needs_answer(self, baseline: CellResult) -> bool:
        return not baseline.cell.guides_search or all(result.cell.guides_search for result in self.shown)

    def answer(self, results: list[CellResult]) -> Answer:
        usual, found = super().answer(results), self.analysis.found
        lead = usual.lead._replace(numbers=self._on_numbers(found)) if found else usual.lead
        is_unsure = found and not self.analysis.failed and not self.analysis.speedup.is_clear_gain
        tone = "neutral" if is_unsure else TONES.get(self.analysis.outcome, "problem")
        return replace(
            usual, tone=tone, lead=lead, notes=[*self._cautions(), *usual.notes], chosen=self.analysis.advised
        )

    def on_engagement(self, results: list[CellResult], unchecked: str) -> str:
        return engagement.on_engagement([self.analysis.found] if self.analysis.found else results, unchecked)

    def conclude(self, results: list[CellResult]) -> Conclusion:
        outcome, found, choice = self.analysis.outcome, self.analysis.found, self.analysis.choice
        if outcome == "failed":
            reasons = (result.outcome.reason for result in (self.analysis.searched, *self.analysis.timed))
            reason = next(filter(None, reasons), "The run has not finished.")
            return Conclusion(f"Nothing was found. {reason}", "problem", [])
        fp32 = self.analysis.in_fp32.label
        if not found:
            text = f"Use {fp32}. No choice that was tried gives {self._goal} with any arithmetic in int8."
            return Conclusion(text, "problem", [])
        speedup = self.analysis.speedup
        figure, interval = ratio(speedup)
        speed = f"infers at {figure}x the speed of {fp32}{f' (95% interval {interval})' if interval else ''}"
        kept = counted(len(choice.kept_fp32), "layer") if choice.kept_fp32 else "no layer"
        how = f"It keeps {kept} in fp32, and was quantised with {SETTINGS[str(choice.quantiser)]}."
        if outcome == "not-validated":
            advice = f"The best that was found, {found.label}, misses the goal of {self._goal}. It {speed}."
        elif outcome == "fp32-is-faster":
            advice = f"Use {fp32}. {found.label} meets the goal, but {speed}."
        elif speedup.is_clear_gain:
            advice = f"Use {found.label}{self._proviso(found)}. It {speed}."
        else:
            advice = f"{found.label} meets the goal, but is not shown to be faster. It {speed}."
        return Conclusion(f"{advice} {how}", "", [])

    def next_steps(self, results: list[CellResult]) -> list[Step]:
        outcome, goal, found = self.analysis.outcome, self.analysis.goal, self.analysis.found
        again = self.commands.for_the_whole_run
        if outcome == "failed":
            return [Step("Fix that, and run again:", self.commands.repeat)]
        chosen = found if found and outcome != "fp32-is-faster" else self.analysis.in_fp32
        verb = "If it is close enough, deploy" if outcome == "not-validated" else "Deploy"
        steps = [graphs.loading(chosen, "cpu", verb) or Step("To make its file again:", self.commands.repeat)]
        if self.analysis.choice.out_of_budget:
            more = again(evaluations=min(max(3 * goal.evaluations, 60), MAX_ROUNDS))
            steps.append(Step("The evaluations ran out. To let the search try more choices:", more))
        elif found and outcome == "not-validated":
            stricter = {"agreement": f"{100 * (1 + 2 * goal.agreement) / 3:.4g}%"}
            if (found.audit.errors.output_error or 0) > goal.tolerance:
                stricter["tolerance"] = f"{50 * goal.tolerance:g}%"
            steps.insert(0, Step("To keep more in fp32, search with a stricter goal:", again(**stricter)))
        elif found and outcome != "fp32-is-faster" and not self.analysis.speedup.is_clear_gain:
            rounds = min(3 * max(self.plan.rounds, 2), MAX_ROUNDS)
            steps.insert(0, Step("To settle the speed, run again with more rounds:", again(rounds=rounds)))
        return steps

    def searches(self) -> list[Search]:
        choice, evaluations = self.analysis.choice, self.analysis.evaluations
        if not evaluations:
            return []
        shares = zip(choice.kept_fp32 or (), choice.kept_shares or (), strict=True)
        kept = Grid(
            ["Kept in fp32", "Share of the arithmetic"], [[name, percent(share)] for name, share in shares]
        )
        tried = Grid(["Trial", "Settings", "In fp32", "In int8", "Outcome"], list(map(_line, evaluations)))
        setting = f"the search for int8 settings and for layers to keep in fp32, to {self._goal}"
        subject = self.subject(self.analysis.searched)
        return [
            Search(
                subject, setting, tried, kept if kept.lines and choice.has_int8 else None, has_long_text=True
            )
        ]

    def plots(self) -> Iterator[Plot]:
        return search_plots(self.answers[0], self.analysis.evaluations, self.analysis.goal)

    def method(self) -> str:
        search = (
            "The search had every other batch of the data. It tried each way of quantising, ranked the "
            "layers by the error that each gave alone in int8, and kept the worst in fp32. The other batches "
            "judged the result."
        )
        return f"{search} {super().method()}".strip()

    def as_json(self, out: Path) -> object:
        return self.analysis.products["tuning"]

    @property
    def _goal(self) -> str:
        goal, evaluations = self.analysis.goal, self.analysis.evaluations
        error = f"an error of at most {100 * goal.tolerance:g}%"
        has_predictions = any(tried.agreement is not None for tried in evaluations)
        return f"{100 * goal.agreement:g}% the same predictions and {error}" if has_predictions else error

    def _proviso(self, found: CellResult) -> str:
        """The goal may be looser than what `check` would pass, and the data may be too little."""
        is_sure = found.verdict.numerics == "ok" and self._unseen(found) >= ENOUGH_PREDICTIONS
        return "" if is_sure else ", if its accuracy proves good enough"

    def _unseen(self, found: CellResult) -> int:
        judged = found.audit.predictions
        count = judged.rests_on.count if judged.rests_on else judged.metric_samples
        return max(count - self.analysis.choice.shared_inputs, 0)

    def _on_numbers(self, found: CellResult) -> str:
        start = "No." if self.analysis.outcome == "not-validated" else "Yes."
        if start == "Yes." and self._proviso(found):
            start = "To the goal." if found.verdict.is_wrong else "Cannot tell from so little data."
        data = "the search's own data" if not self._unseen(found) else "data that the search did not see"
        sentences = [f"{start} On {data}, {_accuracy(found)}."]
        if interval := self.analysis.agreement:
            sentences.append(
                f"The 95% interval of that share is {finely(interval.low)} to {finely(interval.high)}."
            )
        if found.verdict.is_wrong:
            reason = findings.message(found.verdict.reasons, found, after_a_colon=True)
            sentences.append(f"ampbench's usual check does not pass it: {reason}")
        plain = next(result for result in self.analysis.timed if result.cell.precision == "int8")
        if plain is not found and plain.audit.errors.compared:
            sentences.append(f"In plain int8, {_accuracy(plain)}.")
        return " ".join(sentences)

    def _cautions(self) -> Iterator[str]:
        if not (found := self.analysis.found):
            return
        if shared := self.analysis.choice.shared_inputs:
            yield f"The search had {counted(shared, 'input')} that also judged it, which flatters it."
        if (unseen := self._unseen(found)) < ENOUGH_PREDICTIONS:
            yield f"Only {counted(unseen, 'unseen input')} judged it. Give about 1,000 real ones."


def _accuracy(result: CellResult) -> str:
    judged, error = result.audit.predictions, result.audit.errors.output_error
    if error is None or not result.audit.finiteness.outputs_finite:
        return "the output is NaN or infinite"
    same = f" and {finely(judged.agreement or 0)} of the predictions are fp32's ({agreeing(judged)})"
    return f"the output is off by {percent(error)}{'' if judged.agreement is None else same}"


def _line(tried: Int8Evaluation) -> list[str]:
    kept = (
        f"all but {names_in_brief(tried.alone_in_int8)}"
        if tried.alone_in_int8
        else names_in_brief(tried.kept)
    )
    verdict = {True: ": passes", False: ": fails", None: ""}[tried.passes]
    return [
        str(tried.number),
        tried.quantiser,
        kept,
        percent(tried.coverage),
        f"{tried.described_error}{verdict}",
    ]
