"""What is known of one cell. Each part's fields are columns of the summary, and are None until measured."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ampbench.analysis.estimate import UNKNOWN, Estimate
from ampbench.analysis.findings.finding import ModelFinding, Verdict
from ampbench.messages.audits import Arithmetic
from ampbench.messages.faults import Change, Place
from ampbench.messages.outcome import Outcome
from ampbench.messages.timing import GraphFile, Usage
from ampbench.plan.cell import Cell
from ampbench.protocols.auditable import Uncounted
from ampbench.protocols.kept_lines import KeptLine
from ampbench.store.record_types import AuditRecord

ByRound = dict[int, float]


@dataclass(frozen=True)
class Location:
    device: str  # the ids of all its devices
    hardware: str  # their names
    place: str  # what tells it from the same work elsewhere in the run


@dataclass(frozen=True)
class Timing:
    by_round: ByRound = field(default_factory=dict, repr=False)  # throughputs; empty if the work was no good
    throughput: Estimate = UNKNOWN
    speedup: Estimate = UNKNOWN
    # Of a script, whose `speedup` is the whole job's.
    steps_by_round: ByRound = field(default_factory=dict, repr=False)  # throughputs in the model's own steps
    step_speedup: Estimate = UNKNOWN
    outside_step_share: float | None = None
    reference_speedup: Estimate = UNKNOWN
    device_speedup: Estimate = UNKNOWN
    first_device_id: str | None = None
    tokens_per_second: float | None = None
    step_seconds: float | None = None
    rounds: int | None = None
    steps: int | None = None
    skipped_steps: int | None = None
    finite: bool | None = None
    schedule: str | None = None
    live_data: bool | None = None
    build_seconds: float | None = None
    first_step_seconds: float | None = None
    warmup_seconds: float | None = None
    warmup_steps: int | None = None
    drift: float | None = None
    slow_start: float | None = None
    outlying_rounds: list[int] | None = None
    achieved_flops: float | None = None
    measures: dict[str, float | None] | None = None  # a self-checking workload's, each at its largest
    ended_after: int | None = field(default=None, repr=False)  # the steps of a script that ended too soon
    own_failure: str | None = field(default=None, repr=False)  # what that workload's check found wrong


@dataclass(frozen=True)
class Serving:
    latency_p50_ms: float | None = None
    latency_p99_ms: float | None = None
    latency_calls: int | None = None
    first_token_ms: float | None = None
    weight_bytes: int | None = None
    export_seconds: float | None = None
    calibration_seconds: float | None = None
    engine_build_seconds: float | None = None
    engine_cached: bool | None = None
    # What pruning costs with no change of precision.
    pruning_error: float | None = None
    pruning_agreement: float | None = None
    graph_file: str | None = None  # the ONNX file that an engine ran, within the run folder
    graph: GraphFile | None = field(default=None, repr=False)
    graph_path: Path | None = field(default=None, repr=False)  # from the current folder, if it is still there


@dataclass(frozen=True)
class Readings:
    gpu_util: float | None = None
    tensor_util: float | None = None
    cpu_util: float | None = None
    others_cpu_util: float | None = None
    power_w: float | None = None
    energy_j_per_sample: float | None = None
    sm_clock_mhz: float | None = None
    max_sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    temperature_c: float | None = None
    throttle_reasons: str | None = None
    throttled_share: float | None = None
    other_processes: float | None = None
    peak_memory_bytes: int | None = None
    memory_meter: str | None = None
    allocator_peak_bytes: int | None = None
    allocator_pool_bytes: int | None = None
    program_peak_bytes: int | None = None
    process_device_memory_bytes: int | None = None
    device_memory_bytes: int | None = None
    rss_bytes: int | None = None
    spilled_bytes: int | None = None  # held beyond the card's size
    missing: dict[str, str] = field(default_factory=dict)  # why each absent reading is absent
    others: dict[str, float | str] = field(default_factory=dict, repr=False)  # a board's, and plugins'


@dataclass(frozen=True)
class LayerShare:
    layer: str
    share: float


@dataclass(frozen=True)
class Engagement:
    engaged: bool | None = None  # for fp32, whether it really was fp32
    parameters: int | None = None
    macs: int | None = None
    low_precision_share: float | None = None
    stray_low_precision_share: float | None = None
    fp32_layers: list[LayerShare] | None = None
    tensor_core_share: float | None = None
    tf32_active: bool | None = None
    matmul_error: float | None = None
    convolution_error: float | None = None
    audited_compiled: bool | None = None
    fallback_share: float | None = None
    upcast_share: float | None = None  # of a compiled program's products, that the compiler widened to fp32
    uncounted_operators: list[Uncounted] | None = None
    counted_share: float | None = None  # in place of `low_precision_share`, if those may outweigh it
    arithmetic: Arithmetic = field(default_factory=Arithmetic, repr=False)  # that all this was judged from


@dataclass(frozen=True)
class Headroom:
    headroom: float | None = None  # how many times the largest value held in the format would fit in it
    headroom_layer: str | None = None


@dataclass(frozen=True)
class SecondAudit:
    """A cell that showed a fault on a CPU is audited again, under CUDA's autocast rules."""

    fault_under_cuda: bool | None = None  # None if the audit cannot tell
    cuda_numerics: str | None = None
    cuda_engaged: bool | None = None
    reasons: tuple[ModelFinding, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Member:
    """One of a cell's several workers."""

    rank: int
    node: int | None
    device: str
    name: str
    throughput: float


@dataclass(frozen=True)
class Neighbour(Member):
    """One of the models that ran at once."""

    alone_throughput: float
    loss: Estimate  # the share of its speed alone that it lost


@dataclass(frozen=True)
class Scaling:
    """Of a cell with several workers."""

    members: list[Member] | None = None
    scaling_efficiency: Estimate = UNKNOWN
    single_throughput: float | None = None
    silent_throughput: float | None = None
    comm_share: Estimate = UNKNOWN
    least_comm_share: float | None = None
    comm_speedup: Estimate = UNKNOWN
    comm_bytes: int | None = None
    comm_bytes_saved: int | None = None
    comm_error: float | None = None
    slowest_rank: int | None = None
    slowest_lag: Estimate = UNKNOWN

    @property
    def neighbours(self) -> list[Neighbour]:
        return [member for member in self.members or () if isinstance(member, Neighbour)]


@dataclass(frozen=True)
class OptionUse:
    idle_options: list[str] | None = None  # that were switched on and did not take effect. None if unseen
    shares: dict[str, float] = field(default_factory=dict, repr=False)  # of a step, that each can act on
    heavy_share: float = field(default=0.0, repr=False)  # of a step, in matmuls and convolutions
    unfused_dtype: str | None = field(default=None, repr=False)  # of attention that the plain kernel ran


WORTHWHILE_GAIN = 1.05


@dataclass(frozen=True)
class Tried:
    """A remedy for slowness or for memory that was timed against the cell as it is."""

    change: str  # its kind
    worked: bool  # it was clearly faster or smaller, and its numbers were no worse
    gain: Estimate = UNKNOWN
    saved_bytes: int | None = None
    numerics: str | None = None  # None if they were not checked
    failure: str | None = None
    remedy: Change | None = field(default=None, repr=False)

    @property
    def is_ruled_out(self) -> bool:
        """A gain that only missed being clear may still be worth the user's own trial."""
        is_unsound = self.numerics in ("drift", "broken")
        return not self.worked and not self.failure and (is_unsound or self.gain.value < WORTHWHILE_GAIN)


@dataclass(frozen=True)
class Cause:
    """A cause of slowness. Its rule gives numbers and facts, and the sentences are made from those."""

    id: str
    confirmed: bool
    seconds: float | None = None  # that it costs a step
    expected_gain: float | None = None  # this cell's throughput after the remedy, over its present one
    expected_speedup: float | None = None  # over the baseline, with the remedy applied to both
    where: Place = field(default_factory=Place)
    tried: list[Tried] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Trial:
    """A remedy that was tried."""

    remedy: Change
    is_sound: bool  # the numbers held
    low_precision_share: float | None
    lines: tuple[KeptLine, ...] = ()  # the remedy's, as a recipe holds them

    @property
    def worked(self) -> bool:
        """A remedy that leaves no arithmetic in 16 bits has mended nothing."""
        return self.is_sound and self.low_precision_share != 0


@dataclass(frozen=True)
class Protected:
    """What was done to keep the user's code from changing things."""

    file_protection: str | None = None
    stopped_requests: list[str] | None = None


@dataclass(frozen=True)
class CellResult:
    cell: Cell
    location: Location
    outcome: Outcome
    batch_size: int | None  # as the data gave it, which may not be what was asked for
    shape: str
    usage: Usage | None = None
    timing: Timing = field(default_factory=Timing)
    serving: Serving = field(default_factory=Serving)
    readings: Readings = field(default_factory=Readings)
    audit: AuditRecord = field(default_factory=AuditRecord)
    engagement: Engagement = field(default_factory=Engagement)
    headroom: Headroom = field(default_factory=Headroom)
    verdict: Verdict = field(default_factory=Verdict)
    second_audit: SecondAudit = field(default_factory=SecondAudit)
    scaling: Scaling = field(default_factory=Scaling)
    causes: list[Cause] = field(default_factory=list)
    findings: list[ModelFinding] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    ruled_out: frozenset[str] = frozenset()  # formats and settings that no advice may offer
    protected: Protected = field(default_factory=Protected)
    option_use: OptionUse = field(default_factory=OptionUse)
    script_changes: list[str] = field(default_factory=list)  # that were needed to make a script run

    @property
    def label(self) -> str:
        return self.cell.label

    @property
    def ran(self) -> bool:
        return self.outcome.ok

    @property
    def throughput(self) -> Estimate:
        return self.timing.throughput

    @property
    def speedup(self) -> Estimate:
        return self.timing.speedup

    @property
    def did_not_engage(self) -> bool:
        return self.engagement.engaged is False

    @property
    def has_wrong_numbers(self) -> bool:
        """A cell that raises because of its precision counts too."""
        return self.verdict.is_wrong or bool(self.findings and not self.ran)

    @property
    def has_a_fault(self) -> bool:
        return self.has_wrong_numbers or self.did_not_engage

    @property
    def used_no_amp(self) -> bool:
        """Of a script that ran as it is written."""
        loop = self.audit.own_loop
        return bool(loop and not loop.opened_autocast and self.engagement.low_precision_share == 0)

    @property
    def trustworthy(self) -> bool:
        """Whether the cell did the work that it was timed for. Only such a cell is ever recommended."""
        if not self.ran or self.timing.finite is False or self.verdict.is_broken:
            return False
        return not self.timing.steps or 2 * (self.timing.skipped_steps or 0) < self.timing.steps
