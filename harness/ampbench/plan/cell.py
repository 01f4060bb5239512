"""The plan of a run, as run.json stores it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ampbench.protocols.device import Device
from ampbench.protocols.workload import ShapeValue

Role = Literal["baseline", "control", "reference", "candidate"]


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
    unsupported: str | None = None  # the reason, where it is known without starting a worker


@dataclass(frozen=True)
class Plan:
    cells: tuple[Cell, ...]
    devices: dict[str, Device]
    rounds: int
    schedule: str
    seconds: float  # timed, for each cell in each round
    timeout: float
    seed: int = 0
    no_accelerator: str = ""  # why the run fell to the CPU
    file_digests: dict[str, str] = field(default_factory=dict)  # by builder, of users' files

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Plan":
        cells = tuple(Cell(**cell) for cell in stored["cells"])
        devices = {name: Device(**device) for name, device in stored["devices"].items()}
        return replace(cls(**stored), cells=cells, devices=devices)

    def comparisons(self) -> dict[str, list[Cell]]:
        grouped: dict[str, list[Cell]] = {}
        for cell in self.cells:
            grouped.setdefault(cell.comparison_id, []).append(cell)
        return grouped
