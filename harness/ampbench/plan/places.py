"""Where comparisons run: on one device, on several at once, or as ranks; here or on a cluster."""

from dataclasses import replace
from typing import NamedTuple

from ampbench import plugins
from ampbench.devices import slurm
from ampbench.devices.cpu import FORMATS as CPU_FORMATS
from ampbench.devices.nvidia.cards import any_card
from ampbench.devices.selection import device_names, devices_for_ranks, discover, kind_of, select_devices
from ampbench.errors import UsageError
from ampbench.plan.request import Request
from ampbench.protocols.device import Binding, Device
from ampbench.protocols.precision import FORMATS

CLUSTER_OPTIONS = ("partition", "gpus", "time", "sbatch")


class Place(NamedTuple):
    devices: tuple[Device, ...]  # one for each worker of a cell
    concurrent: bool = False
    nodes: int = 1
    label: str = ""  # tells it from the run's other places

    @property
    def ranks(self) -> int:
        return 1 if self.concurrent else len(self.devices)

    @property
    def ranks_a_node(self) -> int:
        return self.ranks // self.nodes


def choose_places(request: Request) -> tuple[list[Place], str]:
    """With why no accelerator was found, if the run had to settle for the CPU."""
    nodes, counts = request.nodes or 1, request.ranks or (1,)
    if nodes > 1 and not request.ranks:
        counts = (gpu_count(request) or 1,)
    most = max(counts)
    _check(request, nodes * most)
    if request.launcher == "slurm":
        device, no_accelerator = _on_a_cluster(request, most)
        devices = [device] * most
    elif most > 1:
        devices, no_accelerator = devices_for_ranks(request.device, most)
    else:
        devices, no_accelerator = select_devices(request.device)
        return _each_device(devices, request.concurrent), no_accelerator
    places = [
        Place(
            tuple(devices[:count]) * nodes, nodes=nodes, label=f"{count * nodes} ranks" * (count * nodes > 1)
        )
        for count in counts
    ]
    return places, no_accelerator


def gpu_count(request: Request) -> int | None:
    return None if request.gpus is None else int(request.gpus.rpartition(":")[2])


def _check(request: Request, ranks: int) -> None:
    if request.launcher != "slurm":
        given = [name for name in CLUSTER_OPTIONS if getattr(request, name)]
        if given := given + ["nodes"] * ((request.nodes or 1) > 1):
            raise UsageError(f"--{given[0]} needs --launcher slurm.")
    if request.comm_precision and ranks == 1:
        raise UsageError("--comm-precision is for the gradients that ranks exchange. Add --ranks 2 or more.")
    if request.concurrent and (ranks > 1 or request.launcher == "slurm"):
        raise UsageError("--concurrent runs separate models on this machine, without --ranks or --launcher.")


def _each_device(devices: list[Device], concurrent: bool) -> list[Place]:
    if concurrent and len(devices) < 2:
        raise UsageError("--concurrent needs several devices, as in --device cuda:0,cuda:1.")
    places = [Place((device,), label=device.id * (len(devices) > 1)) for device in devices]
    leading = tuple(sorted(devices, key=lambda device: not device.accelerator))
    return places + [Place(leading, concurrent=True, label="concurrent")] * concurrent


def _on_a_cluster(request: Request, ranks: int) -> tuple[Device, str]:
    """A login node's devices say nothing of the others', so only the kind is settled here."""
    name, *others = device_names(request.device)
    if others or ":" in name:
        raise UsageError("Slurm chooses the devices, so --device takes only a kind, such as cuda or cpu.")
    gpus, has_gpus, no_accelerator = gpu_count(request), slurm.has_gpus(request.partition), ""
    if name == "auto":
        name = "cuda" if gpus or (gpus is None and has_gpus) else "cpu"
        no_accelerator = "Slurm lists no GPU in the partition." * (name == "cpu" and gpus is None)
    kind = kind_of(name)
    if kind == "cpu" and gpus:
        raise UsageError("--gpus would hold cards that --device cpu does not use.")
    if kind == "cuda" and gpus and gpus < ranks:
        raise UsageError(f"--ranks {ranks} needs as many GPUs on each node, and --gpus is {gpus}.")
    if kind == "cpu":
        return Device(kind, kind, "the cluster's CPUs", False, 0, CPU_FORMATS), no_accelerator
    formats = dict.fromkeys(("fp64", *FORMATS))
    if kind == "cuda":
        return replace(any_card(13), id=kind, name="the cluster's GPUs", formats=formats), ""
    if here := discover(kind).devices:
        return replace(here[0], id=kind), ""
    bindings = dict.fromkeys(plugins.frameworks, Binding(kind, collectives=kind))
    return Device(kind, kind, f"the cluster's {kind} devices", True, 0, formats, bindings=bindings), ""
