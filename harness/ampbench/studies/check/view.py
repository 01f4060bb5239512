"""A check's cells stand or fall with their audits, and its answer is their verdicts."""

from ampbench.analysis.result import CellResult
from ampbench.analysis.results import Analysis
from ampbench.plan.cell import Cell
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer, Conclusion, fates
from ampbench.report.wording.notes import shared_lines
from ampbench.store.record_types import AuditRecord
from ampbench.text import listed


class CheckAnalysis(Analysis):
    def attempts(self, cell: Cell) -> list[AuditRecord]:
        return [audit] if (audit := self.run.audit_of.get(cell.cell_id)) else []

    @property
    def failed(self) -> bool:
        return super().failed or any(each.verdict.is_broken for each in self.results.values())


class CheckView(View):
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
        if lost := fates([each for each in results if not each.ran]):
            sentences.append(f"{'; '.join(lost)}.")
        return Conclusion(" ".join(sentences), "gain" if len(sound) == len(judged) else "neutral", [])

    def cpu_caveat(self) -> str:
        caveat = "This ran on the CPU, and a GPU's kernels may round differently."
        if any(cell.framework == "torch" for cell in self.plan.cells):
            return f"{caveat} PyTorch's autocast has other rules on a GPU; --as cuda follows them."
        return caveat

    def method(self) -> str:
        return ""
