"""The plan of a run, as run.json stores it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from ampbench.errors import Unsupported
from ampbench.messages.outcome import Outcome
from ampbench.messages.scripts import OWN, ScriptSurvey
from ampbench.protocols.device import Device
from ampbench.protocols.finding import Finding
from ampbench.protocols.precision import FORMATS, SERVING_PRECISIONS, Format
from ampbench.protocols.recipe import Edits
from ampbench.protocols.workload import ShapeValue
from ampbench.text import slug

Role = Literal["baseline", "control", "reference", "candidate"]
Refusal = Unsupported | str | None  # why a cell cannot run, if it cannot
# These are the stages that shared code knows. A study may name others.
SEARCH = "search"  # gets one round and no audit, and only guides the plan
SPLIT = "split"  # is timed, and not audited, to split another cell's gain into factors
CONCURRENT = "concurrent"  # runs a model on each of its devices at once
MAIN, GRAPH = "__main__", "__onnx__"  # stand in the place of a function, for a script and for an ONNX file
CPU_SECONDS = 2.0  # for which a round times each cell
CLASSIFIER_SIZES = {"image_size", "classes"}  # a workload that has these can train on any labelled images


@dataclass(frozen=True)
class Target:
    """What is measured: a model, a script, a graph or a command. Ask what it can do, not which it is."""

    source: str  # a file or a module; empty for a command
    function: str  # that builds the model; MAIN for a script or a command, and GRAPH for a graph

    @classmethod
    def of(cls, builder: str) -> "Target":
        source, _, function = builder.rpartition(":")
        return cls(source, function)

    @property
    def owns_loop(self) -> bool:
        """Whether its own code takes the steps, and so chooses the batch size and the mode."""
        return self.function == MAIN

    @property
    def shows_its_steps(self) -> bool:
        """Whether its own loop is seen from inside, step by step. A command is seen only as a whole."""
        return self.owns_loop and bool(self.source)

    @property
    def is_exported(self) -> bool:
        """Whether an engine can take it as it is. It then comes in the one precision that it was saved in."""
        return self.function == GRAPH

    @property
    def is_in_python_file(self) -> bool:
        return self.source.endswith(".py")

    @property
    def runs_as_module(self) -> bool:
        """Whether it starts as with `python -m`."""
        return self.shows_its_steps and not self.is_in_python_file

    @property
    def is_temporary(self) -> bool:
        """Whether it is a Python object, which lasts only as long as the call that was given it."""
        return self.source.endswith(".pickle")


COMMAND = Target("", MAIN)


@dataclass(frozen=True)
class Cell:
    cell_id: str
    comparison_id: str
    baseline_id: str
    reference_id: str | None  # a second cell to measure against
    role: Role
    workload: str
    framework: str
    environment: str
    device: str
    mode: str
    precision: str  # as shown
    runs_as: str  # differs only for a control
    format: str
    batch_size: int
    shape: dict[str, ShapeValue]
    builder: str
    arguments: dict[str, ShapeValue] = field(default_factory=dict)
    options: dict[str, ShapeValue] = field(default_factory=dict)
    fresh: bool = False  # its weights are untrained
    unsupported: str | None = None  # the reason, where it is known without starting a worker
    finding: Finding | None = None  # the machine's fault behind that reason
    series: str = ""  # shared by the comparisons that a study makes from one
    stage: str = ""  # a comparison's part in its study
    audit_batch_size: int | None = None  # if a search chose `batch_size`, at which no audit may fit
    audited: bool = True
    keep_fp32: list[str] | None = None  # a recipe's layers
    edits: Edits = field(default_factory=Edits)  # the rest of that recipe
    variant: str = ""  # tells it from a cell of the same precision in its comparison
    devices: list[str] = field(default_factory=list)  # of its several workers; `device` is the first
    ranks: int = 1  # over all its nodes
    comm_precision: str = ""  # of the gradients that its ranks exchange
    uncompressed_id: str | None = None  # the same cell, with its gradients sent as they are
    nodes: list[int] = field(default_factory=list)  # the cluster's nodes that it ran on, by their numbers
    autocast_rules: str = ""  # another kind of device, whose autocast its audit follows
    failure: Outcome | None = None  # that its script met before any round
    untimed: str | None = None  # why it is only audited
    script: ScriptSurvey | None = None

    @property
    def target(self) -> Target:
        return Target.of(self.builder) if self.framework else COMMAND

    @property
    def device_id(self) -> str:
        """`device` is a key of the plan's, which on a cluster names the node too."""
        return self.device.partition(" ")[0]

    @property
    def label(self) -> str:
        """This tells it from the other cells of its comparison."""
        if self.precision == OWN:
            return "the script's AMP"
        if self.variant and self.variant == self.framework:
            return f"{self.framework} {self.precision}"
        return f"{self.precision} + {self.variant}" if self.variant else self.precision

    @property
    def classifies_images(self) -> bool:
        return self.shape.keys() >= CLASSIFIER_SIZES

    @property
    def has_a_recipe(self) -> bool:
        return bool(self.keep_fp32 or self.edits)

    @property
    def is_pruned(self) -> bool:
        return "sparsity" in self.options

    @property
    def is_for_serving(self) -> bool:
        """Whether its weights are changed for deployment, or another framework runs them."""
        is_elsewhere = bool(self.variant) and self.variant == self.framework
        return self.runs_as in SERVING_PRECISIONS or self.is_pruned or is_elsewhere or self.target.is_exported

    @property
    def unit(self) -> str:
        """Its throughput counts these."""
        return "steps" if self.script and not self.script.batch_size else "samples"

    @property
    def guides_search(self) -> bool:
        """Whether it gets one round, whose result only tells its study what to plan next."""
        return self.stage == SEARCH

    @property
    def is_concurrent(self) -> bool:
        """Whether it runs a separate model on each of its devices at once."""
        return self.stage == CONCURRENT

    @property
    def chosen_as(self) -> str:
        """The stage, such as "best batch", for which a study chose its size or options. Else it is empty."""
        return "" if self.is_concurrent else self.stage

    @property
    def is_supporting(self) -> bool:
        """Whether it only leads to another cell's result, and so is not audited, diagnosed or compared."""
        return self.stage in (SEARCH, SPLIT)

    @property
    def is_amp(self) -> bool:
        """Whether it is meant to win by its precision. The baseline with compressed gradients is not."""
        return self.role == "candidate" and self.uncompressed_id != self.baseline_id

    def refused(self, reason: Refusal) -> "Cell":
        """Marks it as unsupported, if there is a reason and it has none yet."""
        if self.unsupported or not reason:
            return self
        return replace(self, unsupported=str(reason), finding=getattr(reason, "finding", None))

    def in_one_worker(self) -> "Cell":
        return replace(self, devices=[], ranks=1)

    @property
    def title(self) -> str:
        """The progress bar shows this for the cell's comparison."""
        details = [self.environment, self.mode]
        if self.stage:
            details.append(f"batch {self.batch_size}" if self.guides_search else self.stage)
        if self.ranks > 1:
            details.append(f"{self.ranks} ranks")
        if not self.devices and self.comparison_id.endswith(slug(self.device)):
            details.append(self.device)
        return f"{self.workload} ({', '.join(details)})" if self.environment else self.workload


@dataclass(frozen=True)
class Interpreter:
    framework: str
    source: Literal["named", "current", "managed"]
    path: str | None = None  # if named
    packages: list[str] = field(default_factory=list)  # that a managed one needs beside the framework


@dataclass(frozen=True)
class ImageFolder:
    """What --data held."""

    folder: str
    images: int
    classes: int
    strays: int  # other files
    digest: str  # of the images' names


@dataclass(frozen=True)
class Plan:
    cells: tuple[Cell, ...]
    interpreters: dict[str, Interpreter]  # by environment
    devices: dict[str, Device]
    rounds: int
    schedule: str
    seconds: float  # timed, for each cell in each round
    timeout: float
    study: str = "run"  # the command that made it
    study_options: dict[str, Any] = field(default_factory=dict)
    audit: bool = True
    seed: int = 0
    no_accelerator: str = ""  # why the run fell to the CPU
    file_digests: dict[str, str] = field(default_factory=dict)  # by builder, of users' files
    images: ImageFolder | None = None
    fork: bool = True  # workers, from a process that has imported their framework
    memory_cap: int | None = None  # in bytes, for each worker
    growing: bool = False  # its study will plan more from these cells' results
    cell_rounds_to_come: int = 0  # about how much more, with each cell counted once for each of its rounds
    warmup: float | None = None  # the least, in seconds
    within: float | None = None  # the half-width to reach, in percent
    budget: float = 0.0  # seconds in which to reach it
    confidence: float = 0.95  # of its intervals, as computed
    more_rounds: dict[str, int] = field(default_factory=dict)  # by comparison, in place of `rounds`
    launcher: str = "local"  # under "slurm", a cell's device is only a kind until its job has run
    nodes: int = 1  # that each cell spans
    # If set, a comparison whose rounds are quick gets more than `rounds`: as many as fit in this, a cell.
    cell_seconds: float = 0.0
    left_out: list[str] = field(default_factory=list)  # usual precisions that the CPU only emulates
    formats: dict[str, Format] = field(default_factory=dict)  # those that its frameworks brought with them
    allow_writes: bool = False  # to the user's code
    allow_network: bool = False
    write_limit: int | None = None  # in bytes, for each worker
    watch_seconds: float = 0.0  # for which a comparison's audits, together, go on following the steps
    watch_steps: int = 0  # that each follows, if the user has said
    script_folder: str = ""  # the current folder, from which a script's relative paths start

    @cached_property
    def cell(self) -> dict[str, Cell]:
        return {cell.cell_id: cell for cell in self.cells}

    @property
    def seconds_alone(self) -> float:
        """For a cell that takes no turns. A loader delivers in bursts, which a short round would miss."""
        return CPU_SECONDS if self.cell_seconds else self.seconds

    def devices_of(self, cell: Cell) -> list[Device]:
        """Gives one for each of the cell's workers."""
        return [self.devices[name] for name in cell.devices or [cell.device]]

    def format_of(self, cell: Cell) -> Format:
        return (FORMATS | self.formats).get(cell.format, FORMATS["fp32"])

    def emulates(self, cell: Cell) -> bool:
        """Whether the cell's device lacks its format, so that no time of it may be reported."""
        return self.format_of(cell).is_scaled and bool(self.devices[cell.device].cannot_run(cell.format))

    def rounds_of(self, comparison_id: str) -> int:
        return self.more_rounds.get(comparison_id, self.rounds)

    def with_cells(self, old: list[Cell], new: list[Cell]) -> "Plan":
        """Puts the new cells in the place of one comparison's."""
        first = self.cells.index(old[0])
        return replace(self, cells=(*self.cells[:first], *new, *self.cells[first + len(old) :]))

    def comparison_of(self, cell: Cell) -> list[Cell]:
        return [other for other in self.cells if other.comparison_id == cell.comparison_id]

    def comparisons(self) -> dict[str, list[Cell]]:
        grouped: dict[str, list[Cell]] = {}
        for cell in self.cells:
            grouped.setdefault(cell.comparison_id, []).append(cell)
        return grouped
