"""What the user asked of a study, checked against that study's options."""

import difflib
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ampbench.errors import UnknownOption
from ampbench.masking import masked_value
from ampbench.options.option import Option
from ampbench.text import anonymous

Value = TypeVar("Value")
Exclusion = Mapping[str, tuple[Any, ...]]  # matches what has one of the values under every key


@dataclass(frozen=True)
class Request:
    """`request[OPTION]` is the value that was given, or else the study's default for it."""

    options: Mapping[str, Option[Any]]  # by name; the first is the command's positional argument
    given: Mapping[str, Any] = field(default_factory=dict)
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # a suite's, by workload
    exclusions: tuple[Exclusion, ...] = ()  # a suite's

    @classmethod
    def of(cls, options: Iterable[Option[Any]], /, **values: Any) -> "Request":
        return cls({option.name: option for option in options}).changed(**values)

    def __getitem__(self, option: Option[Value]) -> Value | None:
        value: Value | None = self.given.get(option.name, self.options.get(option.name, option).default)
        return value

    def value(self, option: Option[Value]) -> Value:
        """Reads an option that has a default, and so is never None."""
        value = self[option]
        assert value is not None
        return value

    def changed(self, **values: Any) -> "Request":
        """Gives the request with these values read and set. None unsets an option."""
        given = dict(self.given)
        for name, typed in values.items():
            option = self._option(name)
            value = None if typed is None else option.kind.read(option.flag, typed)
            value = masked_value(name, value) if option.may_hold_secrets else value
            given[name] = None if option.ignored or value is False or value == () else value
        in_order = {name: given[name] for name in self.options if given.get(name) is not None}
        return replace(self, given=in_order)

    def for_workload(self, name: str) -> "Request":
        return self.changed(**self.overrides.get(name, {}))

    def excludes(self, facts: Mapping[str, object]) -> bool:
        return any(all(facts.get(key) in values for key, values in rule.items()) for rule in self.exclusions)

    def items(self) -> Iterator[tuple[Option[Any], Any]]:
        return ((self.options[name], value) for name, value in self.given.items())

    def shareable(self) -> "Request":
        """Gives the request as a run folder stores it."""
        private = (option.name for option, _ in self.items() if option.private)
        return self.changed(**{name: list(map(anonymous, self.given[name])) for name in private})

    def with_option(self, option: Option[Value], value: Value) -> "Request":
        """Adds one that says how a request is carried out, such as --out, and so is not among its own."""
        options = {**self.options, option.name: option}
        return replace(self, options=options, given={**self.given, option.name: value})

    def command(self, study: str) -> str:
        """Writes the shell command that makes this request. Every command that is shown comes from here."""
        argument = next(iter(self.options.values()))
        words, last = ["ampbench", study, *argument.kind.words(self.given.get(argument.name, ()))], []
        for option, value in self.items():
            if option.trailing:
                last = ["--", *option.kind.words(value)]
            elif option is not argument:
                words += option.words(value)
        return shlex.join([*words, *last])

    def _option(self, name: str) -> Option[Any]:
        if name in self.options:
            return self.options[name]
        known = [option.name for option in self.options.values() if not option.ignored][1:]
        near = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
        advice = f"Did you mean {near[0]}?" if near else f"Choose from: {', '.join(known)}."
        raise UnknownOption(f"This command has no option {name!r}. {advice}")
