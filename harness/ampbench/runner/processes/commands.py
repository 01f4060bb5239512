"""Commands for workers, made from the worker's own functions so that arguments and replies are typed."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

from ampbench.decoding import decode

Arguments = ParamSpec("Arguments")
Reply = TypeVar("Reply")


@dataclass(frozen=True)
class Command(Generic[Reply]):
    message: dict[str, Any]  # as it is sent
    reply_type: type[Reply]

    def decoded(self, reply: object) -> Reply:
        return None if reply is None else decode(reply, self.reply_type)  # type: ignore[return-value]


def command(
    function: Callable[Concatenate[Any, Arguments], Reply], *_: Arguments.args, **arguments: Arguments.kwargs
) -> Command[Reply]:
    """`function` is one that `worker.session` describes. Its arguments must be given by name."""
    plain = {name: asdict(value) if is_dataclass(value) else value for name, value in arguments.items()}  # type: ignore[arg-type]
    message = {"name": f"{function.__module__}:{function.__qualname__}", "arguments": plain}
    return Command(message, get_type_hints(function)["return"])
