"""Which devices to use, and how many at once."""

import re

from ampbench.options import kinds, spelling
from ampbench.options.kinds import Kind
from ampbench.options.option import Group, Option
from ampbench.protocols.ranks import COMM_PRECISIONS

MAX_RANKS, MAX_NODES = 64, 256
PAGE = "../tasks/several-devices.md"


def read_devices(flag: str, value: object) -> str:
    """After `cuda:0`, a bare 1 is `cuda:1`."""
    names: list[str] = []
    for typed in spelling.split(value) or [""]:
        name = re.sub(r"^gpu\b", "cuda", typed.lower())
        names.append(f"{names[-1].partition(':')[0]}:{name}" if names and name.isdecimal() else name)
    return ",".join(names)


_ONE = "Where to run, or a plugin's device. Cards have CUDA's numbers, within CUDA_VISIBLE_DEVICES."
DEVICE = Option(
    "device", Kind(read_devices, "auto|cpu|cuda|cuda:N", "Names", repeats=True),
    f"{_ONE} Several are compared.", Group.DEVICES, default_text="AMPBENCH_DEVICE, or the best one present",
    see=PAGE,
)  # fmt: skip
ONE_DEVICE = DEVICE.only_once(help=_ONE, group=None, see="")
CONCURRENT = Option(
    "concurrent", kinds.SWITCH, "Also run a model on each device at the same time.", Group.SEVERAL_WORKERS,
    see=PAGE,
)  # fmt: skip
RANKS = Option(
    "ranks", kinds.several(kinds.whole_number(MAX_RANKS)),
    "Train data-parallel, with this many ranks on each node.", Group.SEVERAL_WORKERS, see=PAGE,
)  # fmt: skip
COMM_PRECISION = Option(
    "comm_precision", kinds.several(kinds.choice(COMM_PRECISIONS)),
    "The format in which ranks exchange gradients.", Group.SEVERAL_WORKERS, see=PAGE,
)  # fmt: skip
NODES = Option(
    "nodes", kinds.whole_number(MAX_NODES), "Train data-parallel over this many Slurm nodes.",
    Group.SEVERAL_WORKERS, default=1, see="../tasks/several-devices.md#slurm-clusters",
)  # fmt: skip
