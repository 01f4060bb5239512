"""The account of a step: its profiles, scaled so that their parts add up to the step that was timed."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from math import prod
from statistics import fmean
from typing import TypeVar

from ampbench.messages.experiments import HOST, Copied, Experiment, Origin, ProfiledOperator
from ampbench.messages.faults import Place

HEAVY = ("matmul", "convolution")
PARTS = {"matmul": "matmuls", "convolution": "convolutions", "cast": "casts", "other": "other operators"}
WIDE = ("float32", "float64")
MOST_STRETCH = 1.5  # of the time between steps that a profile saw. Any more was spent where it did not look
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Part:
    operator: ProfiledOperator
    rounds: tuple[float, ...]  # its seconds in a step, in each round

    @property
    def seconds(self) -> float:
        return fmean(self.rounds)


@dataclass(frozen=True)
class Account:
    """Some parts of a step, or all of them."""

    parts: tuple[Part, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.parts)

    def __add__(self, other: "Account") -> "Account":
        return Account(self.parts + other.parts)

    @property
    def seconds(self) -> float:
        return sum(part.seconds for part in self.parts)

    @property
    def rounds(self) -> list[float]:
        return [sum(times) for times in zip(*(part.rounds for part in self.parts), strict=True)]

    @property
    def calls(self) -> float:
        return sum(part.operator.calls for part in self.parts)

    @property
    def waits(self) -> float:
        return sum(part.operator.waits for part in self.parts)

    @property
    def wait_seconds(self) -> float:
        return sum(part.operator.wait_seconds for part in self.parts)

    @property
    def largest(self) -> ProfiledOperator:
        return max(self.parts, key=lambda part: part.seconds).operator

    @property
    def has_lines(self) -> bool:
        """A framework that runs a step as one graph gives neither lines nor phases."""
        return bool(self) and bool(self.largest.origin.phase)

    @property
    def copied(self) -> Copied | None:
        """The tensor of which it copies the most, if it mainly copies. A weight goes before its gradient."""
        copies = [part.operator.copied for part in self.parts if part.operator.copied]
        if not self.largest.copied:
            return None
        return max(copies, key=lambda one: (one.times * prod(one.shape), bool(one.name)))

    @property
    def heaviest_line(self) -> "Account":
        return next(iter(self.by(line_of).values()))

    @property
    def place(self) -> Place:
        """The line that takes the most of it, with that line's largest operator."""
        if not self:
            return Place()
        operator = self.heaviest_line.largest
        return place_of(operator.origin, operator.name)

    def where(self, condition: Callable[[ProfiledOperator], object]) -> "Account":
        return Account(tuple(part for part in self.parts if condition(part.operator)))

    def of_kind(self, *kinds: str) -> "Account":
        return self.where(lambda operator: operator.kind in kinds)

    def by(self, key: Callable[[ProfiledOperator], Key]) -> dict[Key, "Account"]:
        """Splits it, with the largest first."""
        groups: dict[Key, list[Part]] = defaultdict(list)
        for part in self.parts:
            groups[key(part.operator)].append(part)
        accounts = ((name, Account(tuple(parts))) for name, parts in groups.items())
        return dict(sorted(accounts, key=lambda item: -item[1].seconds))


def joined(accounts: Iterable[Account]) -> Account:
    return sum(accounts, Account())


def line_of(operator: ProfiledOperator) -> tuple[str | None, int | None, str]:
    """Work that no line of the model's or the user's began goes by its phase."""
    origin = operator.origin
    return origin.file, origin.line, "" if origin.file else origin.phase


def place_of(origin: Origin, operator: str) -> Place:
    return Place(origin.layer, operator or None, origin.file, origin.line)


def is_wide(operator: ProfiledOperator) -> bool:
    return operator.kind in HEAVY and operator.dtype in WIDE


def account_of(records: Iterable[Experiment], working: float, waiting: float | None, unseen: str) -> Account:
    """`working` and `waiting` are a step's measured seconds, in the model's work and between.

    With no `waiting`, the two were not told apart. Waiting that no profile saw gets the phase `unseen`.
    """
    profiles = [list(_scaled(record, working, waiting, unseen)) for record in records if record.operators]
    first: dict[object, ProfiledOperator] = {}
    seconds: dict[object, list[float]] = defaultdict(lambda: [0.0] * len(profiles))
    for number, profile in enumerate(profiles):
        for one in profile:
            key = one.origin, one.name, one.kind, one.part_of, one.dtype, one.between_steps
            first.setdefault(key, one)
            seconds[key][number] += one.seconds
    return Account(tuple(Part(first[key], tuple(rounds)) for key, rounds in seconds.items()))


def _scaled(
    record: Experiment, working: float, waiting: float | None, unseen: str
) -> Iterable[ProfiledOperator]:
    operators = record.operators or []
    if waiting is None:
        operators = [replace(operator, between_steps=False) for operator in operators]
    seen = {
        between: sum(operator.seconds for operator in operators if operator.between_steps == between)
        for between in (False, True)
    }
    whole = seen[False]
    if not any(operator.kind == HOST for operator in operators):
        # The profiler's own cost is not the host's. Operators that overlap share the step.
        whole = max(whole, min(record.cached_seconds or 0, record.profiled_seconds or 0))
        yield ProfiledOperator("", HOST, working * (1 - seen[False] / whole), 0, False)
    factors = {False: working / whole, True: min((waiting or 0) / (seen[True] or 1), MOST_STRETCH)}
    for operator in operators:
        factor = factors[operator.between_steps]
        yield replace(
            operator, seconds=factor * operator.seconds, wait_seconds=factor * operator.wait_seconds
        )
    if waiting and (rest := waiting - factors[True] * seen[True]) > 1e-9:
        yield ProfiledOperator("", HOST, rest, 0, False, Origin(unseen), between_steps=True)
