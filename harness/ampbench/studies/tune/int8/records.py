"""What a search for an int8 graph is asked for, and what it stores."""

import math
from dataclasses import dataclass

from ampbench.decoding import decode
from ampbench.figures import percent
from ampbench.messages.audits import DistinctInputs
from ampbench.plan.cell import Plan
from ampbench.store.record_types import Stamp
from ampbench.studies.tune.records import Evaluation, Goal
from ampbench.text import counted

TUNED = "int8-tuned"  # the precision of the cell that runs what was found


@dataclass(frozen=True)
class Int8Goal(Goal):
    agreement: float  # the least share of fp32's predictions, if the model makes any

    @classmethod
    def of(cls, plan: Plan) -> "Int8Goal":
        return decode(plan.study_options, cls)

    def is_met_by(self, error: float | None, agreement: float | None) -> bool:
        is_close = error is not None and error <= self.tolerance
        return is_close and (agreement is None or agreement >= self.agreement)


def finely(share: float) -> str:
    """An agreement is rounded down, so that one which misses its goal never reads as that goal."""
    return f"{math.floor(round(1000 * share, 6)) / 10:g}%"


def is_for_int8(plan: Plan) -> bool:
    return "agreement" in plan.study_options


@dataclass(frozen=True, kw_only=True)
class Int8Evaluation(Evaluation):
    """One that only ranks the settings or the layers has no `passes`."""

    quantiser: str
    inputs: DistinctInputs
    agreement: float | None
    alone_in_int8: list[str] | None = None  # the layers whose own error it measures

    @property
    def described_error(self) -> str:
        is_told = self.agreement is not None and not self.alone_in_int8  # a ranking goes by the error alone
        same = f", {finely(self.agreement or 0)} the same predictions" if is_told else ""
        error = "NaN or infinity" if self.error is None else f"error {percent(self.error)}"
        return f"{error}{same}, on {counted(self.inputs.count, self.inputs.kind)}"


@dataclass(frozen=True, kw_only=True)
class Int8Choice:
    """Where the search ended. The graph is then made afresh, and judged as any other is."""

    quantiser: str | None = None
    kept_fp32: list[str] | None = None
    kept_shares: list[float] | None = None  # of the arithmetic that could be in int8
    has_int8: bool = False  # some arithmetic is left in it
    out_of_budget: bool = False
    evaluations: int = 0
    search_inputs: int = 0
    shared_inputs: int = 0  # of those that judge, how many the search had too


@dataclass(frozen=True, kw_only=True)
class Int8EvaluationRecord(Stamp, Int8Evaluation):
    pass


@dataclass(frozen=True, kw_only=True)
class Int8ChoiceRecord(Stamp, Int8Choice):
    pass
