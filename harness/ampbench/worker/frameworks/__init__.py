"""One folder a framework. Its `__init__` describes it to the harness and imports none of it."""

import os
import re
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.device import Device
from ampbench.protocols.finding import Finding
from ampbench.protocols.framework import Setting, Variables
from ampbench.protocols.task import Task

MOST_ACCUMULATED = 4096
MOMENTUM = 0.9  # of the default optimiser in every framework
# These change what NVIDIA's libraries do under any framework.
NVIDIA_VARIABLES = ("CUBLAS_WORKSPACE_CONFIG", "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING")


def tf32_override(setting: Setting) -> Variables:
    """NVIDIA's libraries obey this whatever a framework or a model's own code switches on."""
    return {"NVIDIA_TF32_OVERRIDE": None if setting.format == "tf32" else "0"}


def inherited(*names: str) -> Variables:
    """The user's own values of variables that change results. Passing them on gets them recorded."""
    return {name: os.environ[name] for name in (*NVIDIA_VARIABLES, *names) if name in os.environ}


def cuda_major(device: Device, title: str, oldest: int, lowest_capability: float) -> int | None:
    """The newest CUDA whose wheels suit both the card and its driver, or None for the CPU."""
    if device.on_host:
        return None
    if device.kind != "cuda" or "Tegra" in device.facts:
        raise Unsupported(
            f"ampbench knows no {title} wheels for {device.name}. Install its maker's build beside ampbench, "
            "or name its interpreter with --python."
        )
    capability = float(device.facts["compute capability"])
    if capability < lowest_capability:
        raise no_wheels_for(device, f"{title}'s wheels need compute capability {lowest_capability}")
    # CUDA 13 dropped every card before Turing.
    newest = 13 if capability >= 7.5 else 12
    driver = device.facts.get("driver's CUDA", newest)  # a card that is not installed has no driver yet
    if int(float(driver)) < oldest:
        message = f"{title}'s wheels need a driver for CUDA {oldest}; this one stops at CUDA {driver}."
        remedy = "Update the host's driver, or name an older build with --python."
        raise Unsupported(Finding("driver-too-old", "error", message, remedy))
    return min(int(float(driver)), newest)


def no_wheels_for(device: Device, reason: str) -> Unsupported:
    message = f"{reason}; {device.name} has {device.facts['compute capability']}."
    remedy = "No current release runs on this card. Use another card or framework, or --device cpu."
    return Unsupported(Finding("unsupported-architecture", "error", message, remedy))


def search_file(path: Path, pattern: str) -> str | None:
    """The pattern's first group in a text file, if both are there."""
    match = re.search(pattern, path.read_text()) if path.is_file() else None
    return match[1] if match else None


def as_list(value: Any) -> list[Any]:
    """For a Task's arguments that take one thing or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, (tuple, list)) else [value]


def check_task(task: Task) -> None:
    if task.step and task.loss:
        raise TaskError("Task takes step= or loss=, not both. Call the loss inside the step.")
    for name in ("loss", "step", "samples", "tokens", "metric"):
        if wrong := [each for each in as_list(getattr(task, name)) if not callable(each)]:
            raise TaskError(f"Task({name}=...) takes a function, not {wrong[0]!r:.60}.")
    if not isinstance(task.accumulate, Integral) or not 1 <= task.accumulate <= MOST_ACCUMULATED:
        limits = f"a whole number from 1 to {MOST_ACCUMULATED:,}"
        raise TaskError(f"Task(accumulate=...) takes {limits}, not {task.accumulate!r}.")
    if (clip := task.clip_grad_norm) is not None and not (isinstance(clip, Real) and clip > 0):
        raise TaskError(f"Task(clip_grad_norm=...) takes a number above 0, not {clip!r}.")


def check_single_step(task: Task, mode: str, title: str, **instead: str) -> None:
    """For a framework that runs one step with one optimizer.

    `instead` has its own ways for other arguments.
    """
    check_task(task)
    if isinstance(task.step, (tuple, list)) or isinstance(task.optimizer, list):
        raise TaskError(f"In {title}, Task takes one step and one optimizer.")
    if mode != "train":
        return
    if task.loss is None and task.step is None:
        raise TaskError("Training needs Task(loss=...) or Task(step=...). Give one, or pass --mode infer.")
    for name, way in instead.items():
        if getattr(task, name) != getattr(Task, name):
            raise TaskError(f"ampbench has no Task({name}=...) for {title}. {way}")


def wrong_model(task: Task, wanted: str) -> TaskError:
    return TaskError(
        f"Task.model must be {wanted}, not {type(task.model).__name__}. For another framework, pass -f."
    )
