"""A launch's answer: how the training went, what each incident was, and how to launch it next."""

import shlex
import signal
from collections.abc import Iterator
from pathlib import PurePath

from ampbench.analysis.result import CellResult
from ampbench.figures import duration, significant
from ampbench.messages.flights import INCIDENTS, SPIKE
from ampbench.messages.scripts import OWN
from ampbench.protocols.precision import FORMATS
from ampbench.report.console import Grid, Search
from ampbench.report.plots.style import Plot
from ampbench.report.view import View
from ampbench.report.wording import scripts
from ampbench.report.wording.answer import Answer, Lead, Step
from ampbench.report.wording.places import NOT_LAYERS
from ampbench.store.folder import RECIPE
from ampbench.studies.launch import words
from ampbench.studies.launch.plots import launch_plots
from ampbench.studies.launch.results import DATA, PRECISION, TRAINING, Case, LaunchAnalysis
from ampbench.text import counted, without_home

LAYERS_SHOWN = 5
MEANINGS = {
    "Skipped": "Steps that changed no weight. A loss scaler skips a few, to find its scale.",
    "Headroom": "How many times the largest fp16 value would fit in fp16, in the steps that were looked at.",
}
ADVICE = {DATA: "Mend or filter the data.", TRAINING: "Look at the batch, the learning rate and the loss."}


class LaunchView(View):
    analysis: LaunchAnalysis
    meanings = MEANINGS

    @property
    def speed_answers(self) -> list[Answer]:
        return []

    def answer(self, results: list[CellResult]) -> Answer:
        result, cases = results[0], self.analysis.cases
        # A spike that is not the precision's is the least of the incidents.
        lead = min(
            cases, key=lambda case: case.incident.kind == SPIKE and case.blame != PRECISION, default=None
        )
        is_bad = bool(lead and (lead.incident.kind != SPIKE or lead.blame == PRECISION)) or not result.ran
        is_clear = result.timing.steps and not (cases or self.analysis.recorder_failure or self._is_idle)
        advice = " ".join([self._how_it_went(result), *scripts.on_changes(results)])
        others = [
            f"{self._account(case)} {words.remedy(case, result)}".strip()
            for case in cases
            if case is not lead
        ]
        return Answer(
            results=results,
            subject=self.subject(result),
            setting=self.setting(results),
            tone="problem" if is_bad else "gain" if is_clear else "neutral",
            lead=Lead(
                advice, self._engagement(result), self._numbers(result, lead), self._next_step(result, lead)
            ),
            others=others,
            notes=list(self._notes()),
        )

    def size(self, results: list[CellResult]) -> str:
        cell, count = results[0].cell, len(self.analysis.flights)
        how = "as written" if cell.runs_as == OWN else f"in {cell.precision}"
        how += " with a recipe" if cell.keep_fp32 is not None else ""
        return f"launched {how}" + (f", {count} processes" if count > 1 else "")

    def setting(self, results: list[CellResult]) -> str:
        """Until the script has taken a step, its device is not known."""
        return super().setting(results) if self.manifest.environments else self.size(results)

    def tables(self, results: list[CellResult], everything: bool) -> list[Grid]:
        timing, room = results[0].timing, results[0].headroom.headroom
        if not timing.steps:
            return []
        figures = {
            "Steps": f"{timing.steps:,}",
            "Skipped": f"{timing.skipped_steps:,}",
            "Mean step": duration(timing.step_seconds or 0),
            "Incidents": str(len(self.analysis.cases)),
            **({"Headroom": f"{significant(room)}x"} if room else {}),
        }
        return [Grid([self.row_heading, *figures], [[results[0].cell.format, *figures.values()]])]

    def searches(self) -> list[Search]:
        peaks = list(self.analysis.layer_peaks.items())[:LAYERS_SHOWN]
        limit = FORMATS["fp16"].largest
        lines = [
            [NOT_LAYERS.get(name, name), significant(peak), f"{significant(limit / peak)}x"]
            for name, peak in peaks
        ]
        table = Grid(["Layer", "Largest value", "Headroom"], lines)
        setting = "in fp16, over the steps that were looked at"
        return [Search("The layers with the least headroom", setting, table)] if lines else []

    def plots(self) -> Iterator[Plot]:
        steps = [case.incident.step for case in self.analysis.cases]
        return launch_plots(self.answers[0], self.analysis.flight, steps)

    def notices(self, with_cause: bool = True) -> list[str]:
        if not any(incident.file for flight in self.analysis.flights for incident in flight.incidents):
            return []
        return [
            f"The run folder's {INCIDENTS}/ holds batches of your data, and your weights. This report has "
            "neither. Delete that folder before you share the rest."
        ]

    def method(self) -> str:
        return (
            "The script ran once, for real. Steps count from 1. Each incident's step was then taken again in "
            "a fresh process, with the batch, the random state and the weights that it had."
        )

    @property
    def _is_idle(self) -> bool:
        """A 16-bit format was asked for, and no layer was seen to use it."""
        flight = self.analysis.flight
        is_asked = self.analysis.cell.runs_as in ("fp16", "bf16")
        return is_asked and bool(flight.layers_seen) and not flight.narrow_layers

    def _how_it_went(self, result: CellResult) -> str:
        found, steps = self.analysis, result.timing.steps
        if not found.ending:
            ended = "The script is still running, or was killed"
        elif (status := found.ending.exit_status) < 0:
            ended = f"The script was ended by a signal ({signal.strsignal(-status)})"
        else:
            ended = f"The script exited with status {status}" if status else "The script ran to its end"
        if not steps:
            return f"{ended}. No training step was recorded."
        count = len(found.cases) + found.flight.unlisted_incidents
        incidents = counted(count, "incident") if count else "no incident"
        last = "" if self.analysis.flight.ends_sound else " The last loss in it is NaN or infinite."
        return f"{ended}. The record has {counted(steps, 'step')} and {incidents}.{last}"

    def _engagement(self, result: CellResult) -> str:
        flight = self.analysis.flight
        if not flight.layers_seen:
            why = (
                "no step was recorded"
                if not flight.stretches
                else "looking would have changed how the model runs"
            )
            return f"Not checked, since {why}."
        if not flight.narrow_layers:
            return "No. No layer gave 16-bit results."
        layers = counted(flight.layers_seen, "layer")
        return f"Yes. {flight.narrow_layers:,} of {layers} gave {flight.format} results."

    def _numbers(self, result: CellResult, lead: Case | None) -> str:
        if lead:
            is_harmless = lead.incident.kind == SPIKE and lead.blame != PRECISION
            return f"{'They stayed finite' if is_harmless else 'No'}. {self._account(lead)}"
        if not result.timing.steps:
            return "Not checked."
        whole = "As far as the record goes, they" if self.analysis.recorder_failure else "They"
        return (
            f"{whole} stayed finite, with no spike, run of skipped steps or poisoned buffer. They were not "
            "compared with fp32's."
        )

    def _account(self, case: Case) -> str:
        return words.account(case, self.shown[0], with_rank=len(self.analysis.flights) > 1)

    def _next_step(self, result: CellResult, lead: Case | None) -> Step:
        folder, is_own = without_home(str(self.run.folder)), result.cell.runs_as == OWN
        again, check = self._again, self.commands.for_cells("check", [result], recipe=None)
        if not lead:
            if (rising := self.analysis.rising) and "bf16" in result.ruled_out:
                further = self.commands.for_cells("check", [result], steps=2 * (rising.step_of_overflow or 0))
                return Step("To watch it as far as that overflow, and try remedies:", further)
            if rising:
                return Step(
                    "Launch it in bf16, which has fp32's range:", again(precision="bf16", recipe=None)
                )
            if not self.analysis.ending:
                return Step("For the latest report:", f"ampbench report {shlex.quote(folder)}")
            if not result.ran:
                return Step("See the script's own output for why it ended.")
            return (
                Step("To find out why AMP did not engage:", check)
                if self._is_idle
                else Step("Nothing to do.")
            )
        tried = words.remedy(lead, result)
        if lead.remedy and (other := lead.remedy.remedy.format):
            return Step(f"{tried} Launch again:", again(precision=other, recipe=None))
        if lead.remedy:
            command = again(
                precision=OWN if is_own else result.cell.precision, recipe=str(PurePath(folder, RECIPE))
            )
            return Step(f"{tried} That was one step, so launch again with this recipe:", command)
        if lead.blame == PRECISION:
            return Step(f"{tried} Train in fp32:".strip(), again(precision="fp32", recipe=None))
        if advice := ADVICE.get(str(lead.blame)):
            if not lead.incident.file:
                return Step(advice)
            path = str(PurePath(self.run.folder, INCIDENTS, lead.incident.file))
            return Step(
                f"{advice} To see the batch in Python:", f'import torch\ntorch.load({path!r})["batch"]'
            )
        if lead.doubt in ("not-yet", "failed"):
            replay = f"ampbench launch --resume --out {shlex.quote(folder)}"
            return Step("Once the script has ended, replay its incidents. This trains nothing:", replay)
        return Step("To compare its first steps with fp32's:", check)

    def _again(self, **changes: object) -> str:
        """Under torchrun, the request is only one rank's."""
        ranks = self.manifest.plan.study_options.get("torchrun_ranks")
        return self.commands.for_the_whole_run(**changes, **({"ranks": ranks} if ranks else {}))

    def _notes(self) -> Iterator[str]:
        found = self.analysis
        if found.rising:
            yield f"There was a warning: {words.warning(found.rising)}"
        if found.ending and not found.flight.stretches and not found.ending.exit_status:
            yield (
                "Inference is not recorded. A training in another thread or in a forked process is not "
                "recorded either, and gets no AMP from -p."
            )
        if found.recorder_failure:
            yield f"The recorder stopped early, and the training went on. {found.recorder_failure}"
        if unlisted := found.flight.unlisted_incidents:
            yield f"{counted(unlisted, 'later incident')} did not fit in the record."
        if any(case.remedy and case.remedy.lines for case in found.cases):
            yield (
                "The recipe keeps a line in fp32, which slows every operator and switches torch.compile off. "
                "For full speed, edit the line: call .float() on its inputs, with autocast off."
            )
        if (ranks := self.manifest.plan.study_options.get("torchrun_ranks") or 1) > 1:
            yield (
                f"This is one of torchrun's {ranks} ranks. Each has a report of its own, and the one whose "
                "batch went wrong has the cause."
            )
        if len(found.flights) > 1:
            yield f"The figures and curves are rank {found.flight.rank}'s. The incidents are every rank's."
