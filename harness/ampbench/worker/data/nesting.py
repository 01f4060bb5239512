"""Finds and replaces the arrays inside a batch or an output, and leaves its structure as it is."""

import copy
import math
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

from ampbench.protocols.auditable import Batch


def is_array(value: Any) -> bool:
    """Only arrays of numbers count, and not numpy's arrays of text or of objects."""
    return hasattr(value, "shape") and getattr(getattr(value, "dtype", None), "kind", "f") not in "OSU"


def is_packed(value: Any) -> bool:
    """Whether it is PyTorch's PackedSequence."""
    return isinstance(value, tuple) and hasattr(value, "batch_sizes")


def members(value: Any) -> Mapping[Any, Any] | None:
    """Gives what a container holds, by key, index or field, and None for anything else."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, (tuple, list)):
        # A PackedSequence's second member, its batch sizes, must stay on the host as it is.
        return {index: item for index, item in enumerate(value) if index != 1 or not is_packed(value)}
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace) else None


def map_arrays(function: Callable[[Any], Any], value: Any, others: Callable[[Any], Any] | None = None) -> Any:
    """`others` is applied to whatever is neither an array nor a container."""
    if is_array(value):
        return function(value)
    if (inside := members(value)) is None:
        return others(value) if others else value
    mapped = {key: map_arrays(function, item, others) for key, item in inside.items()}
    if isinstance(value, (tuple, list)):
        items = [mapped.get(index, item) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping) and (type(value) is dict or not isinstance(value, MutableMapping)):
        return mapped
    changed = copy.copy(value)
    for key, item in mapped.items():
        if isinstance(changed, MutableMapping):
            changed[key] = item
        else:
            object.__setattr__(changed, key, item)
    return changed


def converted(function: Callable[[Any], Any], batch: Batch) -> Batch:
    args, kwargs, targets = map_arrays(function, batch[:3])
    return batch._replace(args=args, kwargs=kwargs, targets=targets)


def arrays_in(value: Any) -> list[Any]:
    if is_array(value):
        return [value]
    return [array for item in (members(value) or {}).values() for array in arrays_in(item)]


def outputs_are_finite(outputs: Any, read: Callable[[Any], Any]) -> bool:
    """Each is judged by its maximum, which shows NaN and +inf and passes a mask's -inf."""
    return all(math.isfinite(read(output).max()) for output in arrays_in(outputs) if math.prod(output.shape))
