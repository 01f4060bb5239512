"""Jobs on a Slurm cluster."""

import math
import re
from collections.abc import Mapping
from typing import Any

from ampbench.errors import UsageError
from ampbench.options import kinds, spelling
from ampbench.options.declared.devices import MAX_RANKS
from ampbench.options.kinds import Kind
from ampbench.options.option import Group, Option

MAX_MINUTES = 365 * 24 * 60
OWN_SBATCH_OPTIONS = {
    **{name: f"Use --{name}." for name in ("partition", "time", "nodes", "gpus")},
    "gpus-per-node": "Use --gpus.",
    **dict.fromkeys(
        ("job-name", "output", "error", "array", "ntasks", "ntasks-per-node", "signal", "requeue", "wait"),
        "ampbench needs it to follow its jobs.",
    ),
}


def _partition(flag: str, value: object) -> str:
    names = spelling.split(value)
    if not names or not all(re.fullmatch(r"\w[\w.+-]*", name) for name in names):
        raise UsageError(f"{flag} takes a partition's name, not {str(value)!r}.")
    return ",".join(names)


def _gpus(flag: str, value: object) -> str:
    kind, colon, count = str(value).strip().rpartition(":")
    if colon and not re.fullmatch(r"\w[\w.-]*", kind):
        raise UsageError(f"{flag} takes N or TYPE:N, such as a100:4, not {str(value)!r}.")
    return f"{kind}{colon}{spelling.whole_number(flag, count, MAX_RANKS, least=0)}"


def _minutes(flag: str, value: object) -> int:
    """Slurm reads 1:30 as 90 seconds and people as 90 minutes, so that is refused."""
    text = str(value).strip().lower()
    total = 0.0
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(m|min|h|d|)", text):
        total = float(match[1]) * {"h": 60, "d": 1440}.get(match[2], 1)
    elif match := re.fullmatch(r"(?:(\d{1,3})-)?(\d{1,4}):(\d\d):(\d\d)", text):
        units = (1440, 60, 1, 1 / 60)
        total = sum(int(part or 0) * unit for part, unit in zip(match.groups(), units, strict=True))
    if not 0 < total <= MAX_MINUTES:
        raise UsageError(f"{flag} takes minutes, a form such as 2h, or [DAYS-]HH:MM:SS, not {str(value)!r}.")
    return math.ceil(total)


def _sbatch(flag: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        value = [key if item is True else f"{key}={item}" for key, item in value.items()]
    options = []
    for typed in map(str, spelling.as_list(value)):
        if not (match := re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(?:\s*=\s*(\S.*))?", typed.strip())):
            raise UsageError(f"{flag} takes OPTION or OPTION=VALUE, such as account=lab, not {typed!r}.")
        name = match[1].replace("_", "-")
        if name in OWN_SBATCH_OPTIONS:
            raise UsageError(f"{flag} cannot set {name}. {OWN_SBATCH_OPTIONS[name]}")
        options.append(f"{name}={match[2]}" if match[2] else name)
    return tuple(options)


LAUNCHER = Option(
    "launcher", kinds.choice(("local", "slurm")), "slurm submits a job for each comparison.", Group.CLUSTER,
    default="local", see="../tasks/several-devices.md#slurm-clusters",
)  # fmt: skip
PARTITION = Option(
    "partition", Kind(_partition, "NAME"), "Where jobs go.", Group.CLUSTER, default_text="Slurm's own"
)
GPUS = Option(
    "gpus", Kind(_gpus, "[TYPE:]N", "int | str"), "The cards to hold on each node.", Group.CLUSTER,
    default_text="one a rank, if the partition has any",
)  # fmt: skip
TIME = Option(
    "time", Kind(_minutes, "TIME", "int | str"), "Each job's limit: minutes, 2h or [DAYS-]HH:MM:SS.",
    Group.CLUSTER, 30,
)  # fmt: skip
SBATCH = Option(
    "sbatch", Kind(_sbatch, "OPTION=VALUE", "Mapping[str, object] | Names", repeats=True, words=list),
    "Any other option of sbatch, as in account=lab.", Group.CLUSTER, may_hold_secrets=True,
)  # fmt: skip
