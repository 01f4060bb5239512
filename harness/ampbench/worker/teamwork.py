"""A worker that is one of a cell's several: a rank, or one of the models that run at once."""

import math
from pathlib import Path
from typing import Any

from ampbench.protocols.ranks import ALONE, APART, JOINED, Replica
from ampbench.protocols.task import Stepper
from ampbench.worker.timing import MAX_SKIPPED_WARMUP_STEPS, Agree, TimedLoop

Reply = dict[str, Any]
AUDITED_STEPS = 3


class Rank:
    def __init__(self, replica: Replica, agree: Agree) -> None:
        self._replica, self._agree = replica, agree
        self._loops = {phase: TimedLoop(replica) for phase in (JOINED, APART)}
        self.prepared = self._loops[JOINED].prepared

    def warm_up(self, seconds: float, block_seconds: float) -> Reply:
        warm_ups = [self._enter(phase).warm_up(seconds, block_seconds, self._agree) for phase in self._loops]
        sent, uncompressed = self._replica.payload()
        return warm_ups[0] | {"comm_bytes": sent, "comm_bytes_saved": uncompressed - sent}

    def measure(self, phase: str, seconds: float, signals: str) -> Reply:
        return {"blocks": self._enter(phase).measure(seconds, float if phase == ALONE else self._agree)}

    def audit(self) -> Reply:
        """Steps that the loss scaler skips say nothing, and are passed over."""
        self._replica.communicate(True)
        errors: list[float] = []
        for _ in range(MAX_SKIPPED_WARMUP_STEPS + AUDITED_STEPS):
            if (error := self._replica.gradient_error()) is not None:
                errors.append(error)
            if len(errors) == AUDITED_STEPS:
                break
        finite = all(map(math.isfinite, errors))
        return {"comm_error": max(errors) if errors and finite else None, "comm_finite": finite}

    def _enter(self, phase: str) -> TimedLoop:
        self._replica.communicate(phase == JOINED)
        loop = self._loops[JOINED if phase == JOINED else APART]
        loop.take_up(float if phase == ALONE else self._agree)
        return loop


class Neighbour:
    """Runs a model of its own, at its own pace."""

    def __init__(self, stepper: Stepper, number: int, count: int) -> None:
        self._loop, self._number, self._count = TimedLoop(stepper), number, count
        self.prepared = self._loop.prepared

    def warm_up(self, seconds: float, block_seconds: float) -> Reply:
        return self._loop.warm_up(seconds, block_seconds)

    def measure(self, phase: str, seconds: float, signals: str) -> Reply:
        """`signals` is an empty folder, in which each says how far it has come."""
        self._loop.take_up()
        if phase == ALONE:
            return {"blocks": self._loop.measure(seconds)}
        self._work_until_all_are("ready", Path(signals))
        blocks = self._loop.measure(seconds)
        self._work_until_all_are("timed", Path(signals))
        return {"blocks": blocks}

    def _work_until_all_are(self, state: str, signals: Path) -> None:
        """So that no timed step has the machine to itself."""
        (signals / f"{state}-{self._number}").touch()
        while len(list(signals.glob(f"{state}-*"))) < self._count:
            self._loop.measure(0)
