"""How a worker's part in a round or an audit ended."""

from dataclasses import dataclass

from ampbench.messages.faults import Raised
from ampbench.messages.protection import FULL_DISK
from ampbench.protocols.finding import Finding

NEVER_RAN = "The run stopped before the first round of this precision ended."


@dataclass(frozen=True)
class Outcome:
    status: str = "ok"  # or "unsupported", "oom", "timeout" or "failed"
    reason: str | None = None
    traceback: str | None = None
    signal: str | None = None  # the name of the signal that ended the worker
    log: str | None = None  # relative to the run folder
    finding: Finding | None = None  # the fault of the machine that lies behind a failure
    raised: Raised | None = None  # where in the model an audit's exception came from

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def met_a_full_disk(self) -> bool:
        return any(words in (self.reason or "") for words in (FULL_DISK, "Disk quota exceeded"))


STATUS_WORDS = {
    "ok": "ok",
    "failed": "failed",
    "oom": "out of memory",
    "timeout": "timed out",
    "unsupported": "unsupported",
}
