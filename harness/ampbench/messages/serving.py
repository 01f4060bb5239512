"""What a worker reports of a model that is made ready for serving."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class EngineTimes:
    """Seconds. Those of a cached engine are from when it was made."""

    export_seconds: float | None = None
    calibration_seconds: float | None = None  # of quantising the graph, or of converting it to 16 bits
    engine_build_seconds: float | None = None
    engine_cached: bool | None = None


@dataclass(frozen=True)
class Arrival:
    """The precision in which a model came."""

    precision: str = "fp32"
    can_be_widened: bool = True  # to an fp32 copy, for a baseline


@dataclass(frozen=True)
class TaskMetric:
    task_metric: float | None = None
