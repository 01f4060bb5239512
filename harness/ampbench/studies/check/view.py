"""A check's cells stand or fall with their audits, and its answer is their verdicts."""

from ampbench.analysis.causes.remedies import ENGAGE
from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis
from ampbench.plan.cell import Cell
from ampbench.report.view import TONES, Line, View
from ampbench.report.wording.answer import Answer, Conclusion, fates
from ampbench.report.wording.next_steps import command_for
from ampbench.report.wording.notes import shared_lines
from ampbench.store.record_types import AuditRecord
from ampbench.studies.check import FAIL_ON
from ampbench.text import listed


class CheckAnalysis(Analysis):
    def attempts(self, cell: Cell) -> list[AuditRecord]:
        return [audit] if (audit := self.run.audit_of.get(cell.cell_id)) else []

    @property
    def failed(self) -> bool:
        return super().failed or any(
            each.verdict.is_broken or self.tripped(each) for each in self.results.values()
        )

    def tripped(self, result: CellResult) -> list[str]:
        """The gates of --fail-on that this cell trips."""
        shown = [result.verdict.numerics, *(finding.id for finding in result.findings)]
        if result.did_not_engage:
            shown.append("not-engaged")
        return [gate for gate in self.plan.study_options.get(FAIL_ON.name, ()) if gate in shown]


class CheckView(View):
    analysis: CheckAnalysis

    @property
    def speed_answers(self) -> list[Answer]:
        return []

    def conclude(self, results: list[CellResult]) -> Conclusion:
        judged = [each for each in results[1:] if each.ran] or results[:1]
        sound = [each for each in judged if each.verdict.numerics == "ok" and not each.did_not_engage]
        sentences = shared_lines(
            (each, str(each.verdict.numerics_reason).replace("No", "no", 1)) for each in sound
        )
        if unsure := [each.label for each in results if each.verdict.numerics == "inconclusive"]:
            sentences.append(f"The audit of {listed(unsure)} is inconclusive.")
        if lost := fates([each for each in results if not each.ran and not each.findings]):
            sentences.append(f"{'; '.join(lost)}.")
        if gates := dict.fromkeys(gate for each in results for gate in self.analysis.tripped(each)):
            sentences.append(f"That trips --fail-on {','.join(gates)}.")
        return Conclusion(" ".join(sentences), "gain" if len(sound) == len(judged) else "neutral", [])

    def next_steps(self, results: list[CellResult]) -> list[str]:
        """There is always one."""
        steps, judged = super().next_steps(results), [each for each in results[1:] if each.ran]
        sound = [each for each in judged if each.verdict.numerics == "ok" and not each.did_not_engage]
        if idle := next((each for each in judged if each.did_not_engage and not each.findings), None):
            steps.append(
                "To make AMP engage: "
                f"{ENGAGE.get(idle.cell.framework, 'Let those layers run in the format.')}"
            )
        unsure = next((each for each in judged if each.verdict.numerics == "inconclusive"), None)
        if (
            unsure
            and unsure.cell.mode == "train"
            and unsure.audit.weights_moved
            and not unsure.cell.is_script
        ):
            steps.append(
                f"To compare whole trainings, run: {command_for('converge', unsure, unsure.cell.runs_as)}"
            )
        if sound:
            timing = command_for(
                "run", sound[0], ",".join(dict.fromkeys(each.cell.runs_as for each in sound))
            )
            steps.append(
                f"To see whether {listed((each.label for each in sound), 'or')} is faster, run: {timing}"
            )
        return steps or [f"Deal with what is said above, and then run again: {self.manifest.command}"]

    def last_lines(self, answer: Answer) -> list[Line]:
        return [(answer.verdict, TONES[answer.tone]), *((step, "") for step in answer.next_steps)]

    def cpu_caveat(self) -> str:
        caveat = "This ran on the CPU, and a GPU's kernels may round differently."
        if any(cell.framework == "torch" for cell in self.plan.cells):
            return f"{caveat} PyTorch's autocast has other rules on a GPU; --as cuda follows them."
        return caveat

    def method(self) -> str:
        return ""
