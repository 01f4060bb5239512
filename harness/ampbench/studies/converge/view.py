"""A convergence study's answer, its table, and its plots of the score and the loss."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ampbench.analysis.result import CellResult
from ampbench.figures import duration, significant, with_interval
from ampbench.options.declared.timing import MAX_ROUNDS
from ampbench.report.plots.style import (
    INK,
    Plot,
    colour,
    counting_x_axis,
    label,
    log_y_axis,
    mention,
    panelled,
    panels_of,
)
from ampbench.report.tables.comparison import Column, column
from ampbench.report.tables.meanings import MEANINGS
from ampbench.report.view import View
from ampbench.report.wording import scaled
from ampbench.report.wording.answer import Answer, Conclusion, Step
from ampbench.report.wording.next_steps import after_failures, timing
from ampbench.report.wording.places import as_subject
from ampbench.studies.converge.results import ACCURACY, TRAINING_LOSS, ConvergeAnalysis, Score
from ampbench.studies.converge.training import DIGITS, OWN_DATA
from ampbench.text import counted, listed

HARMLESS_CHANGE = 0.02  # of the final score
WORSE, AS_GOOD, UNSETTLED = "worse", "as good", "unsettled"
VERDICTS = {
    WORSE: "Training is worse in {names} than in {baseline}.",
    UNSETTLED: "These seeds cannot show that training is as good in {names} as in {baseline}.",
    AS_GOOD: "Training is as good in {names} as in {baseline}.",
}
CREDIT = " The images are the UCI handwritten digits (E. Alpaydin and C. Kaynak)."
SEEDS = "The line is the mean over seeds, and the band runs from the worst seed to the best."
UNTIMED = "Compilation and evaluation are left out."


class ConvergeView(View):
    analysis: ConvergeAnalysis
    unchecked = "Not checked here. ampbench check does that."
    meanings = MEANINGS | {
        "Accuracy": "On held-out data after the last epoch, with its 95% interval over the seeds.",
        "Metric": "The task's own metric on held-out data after the last epoch, with its 95% interval.",
        "Held-out loss": "The loss on held-out data after the last epoch, with its 95% interval.",
        "Training loss": "The mean loss over the last tenth of the steps, with its 95% interval.",
        "Change": "The difference from the baseline, paired by seed, with its 95% interval.",
        "Seeds at target": "How many of the trainings reached the target.",
        "Time to target": "The median training time until the target was reached.",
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

        trained = sorted((result for result in results if result.ran), key=rank)
        worst, *others = (self._sentence(result, baseline, score) for result in trained)
        standings: dict[str, list[str]] = {}
        for result in (result for result in trained if result is not baseline):
            standings.setdefault(self._standing(result, results), []).append(result.label)
        verdicts = (
            sentence.format(baseline=baseline.label, names=listed(standings[standing]))
            for standing, sentence in VERDICTS.items()
            if standing in standings
        )
        tone = "loss" if WORSE in standings else "neutral" if UNSETTLED in standings else "gain"
        return Conclusion(" ".join([*verdicts, worst]), tone, others)

    def column_groups(self, results: list[CellResult], everything: bool) -> list[list[Column]]:
        (first, *others), found = super().column_groups(results, everything), self.analysis.own_columns
        own = [
            column("Metric (95%)", lambda row: found(row).metric, _number),
            column("Change in metric", lambda row: found(row).metric_change, _signed),
            column("Accuracy (95%)", lambda row: found(row).accuracy, _accuracy),
            column("Change, points", lambda row: found(row).accuracy_change, _change),
            column("Held-out loss (95%)", lambda row: found(row).held_out_loss, _number),
            column("Change in loss", lambda row: found(row).held_out_loss_change, _signed),
            column("Training loss (95%)", lambda row: found(row).training_loss, _number),
            column("Change in training loss", lambda row: found(row).training_loss_change, _signed),
            Column("Seeds at target", self._seeds_at_target),
            column("Time to target", lambda row: found(row).seconds_to_target, duration),
        ]
        return [first + own, *others]

    def _seeds_at_target(self, result: CellResult) -> str | None:
        reached = self.analysis.own_columns(result).seeds_at_target
        return None if reached is None else f"{reached} of {result.timing.rounds}"

    def notices(self, with_cause: bool = True) -> list[str]:
        return [*scaled.notices(self.shown, self.plan), *super().notices(with_cause)]

    def plots(self) -> Iterator[Plot]:
        return curve_plots(self.answers, self.analysis)

    def method(self) -> str:
        training = self.analysis.training
        if self.analysis.score_of(self.shown) is TRAINING_LOSS:
            end = (
                f"for at most {counted(training.most_steps, 'step')}" if training.most_steps else "to its end"
            )
            return (
                f"In each precision, the script runs {end} with {counted(self.plan.rounds, 'seed')}. It is "
                "judged by the loss that it passes to backward, and by no held-out data. Brackets hold 95% "
                "intervals over the seeds, and a change is paired by seed."
            )
        plan = f"{counted(self.plan.rounds, 'seed')} for {counted(training.epochs, 'epoch')}"
        data, test = counted(training.train_images, "image"), f"{training.held_out_images} others"
        if training.data == OWN_DATA:
            data, test = "the Task's data", "its held-out batches"
        return (
            f"Each precision trains {plan} on {data}, and is tested on {test}. Brackets hold 95% intervals "
            f"over the seeds, and a change is paired by seed.{CREDIT if training.data == DIGITS else ''}"
        )

    def answer(self, results: list[CellResult]) -> Answer:
        """No single step is compared here. The trainings' results are the evidence."""
        found = super().answer(results)
        if not any(result.ran for result in results):
            return found
        standings = {result.label: self._standing(result, results) for result in results[1:] if result.ran}
        if worse := [label for label, standing in standings.items() if standing == WORSE]:
            numbers = f"No. The final scores in {listed(worse)} fall short of {results[0].label}'s."
        elif set(standings.values()) == {AS_GOOD}:
            numbers = (
                f"Yes. The final scores are at most {HARMLESS_CHANGE:.0%} worse than {results[0].label}'s."
            )
        elif not self.analysis.own_columns(results[0]).seeds_differ:
            numbers = "Cannot tell. Every seed gave the same training, so there is no interval."
        else:
            numbers = f"Cannot tell. These seeds neither show nor rule out a loss of {HARMLESS_CHANGE:.0%}."
        return replace(found, lead=found.lead._replace(numbers=numbers))

    def next_steps(self, results: list[CellResult]) -> list[Step]:
        trained, commands = [result for result in results[1:] if result.ran] or results[:1], self.commands
        if worse := [result for result in trained if self._standing(result, results) == WORSE]:
            step = Step("To look for the layer or the operator at fault:", commands.for_cells("check", worse))
        elif all(self._standing(result, results) == AS_GOOD for result in trained):
            return [*after_failures(results, commands), *timing(trained, commands, "To measure the speed-up")]
        elif not self.analysis.own_columns(results[0]).seeds_differ:
            step = Step(
                "Let the script draw its weights or batches at random, and run again:", commands.repeat
            )
        else:
            more = commands.for_the_whole_run(seeds=min(3 * self.plan.rounds, MAX_ROUNDS))
            step = Step("To settle it, train more seeds:", more)
        return [*after_failures(results, commands), step]

    def _standing(self, result: CellResult, results: list[CellResult]) -> str:
        """Says how a cell's trainings compare with the baseline's."""
        if not result.ran:
            return UNSETTLED
        score, found = self.analysis.score_of(results), self.analysis.own_columns(result)
        final, change = score.estimates(found)
        worst, best = (change.low, change.high) if score.higher_is_better else (-change.high, -change.low)
        baseline_got_there = self.analysis.own_columns(results[0]).epochs_to_target is not None
        if (baseline_got_there and found.epochs_to_target is None) or not final:
            return WORSE
        if worst > -HARMLESS_CHANGE * abs(final.value):
            return AS_GOOD
        return WORSE if best < 0 else UNSETTLED

    def _sentence(self, result: CellResult, baseline: CellResult, score: Score) -> str:
        found, target = self.analysis.own_columns(result), self.analysis.training.target
        final, change = score.estimates(found)
        if not final:
            return f"{as_subject(result)} ends with a {score.title} of NaN or infinity."
        if score is ACCURACY:
            text, gap = f"{_accuracy(final)} {score.title}", f"{abs(100 * change.value):.1f} points"
        else:
            text, gap = f"a {score.title} of {_number(final)}", f"{abs(change.value):.2g}"
        text = f"{as_subject(result)} ends at {text}"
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
            return f"{text}, and reaches {goal} in a median of {significant(found.seconds_to_target, 2)} s."
        if found.epochs_to_target is not None:
            return f"{text}, and reaches {goal} in epoch {found.epochs_to_target:g} at the median."
        if not found.seeds_at_target:
            return f"{text}, and never reaches {goal}."
        seeds = counted(result.timing.rounds or 0, "seed")
        return f"{text}, and reaches {goal} with only {found.seeds_at_target} of {seeds}."


_number = partial(with_interval, write="{:.3g}".format)
_signed = partial(with_interval, write="{:+.3g}".format)
_accuracy = partial(with_interval, write=lambda share: f"{100 * share:.1f}", unit="%")
_change = partial(with_interval, write=lambda share: f"{100 * share:+.1f}")


def curve_plots(answers: list[Answer], analysis: ConvergeAnalysis) -> Iterator[Plot]:
    panels = panels_of(answers, lambda result: result.ran)
    score = analysis.score_of(answers[0].results + [result for _, trained in panels for result in trained])
    heading = score.title.capitalize()
    plots = [
        ("accuracy", heading, "", False, False),
        ("accuracy-by-time", f"{heading} against time", UNTIMED, True, False),
        ("loss", "Training loss", "Of each epoch's last batch.", False, True),
    ]
    if score is TRAINING_LOSS:
        plots = [
            ("loss", heading, "", False, True),
            ("loss-by-time", f"{heading} against time", "The script's start-up is left out.", True, True),
        ]
    for name, title, caption, by_time, loss in plots:
        if by_time and any(analysis.plan.emulates(result.cell) for _, shown in panels for result in shown):
            caption += " So is an emulated format, which is never timed."
        draw = partial(_draw, analysis=analysis, by_time=by_time, loss=loss)
        yield from panelled(name, title, caption, panels, draw, 2.2)


def _draw(ax: Axes, results: list[CellResult], analysis: ConvergeAnalysis, by_time: bool, loss: bool) -> None:
    score, target = analysis.score_of(results), analysis.training.target
    unit = "seconds" if by_time else "steps" if score is TRAINING_LOSS else "epochs"
    for result in (result for result in results if not (by_time and analysis.plan.emulates(result.cell))):
        seeds, shade = analysis.seeds(result.cell.cell_id).values(), colour(result.label)
        x = pd.DataFrame([[getattr(epoch, unit, 1) for epoch in seed] for seed in seeds]).mean().cumsum()
        y = pd.DataFrame(
            [[epoch.loss if loss else score.of(epoch) for epoch in seed] for seed in seeds], dtype=float
        )
        ax.plot(x, y.mean(), color=shade, marker=".", label=label(result.label))
        ax.fill_between(x, y.min(), y.max(), color=shade, alpha=0.15, linewidth=0)
        if (y.max() > y.min()).any():
            mention(ax, SEEDS)
    if loss and ax.dataLim.ymin > 0:
        log_y_axis(ax)
    if not loss and target is not None:
        ax.axhline(target, color=INK, linewidth=0.8, linestyle="--", label="target")
    if not loss and score is ACCURACY:
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if not by_time:
        counting_x_axis(ax)
    ax.set_xlabel("seconds of training" if by_time else unit)
