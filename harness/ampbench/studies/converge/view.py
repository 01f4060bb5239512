"""Accuracy and time to the target, in words, columns and curves."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import CellResult
from ampbench.figures import duration, significant
from ampbench.options.declared.timing import MAX_ROUNDS
from ampbench.report.plots.style import Plot
from ampbench.report.tables.comparison import Column, column
from ampbench.report.tables.meanings import MEANINGS
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer, Conclusion, Step
from ampbench.report.wording.next_steps import after_failures
from ampbench.studies.converge.plots import curve_plots
from ampbench.studies.converge.results import ACCURACY, ConvergeAnalysis, Score
from ampbench.studies.converge.training import DIGITS, OWN_DATA
from ampbench.text import counted, listed

HARMLESS_CHANGE = 0.02  # of the final score
CREDIT = " The images are the UCI handwritten digits (E. Alpaydin and C. Kaynak)."


class ConvergeView(View):
    analysis: ConvergeAnalysis
    unchecked = "Not checked here. ampbench check does that."
    meanings = MEANINGS | {
        "Accuracy": "On held-out data after the last epoch, with its 95% interval over the seeds.",
        "Metric": "The task's own metric on held-out data after the last epoch, with its 95% interval.",
        "Held-out loss": "The loss on held-out data after the last epoch, with its 95% interval.",
        "Change": "The difference from the baseline, paired by seed, with its 95% interval.",
        "Seeds at target": "How many of the trainings reached the target.",
        "Time to target": "The mean training time until the target was reached.",
    }

    @property
    def speed_answers(self) -> list[Answer]:
        return []

    def conclude(self, results: list[CellResult]) -> Conclusion:
        """The worst cell leads."""
        baseline, score = results[0], self.analysis.score_of(results)
        sign = 1 if score.higher_is_better else -1

        def rank(result: CellResult) -> tuple[bool, float]:
            final = score.estimates(self.analysis.own_columns(result))[0]
            return result is baseline, sign * final.value if final else -math.inf

        trained = sorted((each for each in results if each.ran), key=rank)
        worst, *others = (self._sentence(each, baseline, score) for each in trained)
        if any(self._is_worse(each, results) for each in trained):
            return Conclusion(worst, "loss", others)
        is_settled = all(each is baseline or self._is_as_good(each, results) for each in trained)
        return Conclusion(worst, "gain" if is_settled else "neutral", others)

    def column_groups(self, results: list[CellResult], everything: bool) -> list[list[Column]]:
        (first, *others), found = super().column_groups(results, everything), self.analysis.own_columns
        own = [
            column("Metric (95%)", lambda each: found(each).metric, _number),
            column("Change in metric", lambda each: found(each).metric_change, _signed),
            column("Accuracy (95%)", lambda each: found(each).accuracy, _accuracy),
            column("Change, points", lambda each: found(each).accuracy_change, _change),
            column("Held-out loss (95%)", lambda each: found(each).held_out_loss, _number),
            column("Change in loss", lambda each: found(each).held_out_loss_change, _signed),
            Column("Seeds at target", self._seeds_at_target),
            column("Time to target", lambda each: found(each).seconds_to_target, duration),
        ]
        return [first + own, *others]

    def _seeds_at_target(self, result: CellResult) -> str | None:
        arrived = self.analysis.own_columns(result).seeds_at_target
        return None if arrived is None else f"{arrived} of {result.timing.rounds}"

    def plots(self) -> Iterator[Plot]:
        return curve_plots(self.answers, self.analysis)

    def method(self) -> str:
        training = self.analysis.training
        if training.data == OWN_DATA:
            return (
                f"Each precision trains {counted(self.plan.rounds, 'seed')} for "
                f"{counted(training.epochs, 'epoch')} on the Task's data, and is tested on its held-out "
                "batches. Brackets hold 95% intervals over the seeds, and a change is paired by seed."
            )
        return (
            f"Each precision trains {counted(self.plan.rounds, 'seed')} for "
            f"{counted(training.epochs, 'epoch')} on {counted(training.train_images, 'image')}, and is "
            f"tested on {training.held_out_images} others. Brackets hold 95% intervals over the seeds; a "
            f"change in accuracy is paired by seed.{CREDIT if training.data == DIGITS else ''}"
        )

    def answer(self, results: list[CellResult]) -> Answer:
        """No single step is compared here. The trainings' results are the evidence."""
        found = super().answer(results)
        if not any(each.ran for each in results):
            return found
        trained, baseline = [each for each in results[1:] if each.ran], results[0].label
        if worse := [each.label for each in trained if self._is_worse(each, results)]:
            numbers = f"No. {listed(worse)} did not train as well as {baseline}."
        elif trained and all(self._is_as_good(each, results) for each in trained):
            numbers = f"Yes. The final scores are at most {HARMLESS_CHANGE:.0%} worse than {baseline}'s."
        else:
            numbers = f"Cannot tell. These seeds neither show nor rule out a loss of {HARMLESS_CHANGE:.0%}."
        return replace(found, lead=found.lead._replace(numbers=numbers))

    def next_steps(self, results: list[CellResult]) -> list[Step]:
        trained = [each for each in results[1:] if each.ran] or results[:1]
        if worse := [each for each in trained if each.ran and self._is_worse(each, results)]:
            step = Step(
                "To look for the layer or the operator at fault:", self.commands.for_cells("check", worse)
            )
        elif not all(each.ran and self._is_as_good(each, results) for each in trained):
            more = self.commands.for_the_whole_run(seeds=min(3 * self.plan.rounds, MAX_ROUNDS))
            step = Step("To settle it, train more seeds:", more)
        else:
            step = Step("To measure the speed-up:", self.commands.for_cells("run", trained))
        return [*after_failures(results, self.commands), step]

    def _is_worse(self, result: CellResult, results: list[CellResult]) -> bool:
        score = self.analysis.score_of(results)
        final, change = score.estimates(found := self.analysis.own_columns(result))
        arrives = results[0].ran and self.analysis.own_columns(results[0]).seconds_to_target is not None
        missed = arrives and found.seconds_to_target is None
        return missed or not final or (change.is_below(0) if score.higher_is_better else change.is_above(0))

    def _is_as_good(self, result: CellResult, results: list[CellResult]) -> bool:
        score = self.analysis.score_of(results)
        final, change = score.estimates(self.analysis.own_columns(result))
        margin = HARMLESS_CHANGE * abs(final.value)
        return change.is_above(-margin) if score.higher_is_better else change.is_below(margin)

    def _sentence(self, result: CellResult, baseline: CellResult, score: Score) -> str:
        found, target = self.analysis.own_columns(result), self.analysis.training.target
        final, change = score.estimates(found)
        if not final:
            return f"{result.label} ends with a {score.title} of NaN or infinity."
        if score is ACCURACY:
            text, gap = f"{_accuracy(final)} {score.title}", f"{abs(100 * change.value):.1f} points"
        else:
            text, gap = f"a {score.title} of {_number(final)}", f"{abs(change.value):.2g}"
        text = f"{result.label} ends at {text}"
        if change.includes(0):
            text += f", which these seeds cannot tell from {baseline.label}'s"
        elif change.has_interval:
            text += f", {gap} {'above' if change.value > 0 else 'below'} {baseline.label}"
        if target is None:
            return f"{text}."
        if not score.higher_is_better:
            return f"{text}. --target needs an accuracy, or Task(metric=...)."
        goal = f"{100 * target:g}%" if score is ACCURACY else f"{target:g}"
        if found.seconds_to_target is not None:
            return f"{text}, and reaches {goal} in {significant(found.seconds_to_target, 2)} s."
        if not found.seeds_at_target:
            return f"{text}, and never reaches {goal}."
        return (
            f"{text}, and reaches {goal} with only {found.seeds_at_target} of "
            f"{counted(result.timing.rounds or 0, 'seed')}."
        )


def _number(value: Estimate, sign: str = "") -> str:
    bounds = f" ({value.low:{sign}.3g} to {value.high:{sign}.3g})" if value.has_interval else ""
    return f"{value.value:{sign}.3g}{bounds}"


def _signed(value: Estimate) -> str:
    return _number(value, "+")


def _accuracy(share: Estimate) -> str:
    return f"{share.value:.1%}" + (
        f" ({100 * share.low:.1f} to {100 * share.high:.1f})" if share.has_interval else ""
    )


def _change(share: Estimate) -> str:
    return f"{100 * share.value:+.1f}" + (
        f" ({100 * share.low:+.1f} to {100 * share.high:+.1f})" if share.has_interval else ""
    )
