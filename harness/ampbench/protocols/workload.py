"""Workload plugins: entry-point group `ampbench.workloads`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ampbench.protocols.precision import Precision

ShapeValue = int | float | str
MODES = ("train", "infer", "solve", "generate")
SERVING_MODES = ("infer", "generate")


@dataclass(frozen=True)
class Size:
    """A batch size, and the builder's keyword arguments that `--shape` may change."""

    batch_size: int
    shape: Mapping[str, ShapeValue] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    """The description of a workload. The module that holds it must not import a framework.

    `builders` maps a framework's name to "module:function". A worker calls it as
    `function(batch_size, **arguments, **shape)`, and it returns a Task or a Stepper.
    """

    summary: str
    builders: Mapping[str, str]
    standard: Size  # on accelerators
    small: Size  # on CPUs
    arguments: Mapping[str, ShapeValue] = field(default_factory=dict)
    modes: tuple[str, ...] = MODES[:2]
    # In place of the framework's own; the first is the baseline. The builder then gets `precision`
    # and `device` too: the name of the one, and the kind of the other.
    precisions: tuple[Precision, ...] = ()
    # Keys that `--shape` may give although the sizes leave them out, each with an example of its type.
    optional_shape: Mapping[str, ShapeValue] = field(default_factory=dict)
    check_shape: Callable[[Mapping[str, ShapeValue]], str | None] | None = None  # says what is wrong
    takes_name: bool = False  # its target is "plugin:NAME", and the builder gets `name=NAME`
    # By framework, the pinned packages that it needs beside that framework.
    packages: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    takes_images: bool = False  # --data can replace its batches of images and classes
    checks_itself: bool = False  # through its stepper's `check`, in place of an audit
    attends: bool = False  # it has attention, whose fused form --tuned should try
    fresh: bool = False  # its weights are untrained, so audits take a few fp32 steps first
    medium: Size | None = None  # in place of `small` on a CPU with 16-bit instructions, where AMP can win
