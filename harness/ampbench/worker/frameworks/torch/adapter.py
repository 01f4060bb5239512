"""PyTorch's device, flags and memory meters."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from ampbench.errors import TaskError, Unsupported
from ampbench.messages.faults import SPEED_CHANGES, Place
from ampbench.messages.scripts import OWN
from ampbench.messages.timing import OwnPrecision
from ampbench.protocols.auditable import AuditableTask, Batch
from ampbench.protocols.framework import Adapter, Facts, Setting
from ampbench.protocols.images import ImageSource, Pipeline
from ampbench.protocols.operator_tools import OperatorTools
from ampbench.protocols.ranks import Replica
from ampbench.protocols.task import Stepper, Task
from ampbench.worker.data.images import CHANNELS_FIRST, Images, pillow_crop
from ampbench.worker.experiments.kernels import random_bytes
from ampbench.worker.frameworks.torch.cuda_rules import follow_cuda_rules
from ampbench.worker.frameworks.torch.diagnosis.probe import Surroundings
from ampbench.worker.frameworks.torch.diagnosis.remedies import ReplacedCasts, make_change, make_edits
from ampbench.worker.frameworks.torch.diagnosis.task import TorchDiagnosableTask
from ampbench.worker.frameworks.torch.forecast.without_a_card import move_cuda_to_the_cpu
from ampbench.worker.frameworks.torch.models import as_one_module
from ampbench.worker.frameworks.torch.operator_tools import TorchOperatorTools
from ampbench.worker.frameworks.torch.ranks import Group, TorchReplica
from ampbench.worker.frameworks.torch.scripts.hooks import TorchScriptHooks
from ampbench.worker.frameworks.torch.serving.export import export_onnx
from ampbench.worker.frameworks.torch.serving.steppers import GeneratingStepper, InferenceStepper
from ampbench.worker.frameworks.torch.serving.task import ServedTask
from ampbench.worker.frameworks.torch.serving.weights import precision_of
from ampbench.worker.frameworks.torch.speed_changes import make_speed_change
from ampbench.worker.frameworks.torch.steppers import AUTOCAST_DTYPES, TrainingStepper
from ampbench.worker.scripts.clock import HostTimeline, StepClock, Timeline
from ampbench.worker.scripts.process import ScriptProcess
from ampbench.worker.scripts.protocols import Observing, ScriptHooks

STEPPERS: dict[str, type[TrainingStepper | InferenceStepper]] = {
    "train": TrainingStepper,
    "infer": InferenceStepper,
    "generate": GeneratingStepper,
}
OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "_ALLOC_FAILED", "std::bad_alloc")
backends: Any = torch.backends  # its flags are made at run time


class DeviceTimeline:
    def __init__(self, runtime: Any) -> None:
        self._runtime = runtime

    def mark(self) -> Any:
        event = self._runtime.Event(enable_timing=True)
        event.record()
        return event

    def seconds_between(self, first: Any, second: Any) -> float:
        second.synchronize()
        return float(first.elapsed_time(second)) / 1000


class TorchAdapter(Adapter):
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._device = torch.device(setting.device_kind)
        self._runtime = torch.get_device_module(self._device)
        if self._device.type == "cuda":
            _open_card(setting.device_index, setting.device_uuid)
        self._select_device()
        if setting.autocast_rules == "cuda":
            follow_cuda_rules()
        if setting.cuda_is_the_cpu:
            move_cuda_to_the_cpu()
        if setting.remedy.get("kind") in SPEED_CHANGES:
            dtype = AUTOCAST_DTYPES[setting.format]
            make_speed_change(setting.remedy, self._device.type, dtype, setting.mode == "train")
        elif setting.remedy:
            make_change(setting.remedy)
        make_edits(**setting.edits)
        self.enforce_precision()
        torch.manual_seed(setting.seed)

    @staticmethod
    def describe_build() -> Facts:
        return {
            "version": str(torch.__version__),
            "commit": torch.version.git_version[:12],
            "CUDA": torch.version.cuda or "none",
            "cuDNN": str(torch.backends.cudnn.version() or "none"),
            "CPU kernels": torch.backends.cpu.get_cpu_capability(),
            "oneDNN": "yes" if torch.backends.mkldnn.is_available() else "no",
        }

    def settings(self) -> Facts:
        settings = {"threads": str(torch.get_num_threads())}
        if self._device.type == "cuda":
            settings["cudnn.benchmark"] = str(torch.backends.cudnn.benchmark)
        return settings | {f"{name}.fp32_precision": value for name, value in _fp32_precisions().items()}

    def stepper(self, task: Task) -> Stepper:
        return STEPPERS[self._setting.mode](task, self._setting)

    def auditable(self, task: Task, mode: str) -> AuditableTask:
        setting = self._setting
        if mode != setting.mode:  # a few steps before the audit, which are not worth compiling
            setting = replace(setting, options={**setting.options, "compile": "off"})
        if isinstance(stepper := STEPPERS[mode](task, setting), InferenceStepper):
            return ServedTask(stepper, setting)
        return TorchDiagnosableTask(stepper, setting)

    def before_auditing(self) -> Surroundings:
        return Surroundings()

    @contextmanager
    def without_narrow_casts(self, lines: list[Place]) -> Iterator[None]:
        with (casts := ReplacedCasts()):
            yield
        lines += casts.places

    def precision_of(self, task: Task) -> OwnPrecision:
        return precision_of(as_one_module(task))

    def export(self, stepper: Stepper, example: Batch, input_names: list[str], path: Path) -> None:
        assert isinstance(stepper, InferenceStepper)
        export_onnx(stepper.passes[0].plain, example, input_names, path)

    def synchronise(self) -> None:
        self._runtime.synchronize()

    def timeline(self) -> Timeline:
        has_timed_events = hasattr(getattr(self._runtime, "Event", None), "elapsed_time")
        return DeviceTimeline(self._runtime) if has_timed_events else HostTimeline()

    def script_hooks(self, process: ScriptProcess, clock: StepClock, wanted: Observing) -> ScriptHooks:
        return TorchScriptHooks(self, self._setting, process, clock, wanted)

    def operator_tools(self) -> OperatorTools:
        return TorchOperatorTools(self._device, self._setting.format)

    def pipeline(self, source: ImageSource) -> Pipeline:
        """Images come through a DataLoader and Pillow, as torchvision reads an ImageFolder."""
        images: Any = Images(source, pillow_crop, CHANNELS_FIRST)
        loader = DataLoader(
            images,
            batch_sampler=source.batch_indices(),
            num_workers=source.workers,
            prefetch_factor=source.prefetch if source.workers else None,
            pin_memory=self._device.type != "cpu" and self._setting.options.get("pinned") != "off",
        )
        return Pipeline(loader, lambda path: pillow_crop(path, source.image_size))

    def join(self, backend: str, meeting: str, seconds: float) -> None:
        self._group = Group(backend, meeting, seconds)

    def agree(self, value: float) -> float:
        return self._group.agree(value)

    def replica(self, task: Task, comm_precision: str) -> Replica:
        return TorchReplica(task, self._setting, comm_precision, self._group)

    def copier(self, source: int | None, target: int | None, size: int) -> Callable[[], object]:
        def buffer(index: int | None) -> torch.Tensor:
            filled = torch.from_numpy(random_bytes(size))
            if index is None:
                return filled if self._device.type == "cpu" else filled.pin_memory()
            return filled.to(torch.device(self._device.type, index))

        def copy() -> None:
            into.copy_(out_of, non_blocking=True)
            for index in {source, target} - {None}:
                self._runtime.synchronize(index)

        out_of, into = buffer(source), buffer(target)
        return copy

    def _select_device(self) -> None:
        """The choice holds for one thread, and a script's worker has two."""
        if self._setting.device_index:
            self._runtime.set_device(self._setting.device_index)

    def reset_memory_peaks(self) -> None:
        self._select_device()
        if hasattr(self._runtime, "reset_peak_memory_stats"):
            self._runtime.reset_peak_memory_stats()

    def memory_peaks(self) -> dict[str, int]:
        if not hasattr(self._runtime, "max_memory_allocated"):
            return {}
        return {
            "allocator_peak_bytes": self._runtime.max_memory_allocated(),
            "allocator_pool_bytes": self._runtime.max_memory_reserved(),
        }

    @staticmethod
    def is_out_of_memory(error: BaseException) -> bool:
        return isinstance(error, torch.OutOfMemoryError) or (
            isinstance(error, RuntimeError) and any(text in str(error) for text in OUT_OF_MEMORY_MESSAGES)
        )

    def enforce_precision(self) -> None:
        if self._setting.precision != OWN:  # a script as it is written keeps whatever it sets
            set_tf32(self._setting.format == "tf32")


def set_tf32(tf32: bool) -> None:
    # The older switches set the newer ones too and leave both readable, which Inductor needs.
    # What they leave at "none" inherits from these parents.
    backends.fp32_precision = backends.cudnn.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_tf32 = tf32
    torch.backends.cudnn.allow_tf32 = tf32


def _fp32_precisions() -> Facts:
    flags = {
        "cuda.matmul": backends.cuda.matmul,
        "cudnn.conv": backends.cudnn.conv,
        "cudnn.rnn": backends.cudnn.rnn,
        "mkldnn.matmul": backends.mkldnn.matmul,
    }
    return {name: flag.fp32_precision.replace("none", "ieee") for name, flag in flags.items()}


def _open_card(index: int, uuid: str | None) -> None:
    if not torch.backends.cuda.is_built():
        raise Unsupported(
            f"PyTorch {torch.__version__} was built without CUDA. Install a CUDA build, or pass --device cpu."
        )
    torch.cuda.init()
    opened = str(torch.cuda.get_device_properties(index).uuid)
    if uuid and uuid.startswith("GPU-") and opened.removeprefix("GPU-") != uuid.removeprefix("GPU-"):
        raise TaskError(f"PyTorch opened the card {opened}, but the sensors watch {uuid}.")
