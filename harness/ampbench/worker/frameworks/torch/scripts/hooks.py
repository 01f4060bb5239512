"""Puts together the listeners that a cell needs, and answers the worker's questions about the script."""

import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch

from ampbench.errors import TaskError, Unsupported
from ampbench.messages.audits import Arithmetic
from ampbench.messages.flights import Replayed
from ampbench.messages.scripts import CASTS_REPLACED, OWN, OwnLoop, ScriptSurvey
from ampbench.protocols.auditable import Trace
from ampbench.protocols.framework import Adapter, Setting
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.protocols.recipe import WHOLE_MODEL
from ampbench.protocols.task import Health
from ampbench.worker.audit.arithmetic import counted, with_float32_errors
from ampbench.worker.data.nesting import outputs_are_finite
from ampbench.worker.frameworks.torch.auditable import DeviceArrays
from ampbench.worker.frameworks.torch.diagnosis.probe import Surroundings, TorchProbe
from ampbench.worker.frameworks.torch.diagnosis.remedies import ReplacedCasts
from ampbench.worker.frameworks.torch.launch.replay import Replay
from ampbench.worker.frameworks.torch.losses import floats_in
from ampbench.worker.frameworks.torch.models import narrow_buffers
from ampbench.worker.frameworks.torch.optimizers import parameters_of
from ampbench.worker.frameworks.torch.recipes import has_kept_layers
from ampbench.worker.frameworks.torch.scaled import layers as scaled
from ampbench.worker.frameworks.torch.scripts.batches import BatchSurvey
from ampbench.worker.frameworks.torch.scripts.counting import StepFinder
from ampbench.worker.frameworks.torch.scripts.events import Events, Listener
from ampbench.worker.frameworks.torch.scripts.kept_layers import KeptLayers
from ampbench.worker.frameworks.torch.scripts.outside_amp import OutsideAutocast
from ampbench.worker.frameworks.torch.scripts.outside_scaler import OutsideScaler
from ampbench.worker.frameworks.torch.scripts.own_amp import OwnAmp
from ampbench.worker.frameworks.torch.scripts.ranks import ScriptRanks
from ampbench.worker.frameworks.torch.scripts.recording import StepRecorder
from ampbench.worker.frameworks.torch.steppers import AUTOCAST_DTYPES, FORMAT_NAMES
from ampbench.worker.replacing import patch
from ampbench.worker.scripts.clock import StepClock
from ampbench.worker.scripts.process import Refusal, ScriptProcess
from ampbench.worker.scripts.protocols import FIRST_SCALE, Observing

SEEDING = (
    (torch, "manual_seed"),
    (torch.cuda, "manual_seed"),
    (np.random, "seed"),
    (np.random, "default_rng"),
    (random, "seed"),
)


class TorchScriptHooks(Listener):
    def __init__(
        self, adapter: Adapter, setting: Setting, process: ScriptProcess, clock: StepClock, wanted: Observing
    ) -> None:
        known, capture, device = process.known, wanted.capture, setting.device_kind
        self._setting, self._known, self._capture, self._process = setting, known, capture, process
        is_first_look = wanted.is_surveyed and not known.mode
        events = self._events = Events(None if is_first_look else known.passes_before_hand_update)
        self._finder = StepFinder(
            events, clock, setting.mode, known, wanted.is_surveyed and known.takes_token_ids
        )
        self._batches = BatchSurvey(events) if is_first_look else None
        self._ranks = ScriptRanks(process.meeting, known.needs_launcher)
        self._own = self._autocast = self._scaler = self._recorder = self._casts = None
        if setting.precision == OWN:
            self._own = OwnAmp(events, device, in_detail=bool(capture) or is_first_look)
        else:
            self._autocast = OutsideAutocast(
                events, device, AUTOCAST_DTYPES.get(setting.format), adapter.enforce_precision
            )
            if (setting.format, setting.mode) == ("fp16", "train"):
                first_scale = capture.first_scale if capture else FIRST_SCALE
                self._scaler = OutsideScaler(
                    events, 1 if setting.remedy.get("kind") == "no-scaling" else first_scale
                )
            if capture and capture.exact:
                self._casts = ReplacedCasts()
            elif known.needs_casts_replaced and known.own_format not in (None, setting.format):
                own = AUTOCAST_DTYPES[str(known.own_format)]
                self._casts = ReplacedCasts([own], AUTOCAST_DTYPES.get(setting.format, torch.float32))
        if capture:
            self._recorder = StepRecorder(capture, events, self._finder, clock, setting)
        self._kept, self._while_running = KeptLayers(events), ExitStack()
        self._compiles = self._has_converted = False
        self._replay: Replay | None = None
        self.keep(setting.keep_fp32)

    def keep(self, names: Sequence[str]) -> None:
        self._kept.choose(names)
        if self._autocast:
            self._autocast.leave_out(names)
        scaler = None if WHOLE_MODEL in names else self._scaler
        # The finder is the last to hear of a step's end, since it may pause the script there.
        first = self, self._finder, self._replay, self._batches, self._own, self._autocast
        rest = self._kept if names else None, self._recorder, scaler
        self._events.tell([listener for listener in (*first, *rest) if listener])

    @property
    def trains(self) -> bool:
        return self._events.trains

    @property
    def has_joined_ranks(self) -> bool:
        return self._ranks.has_joined

    @property
    def changes(self) -> list[str]:
        return [
            *([CASTS_REPLACED] if self._casts and self._casts.places else []),
            *(self._autocast.changes if self._autocast else ()),
        ]

    @property
    def has_loader(self) -> bool:
        return bool(self._finder.loaders)

    @property
    def loader_workers(self) -> int:
        return max((loader.num_workers for loader in self._finder.loaders), default=0)

    @property
    def model_calls(self) -> int:
        return self._finder.calls

    @property
    def layers(self) -> dict[str, torch.nn.Module]:
        return self._events.models.layers

    @property
    def optimizers(self) -> list[torch.optim.Optimizer]:
        return self._events.optimizers

    def install(self) -> None:
        if self._setting.autocast_rules == "cuda":
            patch(torch.amp.GradScaler, "__init__", _scaler_on_the_cpu)
        parts = self._events, self._finder, self._ranks, self._batches, self._own or self._autocast
        for part in filter(None, (*parts, self._replay)):
            part.install()
        if self._casts:
            self._while_running.enter_context(self._casts)
        if self._capture or self._batches or self._replay:
            torch.compiler.set_stance("force_eager")  # hooks cannot see into compiled code
            patch(torch, "compile", self._noting_compile)

    def replay(self, path: str, number: int, loss_scale: float) -> Callable[[], Replayed | None]:
        self._replay = Replay(self._events, path, number, loss_scale, self._scaler)
        if self._setting.format == "fp32":
            self._casts = ReplacedCasts()
        self.keep(self._setting.keep_fp32)
        self._process.after_end = self._replay.finish
        return self._replay.result

    def shift_seeds(self, shift: int) -> None:
        def seeding(original: Any, seed: Any = None, *args: Any, **kwargs: Any) -> Any:
            return original(
                (int(seed) + shift) % 2**32 if isinstance(seed, Integral) else seed, *args, **kwargs
            )

        for owner, name in SEEDING if shift else ():
            patch(owner, name, seeding)

    def agree(self, value: float) -> float:
        return self._ranks.agree(value)

    def met_a_model(self) -> None:
        """A script may try its model out on the CPU before it moves it."""
        self._process.enter()
        self._convert_layers()
        used = next(self._events.models.whole[0].parameters()).device.type
        if used != (wanted := self._setting.device_kind) and (torch.is_grad_enabled() or not self.trains):
            message = (
                f"The script runs its model on {used}, and this run is on {wanted}. Pass --device {used}."
            )
            raise Refusal(TaskError(message))

    def health(self) -> Health:
        if self._finder.calls:
            self._kept.require_all()
        if self._setting.precision in SCALED_FORMATS and not self._has_converted:
            raise Unsupported(scaled.none_fits(self._setting.precision))
        finder, shape = (
            self._finder,
            self._finder.first_count.sample_shape if self._finder.first_count else (),
        )
        shape = shape if self._known.batch_size else ()
        if not finder.is_training:
            finite = outputs_are_finite(floats_in(finder.last_outputs), lambda tensor: tensor)
            return Health(finite, input_shape=shape)
        loss = sum(float(loss.sum()) for loss in finder.last_losses) if finder.last_losses else None
        if self._own and self._own.scaler:
            scale = self._own.scaler.get_scale()  # a step ends before the scaler's update
            return Health.of_loss(loss and loss / (scale or 1), scale, None, shape)
        return Health.of_loss(loss, self._scaler.scale if self._scaler else None, None, shape)

    def survey(self) -> ScriptSurvey:
        own, models, trains = self._own, self._events.models, self._finder.is_training
        assert own and self._batches
        dtype = own.dtype or (torch.float16 if own.scaler else None)
        own_format = FORMAT_NAMES.get(dtype) if dtype and dtype in AUTOCAST_DTYPES.values() else None
        return replace(
            self._batches.learnt(self._known, trains),
            mode="train" if trains else "infer",
            own_format=(own_format == "bf16" and scaled.format_of(models.whole)) or own_format,
            passes_before_hand_update=self._events.hand_updates.passes if trains else 0,
            idle_autocast=own.idle_autocast,
            other_models=list(models.prefixes.values())[1:],
            spawns_its_ranks=self._ranks.has_spawned,
            applies_a_recipe=any(map(has_kept_layers, models.whole)),
        )

    def trace(self) -> Trace:
        assert self._recorder
        return self._recorder.trace

    def probe(self) -> TorchProbe:
        events, recorder = self._events, self._recorder
        assert recorder
        return TorchProbe(
            Surroundings(),
            lambda: events.models.prefixes,
            events.optimizers,
            recorder.places,
            recorder.arithmetic,
        )

    def arithmetic(self) -> Arithmetic:
        assert self._recorder and self._capture
        notes = list(self._recorder.trace.notes)
        if self._events.has_differentiated and not self._finder.is_training:
            notes.append(
                "The script computes gradients but updates no weight, so it was measured from one model call "
                "to the next, with no loss scaling, and its gradients were not checked."
            )
        if self._compiles:
            notes.append("The script's compiled code was checked without compilation.")
        trace = self._recorder.trace._replace(
            notes=tuple(notes), narrow_weights=tuple(self._capture.recording.narrow_sizes)
        )
        weights = {*self._events.models.parameters, *parameters_of(self._events.optimizers)}
        seen = replace(
            counted(trace, self._recorder.samples),
            parameters=sum(parameter.numel() for parameter in weights if parameter.requires_grad),
            script_changes=self.changes,
            cast_lines=self._casts.places if self._casts else [],
            narrow_buffers=narrow_buffers(self._events.models.whole),
            batch_size=self._known.batch_size,
            input_shape=self.health().input_shape,
        )
        return (
            with_float32_errors(seen, DeviceArrays(self._setting.device_kind))
            if self._setting.precision in ("fp32", "tf32")
            else seen
        )

    def own_loop(self) -> OwnLoop | None:
        return self._own.loop if self._own else None

    def _convert_layers(self) -> None:
        """The cell's format takes the place of any that the script has applied itself."""
        setting = self._setting
        for model in () if self._own else self._events.models.whole:
            if setting.format not in SCALED_FORMATS:
                scaled.restore(model)
                continue
            try:
                self._has_converted |= scaled.convert(model, setting.format, not setting.emulates_format)
            except Unsupported as error:
                raise Refusal(error) from None

    def _noting_compile(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._compiles = True
        return original(*args, **kwargs)


def _scaler_on_the_cpu(original: Any, scaler: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
    """Under CUDA's rules, a scaler for CUDA must work too."""
    original(scaler, "cpu", *args, **kwargs)
