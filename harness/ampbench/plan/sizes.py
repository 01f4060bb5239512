"""A workload's sizes: its own for the device, with whatever --shape and --batch-size change."""

import itertools
from collections.abc import Iterable

from ampbench.errors import UsageError
from ampbench.options import spelling
from ampbench.options.declared.work import BATCH_SIZE, MAX_BATCH_SIZE, PRECISION, SHAPE
from ampbench.options.kinds import SWITCH
from ampbench.options.request import Request
from ampbench.plan.cell import ImageFolder
from ampbench.plan.targets import ChosenTarget
from ampbench.protocols.device import Device
from ampbench.protocols.workload import ShapeValue, Size, Workload


def check_shape_keys(keys: Iterable[str], chosen: list[ChosenTarget]) -> None:
    if any(target.own_file for target in chosen):
        return
    shapes = ({**target.workload.standard.shape, **target.workload.optional_shape} for target in chosen)
    known = dict.fromkeys(key for shape in shapes for key in shape)
    for key in keys:
        if key not in known:
            raise UsageError(f"Unknown --shape key {key!r}. Choose from: {', '.join(known) or 'none'}.")


def shape_axes(request: Request) -> dict[str, list[ShapeValue]]:
    shape = request[SHAPE] or {}
    return {key: value if isinstance(value, list) else [value] for key, value in shape.items()}


def usual_size(request: Request, workload: Workload, devices: list[Device], for_speed: bool) -> Size:
    """Devices are compared at one size, which the slowest must manage."""
    hosts = [device for device in devices if device.on_host]
    if not hosts:
        return workload.standard
    # An emulated format can be 20 times as slow as fp32.
    asked = {spelling.canonical(typed) for typed in request[PRECISION] or ()}
    quick = all(device.native_formats and not asked & device.caveats.keys() for device in hosts)
    return workload.medium if workload.medium and for_speed and quick else workload.small


def sizes_for(request: Request, target: ChosenTarget, size: Size, images: ImageFolder | None) -> list[Size]:
    examples = {**target.workload.optional_shape, **size.shape}
    axes = {
        key: values if target.own_file else [_like(examples[key], key, value) for value in values]
        for key, values in shape_axes(request).items()
        if target.own_file or key in examples
    }
    sizes = []
    for values in itertools.product(*axes.values()):
        shape = {**size.shape, **dict(zip(axes, values, strict=True))}
        if images and "classes" in examples:
            shape["classes"] = max(int(shape.get("classes", examples["classes"])), images.classes)
        if target.workload.check_shape and (problem := target.workload.check_shape(shape)):
            raise UsageError(f"--shape: for {target.name}, {problem}.")
        sizes += [Size(batch_size, shape) for batch_size in request[BATCH_SIZE] or [size.batch_size]]
    return sizes


def _like(default: ShapeValue, key: str, value: ShapeValue) -> ShapeValue:
    if isinstance(default, bool):
        return SWITCH.read(f"--shape {key}", value)
    if isinstance(value, bool):
        value = str(value).lower()
    if isinstance(default, int):
        return spelling.whole_number(f"--shape {key}", value, MAX_BATCH_SIZE)
    if isinstance(default, float) and isinstance(value, str):
        raise UsageError(f"--shape {key} must be a number, not {value!r}.")
    return type(default)(value)
