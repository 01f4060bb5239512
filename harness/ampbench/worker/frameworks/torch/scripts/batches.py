"""Learns from a script's first steps how to count its samples, or that they cannot be counted for sure."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from ampbench.errors import TaskError
from ampbench.messages.scripts import ScriptSurvey
from ampbench.protocols.task import Task
from ampbench.worker.data.counting import Count, SampleCounter, count_tokens
from ampbench.worker.data.nesting import arrays_in
from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.recipes import unwrapped
from ampbench.worker.frameworks.torch.scripts.events import Events, Inputs, Listener
from ampbench.worker.replacing import patch

SEQUENCE_LAYERS = (nn.RNNBase, nn.MultiheadAttention)
MOST_CALLS_ON_A_BATCH = 2  # of one model. More may be on one sample each, or on one moment of a sequence


class Call(NamedTuple):
    model: nn.Module | None
    first_input: Any
    counts: list[int | None]  # along the inputs' first and second axes
    own_count: int | None  # that of those which the model itself treats as its batch
    takes_token_ids: bool


def counted(inputs: Inputs, axis: int, expected: int | None) -> Count | None:
    try:
        counter = SampleCounter(Task(None, (), batch_size=expected, batch_axis=axis))
        return counter.count(None, [*inputs[0], *inputs[1].values()], None)
    except TaskError:
        return None


def tokens_in(model: nn.Module | None, inputs: Inputs) -> int:
    """Counts them without their padding."""
    args, kwargs = inputs
    named = {**args[0], **kwargs} if args and isinstance(args[0], Mapping) else dict(kwargs)
    ids = named.setdefault("input_ids", arrays_in(inputs)[0])
    if (padding := next((table.padding_idx for table in _tables(model)), None)) is not None:
        named.setdefault("attention_mask", ids != padding)
    return count_tokens(Task(_bare(model), ()), named)


def _bare(model: nn.Module | None) -> nn.Module | None:
    """A compiled model raises when it is asked whether it is true."""
    return None if model is None else unwrapped(model)


class BatchSurvey(Listener):
    """A count stands only on evidence: a loader's batch size, or what the model does with an axis."""

    def __init__(self, events: Events) -> None:
        self._events, self._watching = events, ExitStack()
        self._inputs: Inputs = (), {}
        self._sequence_batches: list[int] = []
        self._loader_of: dict[int, DataLoader[Any]] = {}  # by the id of its iterator
        self._draws: Counter[DataLoader[Any]] = Counter()
        self._loaders: dict[DataLoader[Any], None] = {}  # that have given a batch
        self._passes: list[list[Call]] = [[]]  # the calls before each backward pass of this step
        self._first_call: Call | None = None
        self._last_step: tuple[list[list[Call]], Counter[DataLoader[Any]]] | None = None

    def install(self) -> None:
        patch(internals.LoaderIterator, "__init__", self._reading)
        patch(internals.LoaderIterator, "__next__", self._drawing)

    def getting_ready(self) -> None:
        self._passes = [[]]

    def calling(self, model: nn.Module | None, inputs: Inputs) -> Inputs:
        self._inputs, self._sequence_batches = inputs, []
        for layer in model.modules() if model is not None else ():
            if isinstance(layer, SEQUENCE_LAYERS):
                self._watching.enter_context(layer.register_forward_pre_hook(self._entering_sequence_layer))
        return inputs

    def called(self, model: nn.Module | None, outputs: Any) -> Any:
        self._watching.close()
        call = self._described(model, outputs)
        self._first_call = self._first_call or call
        if internals.will_be_differentiated():
            self._passes[-1].append(call)
        return outputs

    def finished_backward(self) -> None:
        self._passes.append([])

    def updated(self, optimizer: Optimizer, skipped: bool) -> None:
        if self._events.is_leading(optimizer):
            passes = [calls for calls in self._passes if calls]
            if passes and not self._last_step:
                self._first_call = passes[0][0]
            self._last_step, self._passes, self._draws = (passes, self._draws), [[]], Counter()

    def learnt(self, known: ScriptSurvey, trains: bool) -> ScriptSurvey:
        """The first batch gives the size, since a later one may be an epoch's short last one."""
        passes, draws = self._last_step if trains and self._last_step else ([], Counter())
        if not (first := self._first_call):
            return known
        sizes = {_batch_size(loader): loader for loader in self._loaders if (_batch_size(loader) or 0) > 1}
        size = next((count for count in first.counts if count in sizes), None)
        loader = sizes[size] if size else next(iter(draws or self._loaders), None)
        if not sizes and (passes or not trains) and all(_agree(calls) for calls in passes):
            size = first.own_count
        drawn = draws[loader] if loader else 0
        accumulates = _accumulates(passes) and drawn in (0, len(passes))
        return replace(
            known,
            batch_size=size if accumulates or drawn <= 1 else None,
            batch_axis=first.counts.index(size) if size else 0,
            accumulates=accumulates,
            takes_token_ids=first.takes_token_ids,
            epoch_steps=_length(loader) // max(drawn, 1) or None,
        )

    def _described(self, model: nn.Module | None, outputs: Any) -> Call:
        sizes = [size for loader in self._loaders if (size := _batch_size(loader))]
        found = [counted(self._inputs, axis, sizes[-1] if sizes else None) for axis in (0, 1)]
        counts = [count.samples if count else None for count in found]
        first = next((array for array in arrays_in(self._inputs) if len(array.shape)), None)
        shapes = [
            output.shape for output in arrays_in(outputs) if torch.is_tensor(output) and not output.is_nested
        ]
        if self._sequence_batches:
            own = self._sequence_batches[0] if self._sequence_batches[0] in counts else None
        elif torch.is_tensor(first) and first.dim() == 1 and first.is_floating_point():
            own = None  # one sample's features, or one number for each sample
        else:
            leading = [shape[0] for shape in shapes if shape]
            is_kept = counts[0] and (not leading or any(size % counts[0] == 0 for size in leading))
            own = counts[0] if is_kept else None
        return Call(model, first, counts, own, self._takes_token_ids(model, first, shapes))

    def _takes_token_ids(self, model: nn.Module | None, first: Any, output_shapes: list[torch.Size]) -> bool:
        """Whole numbers may also be a table's categories, so the model must treat them as a sequence."""
        args, kwargs = self._inputs
        if "input_ids" in kwargs or (args and isinstance(args[0], Mapping) and "input_ids" in args[0]):
            return True
        if not torch.is_tensor(first) or first.dim() != 2 or first.dtype not in (torch.int32, torch.int64):
            return False
        vocabularies = {table.num_embeddings for table in _tables(model)}
        return bool(vocabularies) and (
            bool(self._sequence_batches)
            or getattr(_bare(model), "main_input_name", None) == "input_ids"
            or any(len(shape) > 1 and shape[-1] in vocabularies for shape in output_shapes)
        )

    def _entering_sequence_layer(self, layer: Any, args: Any) -> None:
        if args and torch.is_tensor(args[0]) and not args[0].is_nested:
            self._sequence_batches.append(
                args[0].shape[0 if layer.batch_first else 1] if args[0].dim() == 3 else 0
            )

    def _reading(self, original: Any, iterator: Any, loader: DataLoader[Any]) -> None:
        original(iterator, loader)
        self._loader_of[id(iterator)] = loader

    def _drawing(self, original: Any, iterator: Any) -> Any:
        batch = original(iterator)
        if (loader := self._loader_of.get(id(iterator))) is not None:
            self._draws[loader] += 1
            self._loaders[loader] = None
        return batch


def _agree(calls: list[Call]) -> bool:
    """Whether the calls before one backward pass are all on one batch."""
    repeats = max(Counter(call.model for call in calls).values())
    return repeats <= MOST_CALLS_ON_A_BATCH and all(calls[0].own_count in call.counts for call in calls)


def _accumulates(passes: list[list[Call]]) -> bool:
    """A GAN's passes call different models, and those of L-BFGS or SAM are all on one batch."""
    models = {tuple(call.model for call in calls) for calls in passes}
    inputs = {id(calls[0].first_input) for calls in passes}
    return len(passes) > 1 and len(models) == 1 and len(inputs) == len(passes)


def _tables(model: nn.Module | None) -> list[nn.Embedding]:
    return [layer for layer in (() if model is None else model.modules()) if isinstance(layer, nn.Embedding)]


def _batch_size(loader: DataLoader[Any]) -> int | None:
    return loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)


def _length(loader: DataLoader[Any] | None) -> int:
    try:
        return len(loader)  # type: ignore[arg-type]
    except TypeError:  # no loader, or a stream
        return 0
