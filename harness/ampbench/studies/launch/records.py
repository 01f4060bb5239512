"""What a launch stores: each process's flight, how the script ended, and the replays of its incidents."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ampbench.decoding import decode
from ampbench.errors import UsageError
from ampbench.messages.faults import Change
from ampbench.messages.flights import FLIGHTS, NOT_FINITE, SPIKE, Flight, Incident, Replayed
from ampbench.messages.outcome import Outcome
from ampbench.protocols.kept_lines import KeptLine
from ampbench.store.record_types import Stamp

AS_IT_RAN, IN_FP32, WITH_A_REMEDY = "as-it-ran", "fp32", "remedy"
SAME_SPIKE = 0.5  # of its height


@dataclass(frozen=True, kw_only=True)
class Ending(Stamp, Outcome):
    exit_status: int  # negative for a signal


@dataclass(frozen=True, kw_only=True)
class ReplayRecord(Stamp, Outcome):
    """Its `round` is the incident's step."""

    how: str = AS_IT_RAN
    format: str = ""
    replayed: Replayed | None = None
    remedy: Change | None = None
    lines: list[KeptLine] = field(default_factory=list)  # the remedy's

    def is_sound(self, incident: Incident) -> bool:
        found = self.replayed
        if not found or found.loss is None or not (found.gradients_finite and found.state_finite):
            return False
        usual, height = incident.usual_loss or 0, (incident.loss or 0) - (incident.usual_loss or 0)
        return incident.kind != SPIKE or found.loss - usual < SAME_SPIKE * height

    def shows_again(self, incident: Incident) -> bool:
        """A spike of another height is another batch's."""
        if not self.replayed or self.is_sound(incident):
            return False
        loss, height = self.replayed.loss, (incident.loss or 0) - (incident.usual_loss or 0)
        is_as_high = loss is not None and abs(loss - (incident.loss or 0)) < SAME_SPIKE * height
        return incident.kind != SPIKE or is_as_high


def read_flights(folder: Path) -> list[Flight]:
    """Gives them in the order of their ranks. A file is empty until its first writing."""
    flights = []
    for path in sorted((folder / FLIGHTS).glob("rank-*.json")):
        try:
            with suppress(FileNotFoundError):
                flights += [decode(json.loads(text), Flight)] if (text := path.read_bytes()) else []
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path} is damaged: {error!r}") from None
    return sorted(flights, key=lambda flight: flight.rank)


def incidents_of(flights: list[Flight]) -> dict[int, list[tuple[int, Incident]]]:
    """Gives each step's, with their ranks. One rank's NaN reaches all, and a NaN loss shows whose it was."""
    by_step: dict[int, list[tuple[int, Incident]]] = {}
    found = [(flight.rank, incident) for flight in flights for incident in flight.incidents]
    for pair in sorted(
        found, key=lambda pair: (pair[1].step, pair[1].loss is not None, pair[1].kind != NOT_FINITE)
    ):
        by_step.setdefault(pair[1].step, []).append(pair)
    return by_step
