"""The records that shared code reads. Each is the fields of the messages that went into it."""

from dataclasses import dataclass, field

from ampbench.decoding import FLAT
from ampbench.messages.audits import (
    Arithmetic,
    Errors,
    Finiteness,
    GradientExchange,
    Held,
    Predictions,
    RealSteps,
    Updates,
)
from ampbench.messages.faults import Change, Located, Watched
from ampbench.messages.outcome import Outcome, UserCode
from ampbench.messages.scripts import OwnLoop
from ampbench.messages.timing import Block, Built, Calls, EngineTimes, GraphFile, MemoryPeaks, WarmUp
from ampbench.messages.training import Course
from ampbench.protocols.kept_lines import KeptLine


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """Where a record comes from."""

    cell_id: str = ""
    round: int = 0
    rank: int = 0


@dataclass(frozen=True, kw_only=True)
class WorkerRecord(Stamp, Built, EngineTimes, WarmUp, Calls, MemoryPeaks, Outcome):
    """One cell in one round."""

    schedule: str | None = None
    variables: dict[str, str | None] = field(default_factory=dict)
    cpu_seconds: float | None = None  # of a process that owns its loop, over its whole life


@dataclass(frozen=True, kw_only=True)
class BlockRecord(Stamp, Block):
    phase: str | None = None  # in a `pace` record, which a cell's several workers are held against


@dataclass(frozen=True, kw_only=True)
class AuditRecord(Stamp, Outcome):
    arithmetic: Arithmetic = field(default_factory=Arithmetic, metadata=FLAT)
    real_steps: RealSteps = field(default_factory=RealSteps, metadata=FLAT)
    finiteness: Finiteness = field(default_factory=Finiteness, metadata=FLAT)
    errors: Errors = field(default_factory=Errors, metadata=FLAT)
    predictions: Predictions = field(default_factory=Predictions, metadata=FLAT)
    updates: Updates = field(default_factory=Updates, metadata=FLAT)
    held: Held = field(default_factory=Held, metadata=FLAT)
    operators_watched: Watched = field(default_factory=Watched, metadata=FLAT)
    own_loop: OwnLoop | None = None
    course: Course = field(default_factory=Course)
    nudged: Course | None = None  # of fp32, from weights that were rounded to this cell's format
    located: Located | None = None

    @property
    def step_count(self) -> int:
        return self.real_steps.steps + self.finiteness.batches


@dataclass(frozen=True, kw_only=True)
class RemedyRecord(AuditRecord):
    """The audit of a cell with one change."""

    remedy: Change
    lines: list[KeptLine] = field(default_factory=list)  # the remedy's


@dataclass(frozen=True, kw_only=True)
class ExchangeRecord(Stamp, GradientExchange):
    """The audit of the gradients that a cell's ranks exchange."""

    failures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class GraphRecord(Stamp, GraphFile):
    pass


@dataclass(frozen=True, kw_only=True)
class UserCodeRecord(Stamp, UserCode):
    pass


@dataclass(frozen=True, kw_only=True)
class MissingRecord(Stamp):
    reading: str
    reason: str
