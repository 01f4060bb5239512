"""Framework plugins: entry-point group `ampbench.frameworks`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ampbench.errors import Unsupported
from ampbench.protocols.auditable import AuditableTask
from ampbench.protocols.device import CudaBuild, Device
from ampbench.protocols.images import ImageSource, Pipeline
from ampbench.protocols.operator_tools import OperatorTools
from ampbench.protocols.precision import Precision
from ampbench.protocols.ranks import Rendezvous
from ampbench.protocols.task import Stepper, Task
from ampbench.protocols.workload import MODES

Facts = dict[str, str]
Variables = Mapping[str, str | None]  # None removes a variable


@dataclass(frozen=True)
class Setting:
    """One cell, as its worker sees it."""

    device_kind: str  # "cpu", "cuda", or a plugin's name for its device in this framework
    device_uuid: str | None
    mode: str
    precision: str
    format: str
    seed: int
    learning_rate: float = 1e-3  # of the default optimiser, SGD with momentum
    options: Mapping[str, str] = field(default_factory=dict)  # the speed options that were asked for
    keep_fp32: Sequence[str] = ()  # a recipe's layers
    scratch: str | None = None  # a folder that the cell's workers share from round to round
    device_index: int = 0  # a worker is shown only its own device, unless it is one of several ranks
    device_module: str | None = None  # that adds the device to the framework
    autocast_rules: str = ""  # another kind of device, whose casts an audit should make; see `imitates`
    format_is_emulated: bool = False  # the CPU has no instructions for it
    emulates_format: bool = False  # the device cannot run it at all; see `emulates`
    remedy: Mapping[str, Any] = field(default_factory=dict)  # on trial in an audit; see `remedies`
    # It is timed on batches of one shape that stay on the device, as an engine is.
    holds_batches: bool = False
    edits: Mapping[str, Any] = field(default_factory=dict)  # the rest of the recipe, as the fields of Edits
    cuda_is_the_cpu: bool = False  # for a forecast, in which the user's code may name a card that is not here


@dataclass(frozen=True)
class Wheels:
    """One way to install a framework."""

    kind: str  # "cpu", "cuda12", ...; ways of the same kind give the same environment
    packages: tuple[str, ...]  # pinned
    download: str  # its rough size
    pythons: tuple[str, ...] = ("3.13", "3.12", "3.11")
    installer_flags: tuple[str, ...] = ()
    library_folders: str | None = None  # a pattern under site-packages, for LD_LIBRARY_PATH


@dataclass(frozen=True)
class Framework:
    """The description of a framework. The module that holds it must not import the framework."""

    title: str
    modules: tuple[str, ...]  # what an interpreter must have
    adapter: str  # "module:class" of its Adapter
    precisions: tuple[Precision, ...]  # the first is the baseline
    variables: Callable[[Setting], Variables]  # set before a worker starts
    # The ways to install it for a device, to be tried in order. Raises Unsupported if none would run.
    wheels: Callable[[Device], Sequence[Wheels]] | None = None
    channels_last: bool = False  # how its image workloads lay out a batch
    # The values that it has for each speed option. The first is what runs when none is asked for.
    speed_options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    forkable: bool = False  # a process that has only imported its adapter may be forked
    # From the folder of its first module and the packages beside it, without importing it.
    cuda_build: Callable[[Path, Mapping[str, str]], CudaBuild] | None = None
    # For --ranks: a module, and its arguments, that starts this node's ranks with LOCAL_RANK set.
    # The script that each runs is appended. The adapter must then be `DataParallel`.
    rank_launcher: Callable[[Rendezvous], Sequence[str]] | None = None
    # The kinds of device whose autocast rules it can follow on a CPU, for --as.
    imitates: tuple[str, ...] = ()
    # The formats that it can emulate under bf16 on a device that lacks them. They are then never timed.
    emulates: tuple[str, ...] = ()
    modes: tuple[str, ...] = MODES[:3]  # ("infer",) for an inference engine
    # Another framework, whose models it runs and whose first precision it is measured against.
    baseline: str | None = None
    # The kinds of remedy that its adapter can try, of "line", "layer", "master-weights" and "eps".
    remedies: tuple[str, ...] = ()
    # It runs an ONNX graph, which its baseline exports. The adapter must then be an `EngineAdapter`.
    takes_onnx: bool = False
    export_packages: tuple[str, ...] = ()  # pinned, with which it exports its models to ONNX
    device_kinds: tuple[str, ...] = ()  # the only ones that it runs on, if it cannot run on any
    # Why it cannot run a format that a kind of device has, by the kind and the format.
    lacks: Mapping[tuple[str, str], str] = field(default_factory=dict)


class Adapter(Protocol):
    """Runs in the worker. Importing its module must leave the device alone.

    A subclass starts with no flags and no meters, and refuses all that may be refused.
    """

    title: str = "This framework"

    def __init__(self, setting: Setting) -> None:
        """Open the device, and set the precision and the seed. May raise Unsupported."""

    @staticmethod
    def describe_build() -> Facts:
        """The framework's version, under "version", and whatever else tells two builds apart."""

    def enforce_precision(self) -> None:
        """Set the precision's flags again: many models' files change them."""

    def settings(self) -> Facts:
        """The flags and thread counts in force, as read back from the framework."""
        return {}

    def stepper(self, task: Task) -> Stepper:
        raise Unsupported(f"{self.title} cannot run a Task.")

    def auditable(self, task: Task, mode: str) -> AuditableTask:
        """Opens the task for audits."""
        raise Unsupported(f"{self.title} cannot run a Task.")

    def operator_tools(self) -> OperatorTools:
        """`doctor` and `explain` use these."""
        raise Unsupported(f"ampbench cannot time single operators in {self.title}.")

    def pipeline(self, source: ImageSource) -> Pipeline:
        """--data reads its images through this."""
        raise Unsupported(f"{self.title} has no data loader.")

    def reset_memory_peaks(self) -> None: ...

    def memory_peaks(self) -> dict[str, int]:
        """Gives any of `allocator_peak_bytes`, `allocator_pool_bytes` and `program_peak_bytes`."""
        return {}

    @staticmethod
    def is_out_of_memory(error: BaseException) -> bool:
        return any(text in str(error) for text in ("out of memory", "Failed to allocate", "bad_alloc"))
