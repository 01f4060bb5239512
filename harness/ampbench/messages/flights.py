"""What a launched script is told, what its recorder writes, and what a replay of one of its steps finds."""

from dataclasses import dataclass, field
from typing import Any

from ampbench.messages.audits import Arithmetic
from ampbench.messages.faults import Fault, Watched

FLIGHTS, INCIDENTS = "flights", "incidents"  # in the run folder
NOT_FINITE, POISONED, SKIPPED, SPIKE = "not-finite", "poisoned-state", "skipped-steps", "spike"


@dataclass(frozen=True, kw_only=True)
class Job:
    """Every process that runs the script gets this."""

    source: str  # the script's full path, or its module's name
    installer: str  # "module:function", which is called with this job once `framework` has been imported
    framework: str
    folder: str
    precision: str
    keep_fp32: list[str]
    edits: dict[str, Any]  # the rest of the recipe, as the fields of Edits
    replaces_casts: bool
    starts_ranks: bool  # ampbench does, so the script must not
    most_kept: int  # of the incidents
    most_bytes: int  # of one of them


@dataclass
class Stretch:
    """Steps in a row. Each sum is over those of them in which the value was finite."""

    last_step: int = 0
    steps: int = 0
    seconds: float = 0.0
    skipped_steps: int = 0
    losses: int = 0
    loss_sum: float = 0.0
    highest_loss: float | None = None
    norms: int = 0
    norm_sum: float = 0.0  # of the gradients, unscaled and before any clipping
    loss_scale: float | None = None  # the last
    memory_bytes: int = 0  # the most


@dataclass(kw_only=True)
class Incident:
    """It starts at one step, and takes in the like steps that follow closely."""

    kind: str
    step: int
    last_step: int
    steps: int = 1
    loss: float | None  # None if it was not finite
    usual_loss: float | None = None  # the highest of the steps before a spike
    loss_scale: float | None = None
    skipped: bool = False
    poisoned: list[str] = field(default_factory=list)
    file: str | None = None  # under INCIDENTS, with the batch, the random state and the weights
    not_kept: str | None = None  # the id of the reason
    weights_of_step: int | None = None  # which began with those that are kept, if they are a copy
    weights_finite: bool = True  # as the step began
    batch_finite: bool = True
    batch_is_raw: bool = True  # no 16-bit cast and no other model can have made it what it is


@dataclass(kw_only=True)
class Flight:
    """One process's whole training. Its size has a limit, however long that goes on."""

    rank: int = 0
    device: str = ""  # as the framework names it
    device_uuid: str | None = None
    build: dict[str, str] = field(default_factory=dict)
    format: str | None = None  # the 16-bit one that was seen in use
    script_changes: list[str] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    ends_sound: bool = True  # whether the last step had a finite loss
    incidents: list[Incident] = field(default_factory=list)
    unlisted_incidents: int = 0
    layers_seen: int = 0  # that computed anything in a step that was looked at
    narrow_layers: int = 0  # those of them that gave 16-bit results
    peaks: list[Fault] = field(default_factory=list)  # the largest fp16 value of some of the steps
    layer_peaks: dict[str, float] = field(default_factory=dict)  # each layer's largest so far
    # The first peak that was on course to pass fp16's limit soon, and the step at which it would.
    rising_peak: Fault | None = None
    step_of_overflow: int | None = None
    failure: str | None = None  # of the recorder, which then stopped


@dataclass(frozen=True, kw_only=True)
class Replayed:
    """How an incident's step went when it was taken again."""

    loss: float | None = None  # None if it was not finite
    gradients_finite: bool = True
    state_finite: bool = True
    watched: Watched = field(default_factory=Watched)
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
