"""What the declaration of an option holds, and the options that say where any run is kept."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from ampbench.options import kinds
from ampbench.options.kinds import SWITCH, Kind

Value = TypeVar("Value")


class Group(Enum):
    """A study takes whole groups, so a new option reaches every study that takes its group."""

    WORK = auto()  # what to run, and in which environment
    DEVICES = auto()
    TIMING = auto()
    SPEED = auto()  # ways to run the same arithmetic faster
    DATA = auto()
    SEVERAL_WORKERS = auto()
    CLUSTER = auto()


@dataclass(frozen=True, eq=False)
class Option(Generic[Value]):
    name: str  # in Python and in suite files; the flag is made from it
    kind: Kind[Value]
    help: str
    group: Group | None = None  # None if the studies that take it name it themselves
    default: Value | None = None
    default_text: str = ""  # the default in words, if it is no single value or reads better so
    short: str = ""  # a one-letter flag
    see: str = ""  # a page of the manual
    required: bool = False
    in_suites: bool = True
    per_workload: bool = False  # a suite may override it for one workload, and exclude by it
    private: bool = False  # a run stores it without the user's and the host's names
    may_hold_secrets: bool = False  # they are masked as soon as it is read
    trailing: bool = False  # in a command, its values come last, after --
    ignored: bool = False  # Python callers and suites may give it, and it has no effect
    handed_on: bool = True  # to the commands that an answer suggests for some of the run's cells
    adjust: Callable[[Any, Value], Any] | None = None  # given a Plan and the value, gives the changed Plan

    @property
    def flag(self) -> str:
        return "--" + self.name.rstrip("_").replace("_", "-")

    @property
    def described_default(self) -> str:
        return self.default_text or ("" if self.default is None else " ".join(self.kind.words(self.default)))

    @property
    def description(self) -> str:
        default = f"Default: {self.described_default}." if self.described_default else ""
        return " ".join(filter(None, [self.help, self.kind.limits, default]))

    def words(self, value: Value) -> list[str]:
        """Writes this value as a command gives it."""
        if self.kind is SWITCH:
            return [self.flag]
        return [word for text in self.kind.words(value) for word in (self.short or self.flag, text)]

    def changed(self, **changes: Any) -> "Option[Value]":
        """Gives the same option as one study takes it, such as with another default."""
        return replace(self, **changes)

    def only_once(self, **changes: Any) -> "Option[Value]":
        """Gives it for a study that takes one value where others take a list."""
        return replace(self, kind=replace(self.kind, repeats=False), **changes)


OUT = Option(
    "out", kinds.path("DIR"), "The run folder, which must be new or empty.", default_text="results/DATE-NAME"
)
RESUME = Option(
    "resume", kinds.SWITCH, "Finish the run in --out, or else the newest unfinished one in results/. "
    "Tries again what was killed, timed out or ran out of memory or disk.",
    see="../tasks/troubleshooting.md#resuming",
)  # fmt: skip
