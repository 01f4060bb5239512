"""One folder a framework. Its `__init__` describes it to the harness and imports none of it."""

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.device import Device
from ampbench.protocols.framework import Setting, Variables
from ampbench.protocols.task import Task

MOMENTUM = 0.9  # of the default optimiser in every framework


def tf32_override(setting: Setting) -> Variables:
    """NVIDIA's libraries obey this whatever a framework or a model's own code switches on."""
    return {"NVIDIA_TF32_OVERRIDE": None if setting.format == "tf32" else "0"}


def cuda_major(device: Device, title: str, oldest: int, lowest_capability: float) -> int | None:
    """The newest CUDA whose wheels suit both the card and its driver, or None for the CPU."""
    if not device.accelerator:
        return None
    if device.kind != "cuda":
        raise Unsupported(
            f"ampbench knows no {title} wheels for {device.name}. Name an interpreter with --python."
        )
    capability, driver = float(device.facts["compute capability"]), device.facts["driver's CUDA"]
    if capability < lowest_capability:
        raise Unsupported(
            f"{title}'s wheels need compute capability {lowest_capability}; {device.name} has {capability}."
        )
    if int(float(driver)) < oldest:
        raise Unsupported(
            f"{title}'s wheels need a driver for CUDA {oldest}; this one stops at CUDA {driver}."
        )
    # CUDA 13 dropped every card before Turing.
    return min(int(float(driver)), 13 if capability >= 7.5 else 12)


def require_loss(task: Task, mode: str) -> None:
    if mode == "train" and task.loss is None:
        raise TaskError("Training needs Task(loss=...). Give one, or pass --mode infer.")


def wrong_model(task: Task, wanted: str) -> TaskError:
    return TaskError(
        f"Task.model must be {wanted}, not {type(task.model).__name__}. For another framework, pass -f."
    )
