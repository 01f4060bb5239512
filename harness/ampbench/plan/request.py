"""What the user asked for, validated on construction. None means "not said"."""

import shlex
from functools import partial
from typing import Any

import attrs
from attrs.converters import optional

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.plan import readers, spelling
from ampbench.protocols.paths import PATHS
from ampbench.protocols.workload import ShapeValue
from ampbench.text import anonymous


def _path_field(name: str) -> Any:
    return attrs.field(default=None, converter=optional(partial(readers.tuned_path, name)))


@attrs.frozen
class Request:
    """Apart from `targets` and `commands`, each field is the flag of the same name."""

    targets: tuple[str, ...] = attrs.field(default=(), converter=readers.target_names)
    framework: tuple[str, ...] | None = attrs.field(default=None, converter=optional(readers.frameworks))
    precision: tuple[str, ...] | None = attrs.field(default=None, converter=optional(readers.precisions))
    mode: tuple[str, ...] | None = attrs.field(default=None, converter=optional(readers.modes))
    batch_size: tuple[int, ...] | None = attrs.field(default=None, converter=optional(readers.batch_sizes))
    shape: readers.Shapes | None = attrs.field(default=None, converter=optional(readers.shapes))
    device: str | None = attrs.field(default=None, converter=optional(readers.device))
    rounds: int | None = attrs.field(default=None, converter=optional(readers.rounds))
    control: bool = False
    python: tuple[str, ...] | None = attrs.field(default=None, converter=optional(readers.pythons))
    schedule: str | None = attrs.field(default=None, converter=optional(readers.schedule))
    seconds: float | None = attrs.field(default=None, converter=optional(readers.seconds))
    timeout: float | None = attrs.field(default=None, converter=optional(readers.timeout))
    no_audit: bool = False
    no_fork: bool = False
    layout: tuple[str, ...] | None = _path_field("layout")
    compile: tuple[str, ...] | None = _path_field("compile")
    fused_optimizer: tuple[str, ...] | None = _path_field("fused_optimizer")
    fused_attention: tuple[str, ...] | None = _path_field("fused_attention")
    pinned: tuple[str, ...] | None = _path_field("pinned")
    tuned: bool = False
    warmup: float | None = attrs.field(default=None, converter=optional(readers.warmup))
    within: float | None = attrs.field(default=None, converter=optional(readers.within))
    budget: float | None = attrs.field(default=None, converter=optional(readers.budget))
    suite: str | None = attrs.field(default=None, converter=optional(readers.file_path))
    data: str | None = attrs.field(default=None, converter=optional(readers.file_path))
    workers: int | None = attrs.field(default=None, converter=optional(readers.workers))
    prefetch: int | None = attrs.field(default=None, converter=optional(readers.prefetch))
    memory_cap: int | None = attrs.field(default=None, converter=optional(readers.memory_cap))
    commands: tuple[str, ...] = attrs.field(default=(), converter=readers.commands)
    recipe: str | None = attrs.field(default=None, converter=optional(readers.file_path))
    tolerance: float | None = attrs.field(default=None, converter=optional(readers.tolerance))
    objective: str | None = attrs.field(default=None, converter=optional(readers.objective))
    evaluations: int | None = attrs.field(default=None, converter=optional(readers.evaluations))
    seeds: int | None = attrs.field(default=None, converter=optional(readers.seeds))
    epochs: int | None = attrs.field(default=None, converter=optional(readers.epochs))
    target: float | None = attrs.field(default=None, converter=optional(readers.target))
    learning_rate: float | None = attrs.field(default=None, converter=optional(readers.learning_rate))
    concurrent: bool = False
    ranks: tuple[int, ...] | None = attrs.field(default=None, converter=optional(readers.ranks))
    comm_precision: tuple[str, ...] | None = attrs.field(
        default=None, converter=optional(readers.comm_precisions)
    )
    launcher: str | None = attrs.field(default=None, converter=optional(readers.launcher))
    nodes: int | None = attrs.field(default=None, converter=optional(readers.nodes))
    partition: str | None = attrs.field(default=None, converter=optional(readers.partition))
    gpus: str | None = attrs.field(default=None, converter=optional(readers.gpus))
    time: int | None = attrs.field(default=None, converter=optional(readers.minutes))
    sbatch: tuple[str, ...] | None = attrs.field(default=None, converter=optional(readers.sbatch))
    as_: str | None = attrs.field(default=None, converter=optional(readers.autocast_rules))

    def with_defaults(self, **defaults: Any) -> "Request":
        return Request(**defaults | self.given())

    def changed(self, **changes: Any) -> "Request":
        return attrs.evolve(self, **changes)

    def shareable(self) -> "Request":
        """As a run folder stores it."""
        return self.changed(commands=map(anonymous, self.commands))

    def shapes(self) -> dict[str, list[ShapeValue]]:
        return {
            key: value if isinstance(value, list) else [value] for key, value in (self.shape or {}).items()
        }

    def paths(self) -> dict[str, tuple[str, ...]]:
        return {name: values for name in PATHS if (values := getattr(self, name))}

    def frameworks(self) -> tuple[str, ...]:
        """Those asked for by --framework or, without it, by --python."""
        named = tuple(dict.fromkeys(option.partition("=")[0] for option in self.python or ()))
        asked = tuple(plugins.frameworks) if "all" in (self.framework or ()) else self.framework or named
        if unused := [name for name in named if name not in asked]:
            raise UsageError(f"--python names {unused[0]}, which --framework leaves out.")
        return asked

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in attrs.asdict(self).items() if value or type(value) is int}

    def command(self, verb: str = "run") -> str:
        """The shell command that makes this request."""
        words = ["ampbench", verb]
        for name, value in self.given().items():
            flag = "--" + name.rstrip("_").replace("_", "-")
            if name == "targets":
                words += [f"./{target}" if target.startswith("-") else target for target in value]
            elif name == "commands":
                words += value
            elif name in ("python", "sbatch"):
                words += [word for option in value for word in (flag, option)]
            elif isinstance(value, str):
                words += [flag, value]
            elif value is True:
                words.append(flag)
            elif isinstance(value, dict):
                words += [
                    flag,
                    ",".join(f"{key}={', '.join(spelling.split(item))}" for key, item in value.items()),
                ]
            else:
                words += [flag, ",".join(spelling.split(f"{value:g}" if isinstance(value, float) else value))]
        return shlex.join(words)
