"""Puts together the listeners that a cell needs, and answers the worker's questions about the script."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ampbench.errors import TaskError
from ampbench.messages.audits import Arithmetic
from ampbench.messages.scripts import OWN, OwnLoop, ScriptSurvey
from ampbench.protocols.auditable import Trace
from ampbench.protocols.framework import Adapter, Setting
from ampbench.protocols.recipe import LOSS, WHOLE_MODEL
from ampbench.protocols.task import Health
from ampbench.worker.audit.arithmetic import counted, with_float32_errors
from ampbench.worker.data.nesting import outputs_are_finite
from ampbench.worker.diagnosis.tracker import FaultTracker
from ampbench.worker.frameworks.torch.auditable import DeviceArrays
from ampbench.worker.frameworks.torch.diagnosis.remedies import LineInFp32
from ampbench.worker.frameworks.torch.losses import floats_in
from ampbench.worker.frameworks.torch.recipes import has_kept_layers
from ampbench.worker.frameworks.torch.scripts.counting import StepFinder
from ampbench.worker.frameworks.torch.scripts.events import Events, Inputs, Listener, patch
from ampbench.worker.frameworks.torch.scripts.outside_amp import KeptLayers, OutsideAutocast, OutsideScaler
from ampbench.worker.frameworks.torch.scripts.own_amp import OwnAmp
from ampbench.worker.frameworks.torch.scripts.recording import StepRecorder
from ampbench.worker.frameworks.torch.steppers import AUTOCAST_DTYPES, FORMAT_NAMES
from ampbench.worker.scripts.process import Refusal, StepClock
from ampbench.worker.scripts.protocols import FIRST_SCALE, StepCapture


class TorchScriptHooks(Listener):
    def __init__(
        self,
        adapter: Adapter,
        setting: Setting,
        clock: StepClock,
        capture: StepCapture | None,
        tracker: FaultTracker | None,
    ) -> None:
        self._setting, self._capture, device = setting, capture, setting.device_kind
        events = self._events = Events()
        self._finder = StepFinder(events, clock, setting.mode)
        self._own = self._autocast = self._scaler = self._recorder = None
        if setting.precision == OWN:
            is_survey = setting.format == OWN
            self._own = OwnAmp(events, device, in_detail=bool(capture) or is_survey)
        else:
            self._autocast = OutsideAutocast(
                events, device, AUTOCAST_DTYPES.get(setting.format), adapter.enforce_precision
            )
            if (setting.format, setting.mode) == ("fp16", "train"):
                self._scaler = OutsideScaler(events, capture.first_scale if capture else FIRST_SCALE)
        if capture:
            self._recorder = StepRecorder(capture, events, self._finder, clock, setting, tracker)
        self._kept, self._while_running = KeptLayers(events), ExitStack()
        self._compiles = self._differentiates = False
        self.keep(setting.keep_fp32)

    def keep(self, names: Sequence[str]) -> None:
        self._kept.choose(names)
        if self._autocast:
            self._autocast.covers_the_models = WHOLE_MODEL not in names
            self._autocast.covers_the_loss = not any(name.startswith(LOSS) for name in names)
        scaler = None if WHOLE_MODEL in names else self._scaler
        # The finder is the last to hear of a step's end, since it may pause the script there.
        listeners = self, self._finder, self._own, self._autocast, self._kept, self._recorder, scaler
        self._events.listeners = [listener for listener in listeners if listener]

    @property
    def has_optimizer(self) -> bool:
        return bool(self._events.optimizers)

    @property
    def has_loader(self) -> bool:
        return bool(self._finder.loaders)

    @property
    def loader_workers(self) -> int:
        return max((loader.num_workers for loader in self._finder.loaders), default=0)

    @property
    def model_calls(self) -> int:
        return self._finder.calls

    def install(self) -> None:
        if self._setting.autocast_rules == "cuda":
            patch(torch.amp.GradScaler, "__init__", _scaler_on_the_cpu)
        self._events.install()
        self._finder.install()
        if amp := self._own or self._autocast:
            amp.install()
        if self._setting.remedy.get("kind") == "line":
            place = self._setting.remedy["place"]
            self._while_running.enter_context(LineInFp32(place["file"], place["line"]))
        if self._capture or self._setting.format == OWN:
            torch.compiler.set_stance("force_eager")  # hooks cannot see into compiled code
            patch(torch, "compile", self._noting_compile)

    def calling(self, model: nn.Module | None, inputs: Inputs) -> Inputs:
        if model is not None and not self._events.models:
            used, wanted = next(model.parameters()).device.type, self._setting.device_kind
            if used != wanted and (torch.is_grad_enabled() or not self.has_optimizer):
                message = (
                    f"The script runs its model on {used}, and this run is on {wanted}. Pass --device {used}."
                )
                raise Refusal(TaskError(message))
        return inputs

    def finished_backward(self) -> None:
        self._differentiates = True

    def health(self) -> Health:
        if self._finder.calls:
            self._kept.require_all()
        result, count = self._finder.last_result, self._finder.count
        shape = count.sample_shape if count else ()
        if not self._finder.is_training:
            return Health(outputs_are_finite(floats_in(result), lambda tensor: tensor), input_shape=shape)
        if self._own and self._own.scaler:
            scale = self._own.scaler.get_scale()
            return Health.of_loss(None if result is None else result.sum() / (scale or 1), scale, None, shape)
        loss = None if result is None else result.sum()
        return Health.of_loss(loss, self._scaler.scale if self._scaler else None, None, shape)

    def survey(self) -> ScriptSurvey:
        own, count = self._own, self._finder.count
        dtype = (own.dtype or (torch.float16 if own.scaler else None)) if own else None
        return ScriptSurvey(
            "train" if self._finder.is_training else "infer",
            FORMAT_NAMES.get(dtype) if dtype and dtype in AUTOCAST_DTYPES.values() else None,
            (count and count.samples) or None,
            own.idle_autocast if own else None,
            [self._events.prefix_of(model) for model in list(self._events.models)[1:]],
            any(map(has_kept_layers, self._events.models)),
        )

    def trace(self) -> Trace:
        assert self._recorder
        return self._recorder.trace

    def arithmetic(self) -> Arithmetic:
        assert self._recorder and self._capture
        notes = list(self._recorder.trace.notes)
        if self._differentiates and not self._finder.is_training:
            notes.append(
                "The script computes gradients but steps no PyTorch optimizer, so it was measured from one "
                "model call to the next, with no loss scaling, and its gradients were not checked."
            )
        if self._compiles:
            notes.append("The script's compiled code was checked without compilation.")
        if self._autocast and self._autocast.widened_weights:
            notes.append("The script's 16-bit weights were converted.")
        if self._autocast and self._autocast.kept_bce_in_fp32:
            notes.append("binary_cross_entropy ran in fp32, since CUDA's autocast refuses it.")
        trace = self._recorder.trace._replace(
            notes=tuple(notes), narrow_weights=tuple(self._capture.recording.narrow_sizes)
        )
        weights = {
            parameter
            for model in self._events.models
            for parameter in model.parameters()
            if parameter.requires_grad
        }
        seen = replace(
            counted(trace, self._recorder.samples),
            parameters=sum(parameter.numel() for parameter in weights),
            batch_size=self.survey().batch_size,
            input_shape=self.health().input_shape,
        )
        return (
            with_float32_errors(seen, DeviceArrays(self._setting.device_kind))
            if self._setting.precision in ("fp32", "tf32")
            else seen
        )

    def own_loop(self) -> OwnLoop | None:
        return self._own.loop if self._own else None

    def _noting_compile(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._compiles = True
        return original(*args, **kwargs)


def _scaler_on_the_cpu(original: Any, scaler: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
    """Under CUDA's rules, a scaler for CUDA must work too."""
    original(scaler, "cpu", *args, **kwargs)
