"""Accuracy and time to the target, in words, columns and curves."""

from collections.abc import Iterator

from ampbench.analysis.estimate import Estimate
from ampbench.analysis.result import CellResult
from ampbench.figures import duration, significant
from ampbench.report.plots.style import Plot
from ampbench.report.tables.comparison import Column, column
from ampbench.report.view import Line, View
from ampbench.report.wording.answer import Answer, Conclusion
from ampbench.studies.converge.plots import curve_plots
from ampbench.studies.converge.results import ConvergeAnalysis
from ampbench.studies.converge.training import DIGITS
from ampbench.text import counted

CREDIT = " The images are the UCI handwritten digits (E. Alpaydin and C. Kaynak)."


class ConvergeView(View):
    analysis: ConvergeAnalysis

    @property
    def speed_answers(self) -> list[Answer]:
        return []

    def conclude(self, results: list[CellResult]) -> Conclusion:
        """The least accurate cell leads."""
        baseline, found = results[0], self.analysis.own_columns
        trained = sorted(
            (each for each in results if each.ran),
            key=lambda each: (each is baseline, found(each).accuracy.value),
        )
        worst, *others = (self._sentence(each, baseline) for each in trained)
        worse = any(
            each.accuracy_change.is_below(0) or each.seconds_to_target is None for each in map(found, trained)
        )
        return Conclusion(worst, "loss" if worse else "gain", others)

    def column_groups(self, results: list[CellResult], everything: bool) -> list[list[Column]]:
        (first, *others), found = super().column_groups(results, everything), self.analysis.own_columns
        own = [
            column("Accuracy (95%)", lambda each: found(each).accuracy, _accuracy),
            column("Change, points", lambda each: found(each).accuracy_change, _change),
            Column(
                "Seeds at target",
                lambda e: f"{found(e).seeds_at_target} of {e.timing.rounds}" if e.ran else None,
            ),
            column("Time to target", lambda each: found(each).seconds_to_target, duration),
        ]
        return [first + own, *others]

    def plots(self) -> Iterator[Plot]:
        return curve_plots(self.answers, self.analysis)

    def method(self) -> str:
        training = self.analysis.training
        return (
            f"Each precision trains {counted(self.plan.rounds, 'seed')} for "
            f"{counted(training.epochs, 'epoch')} on {counted(training.train_images, 'image')}, and is "
            f"tested on {training.held_out_images} others. Brackets hold 95% intervals over the seeds; a "
            f"change in accuracy is paired by seed.{CREDIT if training.data == DIGITS else ''}"
        )

    def last_lines(self, answer: Answer) -> list[Line]:
        return [*((sentence, "") for sentence in reversed(answer.others)), *super().last_lines(answer)]

    def _sentence(self, result: CellResult, baseline: CellResult) -> str:
        found, goal = self.analysis.own_columns(result), f"{100 * self.analysis.training.target:g}%"
        text, change = (
            f"{result.label} ends at {_accuracy(found.accuracy)} held-out accuracy",
            found.accuracy_change,
        )
        if change.includes(0):
            text += f", no measurable difference from {baseline.label}"
        elif change.has_interval:
            text += (
                f", {abs(100 * change.value):.1f} points {'above' if change.value > 0 else 'below'} "
                f"{baseline.label}"
            )
        if found.seconds_to_target is not None:
            return f"{text}, and reaches {goal} in {significant(found.seconds_to_target, 2)} s."
        if not found.seeds_at_target:
            return f"{text}, and never reaches {goal}."
        return (
            f"{text}, and reaches {goal} with only {found.seeds_at_target} of "
            f"{counted(result.timing.rounds or 0, 'seed')}."
        )


def _accuracy(share: Estimate) -> str:
    return f"{share.value:.1%}" + (
        f" ({100 * share.low:.1f} to {100 * share.high:.1f})" if share.has_interval else ""
    )


def _change(share: Estimate) -> str:
    return f"{100 * share.value:+.1f}" + (
        f" ({100 * share.low:+.1f} to {100 * share.high:+.1f})" if share.has_interval else ""
    )
