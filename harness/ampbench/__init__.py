"""Benchmark mixed precision against fp32.

Workers import this package too, so everything that needs pandas is loaded on first use.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ampbench.errors import Unsupported, UsageError
from ampbench.protocols.task import Task
from ampbench.protocols.workload import Size, Workload
from ampbench.version import __version__ as __version__

if TYPE_CHECKING:
    from ampbench.api import Run, compare, doctor, dry_run, load, merge
    from ampbench.api.signatures import check, converge, explain, forecast, launch, run, sweep, tune, watch
    from ampbench.worker.frameworks.torch.applying import apply as apply

__all__ = [
    "Run",
    "Size",
    "Task",
    "Unsupported",
    "UsageError",
    "Workload",
    "check",
    "compare",
    "converge",
    "doctor",
    "dry_run",
    "explain",
    "forecast",
    "launch",
    "load",
    "merge",
    "run",
    "sweep",
    "tune",
    "watch",
]


def __getattr__(name: str) -> Any:
    if name == "apply":  # not in __all__, since it needs PyTorch
        import_module("torch")  # first, since under `launch` that imports the module below
        from ampbench.worker.frameworks.torch.applying import apply

        return apply
    if name in __all__ or (Path(__file__).with_name("studies") / name).is_dir():
        import ampbench.api

        return getattr(ampbench.api, name)
    raise AttributeError(f"module 'ampbench' has no attribute {name!r}")
