"""What a search is asked for, and what it stores."""

from dataclasses import dataclass, field

from ampbench.decoding import decode
from ampbench.plan.cell import Cell, Plan
from ampbench.store.record_types import Stamp


@dataclass(frozen=True)
class Goal:
    tolerance: float
    objective: str
    evaluations: int
    cells: list[Cell]  # the baseline and plain AMP, which are timed after a search for speed

    @classmethod
    def of(cls, plan: Plan) -> "Goal":
        return decode(plan.study_options, cls)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One choice that was tried: for its error, or else for its speed."""

    number: int
    kept: list[str]
    coverage: float
    error: float | None = None
    passes: bool | None = None
    gain: float | None = None
    raised: bool = False

    @property
    def described_error(self) -> str:
        if self.error is None:
            return "an exception" if self.raised else "NaN or infinity"
        return f"error {self.error:.2g}"


@dataclass(frozen=True, kw_only=True)
class Choice:
    """Where the search ended. An error that is None was NaN, or was not measured."""

    kept_fp32: list[str] | None = None
    kept_shares: list[float] | None = None  # of the arithmetic
    needed_fp32: list[str] | None = None  # for the error alone
    low_precision_share: float | None = None
    plain_error: float | None = None
    search_error: float | None = None
    validation_error: float | None = None
    headroom: float | None = None
    headroom_layer: str | None = None
    out_of_budget: bool | None = None
    evaluations: int = 0
    search_batches: int = 0
    validation_batches: int = 0
    plain_raises: bool = field(default=False, repr=False)
    needed_share: float = field(default=0.0, repr=False)  # of the arithmetic, outside `needed_fp32`

    @property
    def error(self) -> float | None:
        return self.validation_error if self.validation_batches else self.search_error


@dataclass(frozen=True, kw_only=True)
class EvaluationRecord(Stamp, Evaluation):
    pass


@dataclass(frozen=True, kw_only=True)
class ChoiceRecord(Stamp, Choice):
    pass
