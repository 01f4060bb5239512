"""What a worker is told to protect, and what it tells of the user's code in return."""

from dataclasses import dataclass, field

# What becomes of the writes of the user's code. Under the last two, those that Python sees are thrown away.
DISCARDED, REFUSED, BY_PYTHON = "discarded", "refused", "python"
FULL_DISK = "No space left on device"


@dataclass(frozen=True)
class Guard:
    folders: list[str]  # where the code is likely to write. The first is its own
    allow_writes: bool
    allow_network: bool
    write_limit: int  # in bytes


@dataclass(frozen=True)
class Workspace:
    shared: str  # the folder that a run's workers share with the harness
    temporary: str  # this worker's TMPDIR, inside it
    guard: Guard | None = None  # if the worker runs the user's code

    @property
    def spare(self) -> str:
        """An empty folder, for the writes that are thrown away."""
        return f"{self.temporary}.spare"

    @property
    def diary(self) -> str:
        """A file of JSON lines, each with one key: `files`, `stopped` or `source`."""
        return f"{self.temporary}.diary"


@dataclass(frozen=True, kw_only=True)
class UserCode:
    """What the diary has gained since it was last read."""

    files: str | None = None
    stopped: list[str] = field(default_factory=list)  # what would have changed something over the network
    sources: dict[str, str] = field(default_factory=dict)  # the digest of each file that it imported
