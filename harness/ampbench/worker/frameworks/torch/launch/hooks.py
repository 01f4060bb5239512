"""Gives a launched script the listeners that it was measured with, and the recorder."""

import atexit
import platform
import sys
from functools import partial
from time import monotonic
from typing import Any, NoReturn

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim import Optimizer

from ampbench.errors import UsageError
from ampbench.messages.flights import Job
from ampbench.messages.scripts import CASTS_REPLACED, OWN, UNCOMPILED
from ampbench.text import printable
from ampbench.worker.data.nesting import arrays_in
from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.adapter import TorchAdapter, set_tf32
from ampbench.worker.frameworks.torch.diagnosis.remedies import ReplacedCasts, make_edits
from ampbench.worker.frameworks.torch.launch.recorder import Recorder
from ampbench.worker.frameworks.torch.scripts.events import Events, Inputs, Listener
from ampbench.worker.frameworks.torch.scripts.hand_updates import ByHand
from ampbench.worker.frameworks.torch.scripts.kept_layers import KeptLayers
from ampbench.worker.frameworks.torch.scripts.outside_amp import OutsideAutocast
from ampbench.worker.frameworks.torch.scripts.outside_scaler import OutsideScaler
from ampbench.worker.frameworks.torch.scripts.own_amp import OwnAmp
from ampbench.worker.frameworks.torch.steppers import AUTOCAST_DTYPES
from ampbench.worker.frameworks.torch.widening import NARROW
from ampbench.worker.replacing import patch
from ampbench.worker.scripts.process import Refusal
from ampbench.worker.scripts.protocols import FIRST_SCALE

COLLECTION_SECONDS = 5.0


class LaunchHooks(Listener):
    """A measured script is looked at first. This one runs only once, so its ways are learnt as it goes."""

    def __init__(self, job: Job) -> None:
        events = self._events = Events(passes_before_hand_update=1)
        self._job, self._kept, self._has_updated = job, KeptLayers(events), False
        self._updates, self._next_collection = 0, 0.0  # when unused models were last let go
        self._autocast = scaler = None
        if job.precision != OWN:
            enforce = partial(set_tf32, job.precision == "tf32")
            self._autocast = OutsideAutocast(events, "cpu", AUTOCAST_DTYPES.get(job.precision), enforce)
            self._autocast.leave_out(job.keep_fp32)
            if job.precision == "fp16" and self._autocast.covers_the_models:
                scaler = OutsideScaler(events, FIRST_SCALE)
        self._amp = self._autocast or OwnAmp(events, "cpu", in_detail=False)
        self._recorder = Recorder(events, job, scaler)
        self._kept.choose(job.keep_fp32)
        events.tell([one for one in (self, self._recorder, self._amp, scaler) if one])

    def install(self) -> None:
        job, dtype = self._job, AUTOCAST_DTYPES.get(self._job.precision, torch.float32)
        for part in (self._events, self._amp, self._recorder):
            part.install()
        if self._autocast:
            set_tf32(job.precision == "tf32")
            patch(torch.amp.GradScaler, "state_dict", internals.state_as_if_on)
        if job.replaces_casts:
            ReplacedCasts(set(NARROW) - {dtype}, dtype).__enter__()  # type: ignore[no-untyped-call]
        if job.edits["lines"]:
            torch.compiler.set_stance("force_eager")  # compiled code has no lines
        make_edits(**job.edits)
        for name in ("spawn", "start_processes") if job.starts_ranks else ():
            patch(torch.multiprocessing, name, _refuse_to_spawn)
        register_module_parameter_registration_hook(self._making_a_weight)
        atexit.register(self._recorder.finish)

    def letting_go(self) -> None:
        self._kept.letting_go()

    def met_a_model(self) -> None:
        collect = self._events.updates > 0 and monotonic() >= self._next_collection
        self._events.forget_the_unused(collect)
        self._updates = self._events.updates
        self._next_collection = monotonic() + COLLECTION_SECONDS if collect else self._next_collection
        self._guess_whether_it_trains()
        try:
            self._kept.met_a_model()
        except Refusal as refusal:
            _refuse(refusal.error)

    def calling(self, model: nn.Module | None, inputs: Inputs) -> Inputs:
        """The script chooses its device, and may try its model out on the CPU before it moves it."""
        self._kept.calling(model, inputs)
        self._guess_whether_it_trains()
        if self._autocast:
            tensors = [next(model.parameters(), None)] if model is not None else arrays_in(inputs)
            used = {tensor.device.type for tensor in tensors if isinstance(tensor, torch.Tensor)}
            used = used or {
                weight.device.type
                for one in self._events.optimizers
                for weight in one.param_groups[0]["params"][:1]
            }
            self._autocast.move_to(next(iter(used - {"cpu"}), "cpu"))
        return inputs

    def starting_backward(self, loss: Any) -> Any:
        """Until the script makes an optimizer, each backward pass is taken to lead to an update by hand."""
        events = self._events
        events.hand_updates.passes = int(all(isinstance(one, ByHand) for one in events.optimizers))
        return loss

    def updating(self, optimizer: Optimizer) -> None:
        if not self._has_updated:
            self._has_updated = True
            try:
                self._kept.require_all()
            except UsageError as error:
                _refuse(error)

    def finished_backward(self) -> None:
        flight = self._recorder.log.flight
        if not flight.build:
            flight.build = {**TorchAdapter.describe_build(), "Python": platform.python_version()}
        flight.script_changes = [
            *(self._autocast.changes if self._autocast else ()),
            *([CASTS_REPLACED] if self._job.replaces_casts else []),
            *([UNCOMPILED] if self._job.edits["lines"] and self._recorder.compiles else []),
        ]

    def _guess_whether_it_trains(self) -> None:
        """With no optimizer and no gradients it infers, and must not be given fp32 copies of its weights."""
        if not self._events.has_differentiated:
            self._events.hand_updates.passes = int(internals.will_be_differentiated())

    def _making_a_weight(self, *_: Any) -> None:
        """A new model may need the room of one that the script has dropped."""
        events = self._events
        if events.updates > self._updates and not events.in_a_model and not events.is_elsewhere():
            self.met_a_model()


def install(job: Job) -> None:
    LaunchHooks(job).install()


def _refuse(reason: object) -> NoReturn:
    """To go on would be to train in another way than was asked for."""
    print(f"Error: {printable(str(reason))}", file=sys.stderr)
    sys.exit(2)


def _refuse_to_spawn(*_: Any, **__: Any) -> NoReturn:
    _refuse("The script starts its ranks itself, so leave out --ranks.")
