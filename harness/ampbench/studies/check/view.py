"""A check's cells stand or fall with their audits, and its answer is their verdicts."""

from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis
from ampbench.plan.cell import Cell
from ampbench.report.view import View
from ampbench.report.wording import next_steps, scaled
from ampbench.report.wording.answer import Answer, Conclusion, Step, fates
from ampbench.report.wording.places import as_subject
from ampbench.store.record_types import AuditRecord
from ampbench.studies.check import FAIL_ON
from ampbench.text import listed


class CheckAnalysis(Analysis):
    def attempts(self, cell: Cell) -> list[AuditRecord]:
        return [audit] if (audit := self.run.audit_of.get(cell.cell_id)) else []

    @property
    def failed(self) -> bool:
        return super().failed or any(
            result.has_wrong_numbers or self.tripped(result) for result in self.results.values()
        )

    def tripped(self, result: CellResult) -> list[str]:
        """The gates of --fail-on that this cell trips."""
        shown = [result.verdict.numerics, *(finding.id for finding in result.findings)]
        # A gate passes only on evidence, so it also trips on a precision that could not be checked.
        shown += [] if result.verdict.numerics else ["inconclusive"]
        shown += [] if _engaged(result) else ["not-engaged"]
        return [gate for gate in self.plan.study_options.get(FAIL_ON.name, ()) if gate in shown]


class CheckView(View):
    analysis: CheckAnalysis

    @property
    def speed_answers(self) -> list[Answer]:
        return []

    def conclude(self, results: list[CellResult]) -> Conclusion:
        if any(result.used_no_amp for result in results) and len(results) == 2:
            return Conclusion(f"The script used no AMP.{self._on_gates(results)}", "problem", [])
        judged, sound = [result for result in results[1:] if result.ran] or results[:1], _sound(results)
        sentences = []
        if sound and (len(results) == 1 or sound[0] is not results[0]):  # the baseline is no news
            names = [as_subject(sound[0]), *(result.label for result in sound[1:])]
            sentences.append(f"{listed(names)} passed the check.")
        if unusable := [result.label for result in results if result.has_wrong_numbers]:
            sentences.append(
                f"Do not use {listed(unusable, 'or')} as {'they are' if len(unusable) > 1 else 'it is'}."
            )
        if idle := [
            result.label for result in judged if result.did_not_engage and result.label not in unusable
        ]:
            sentences.append(f"Expect no gain from {listed(idle, 'or')}.")
        if unsure := [result.label for result in results if result.verdict.numerics == "inconclusive"]:
            sentences.append(f"The check of {listed(unsure)} is inconclusive.")
        if lost := fates([result for result in results if not result.ran and not result.findings]):
            sentences.append(f"{'; '.join(lost)}.")
        tone = "gain" if len(sound) == len(judged) else "neutral"
        return Conclusion(" ".join(sentences) + self._on_gates(results), tone, [])

    def _on_gates(self, results: list[CellResult]) -> str:
        gates = dict.fromkeys(gate for result in results for gate in self.analysis.tripped(result))
        return f" That trips --fail-on {','.join(gates)}." if gates else ""

    def next_steps(self, results: list[CellResult]) -> list[Step]:
        steps = [
            *next_steps.after_failures(results, self.commands),
            *next_steps.remedies(results, self.commands),
        ]
        unsure = next((result for result in results[1:] if result.verdict.numerics == "inconclusive"), None)
        if unsure and next_steps.can_train_to_the_end(unsure, self.plan):
            steps.append(next_steps.comparing_trainings(unsure, self.commands))
        elif unsure and self.plan.format_of(unsure.cell).is_scaled and unsure.audit.errors.output_error:
            search = self.commands.for_cells("tune", [unsure], objective="coverage")
            steps.append(Step(f"To lower {unsure.label}'s error, find layers to keep in fp32:", search))
        sound = [result for result in _sound(results) if result is not results[0]]
        steps += next_steps.timing(sound, self.commands, "To see whether {names} is faster")
        if not steps and len(results) == 1 and results[0].ran:
            return [
                Step(
                    "To check the usual precisions:",
                    self.commands.for_cells("check", results, precision=None),
                )
            ]
        return steps or [Step("Deal with what is said above, and run again:", self.commands.repeat)]

    def notices(self, with_cause: bool = True) -> list[str]:
        return [*scaled.notices(self.shown, self.plan), *super().notices(with_cause)]

    def cpu_caveat(self) -> str:
        caveat = "This ran on the CPU, and a GPU's kernels may round differently."
        if any(cell.framework == "torch" for cell in self.plan.cells):
            return f"{caveat} PyTorch's autocast has other rules on a GPU; --as cuda follows them."
        return caveat


def _engaged(result: CellResult) -> bool:
    if result.cell.role in ("baseline", "control"):
        return not result.did_not_engage
    return bool(result.engagement.engaged)


def _sound(results: list[CellResult]) -> list[CellResult]:
    judged = [result for result in results[1:] if result.ran] or results[:1]
    return [result for result in judged if result.verdict.numerics == "ok" and not result.did_not_engage]
