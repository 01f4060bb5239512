"""A finding about a model, and the verdict that findings lead to. Their sentences are the report's."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ampbench.messages.faults import Place

BROKEN, DRIFT, INCONCLUSIVE, OK = "broken", "drift", "inconclusive", "ok"
SEVERITY: list[str | None] = [BROKEN, DRIFT, INCONCLUSIVE, OK]


@dataclass(frozen=True)
class ModelFinding:
    """Something that is known of a model or its training loop. A fault of the machine is a `Finding`."""

    kind: str  # an id, which a slash and one of that id's cases may follow
    severity: str  # the verdict that it calls for
    where: Place = field(default_factory=Place)
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.kind.partition("/")[0]

    @property
    def is_fault(self) -> bool:
        """A discrete choice that flips is only worth knowing of."""
        return self.id != "discrete-choice"


def found(kind: str, severity: str, where: Place | None = None, **facts: Any) -> ModelFinding:
    return ModelFinding(kind, severity, where or Place(), facts)


def worst(findings: Iterable[ModelFinding]) -> ModelFinding:
    """Gives the first among equals."""
    return min(findings, key=lambda finding: SEVERITY.index(finding.severity))


@dataclass(frozen=True)
class Verdict:
    numerics: str | None = None  # one of SEVERITY
    first_bad_layer: str | None = None
    reasons: tuple[ModelFinding, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, *reasons: ModelFinding) -> "Verdict":
        return cls(worst(reasons).severity, reasons[0].where.layer, reasons)

    @property
    def is_broken(self) -> bool:
        return self.numerics == BROKEN

    @property
    def is_wrong(self) -> bool:
        return self.numerics in (BROKEN, DRIFT)
