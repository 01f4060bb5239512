"""`ampbench sweep`: searches batch sizes with one round each, then measures the best ones afresh."""

import re

from ampbench.errors import UsageError
from ampbench.options import select
from ampbench.options.declared.devices import ONE_DEVICE
from ampbench.options.declared.timing import SCHEDULE
from ampbench.options.declared.work import BATCH_SIZE, CONTROL
from ampbench.options.kinds import Kind
from ampbench.options.option import Group, Option
from ampbench.studies.study import Study


def _bytes(flag: str, typed: object) -> int:
    if match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?)(b?))?", str(typed).strip().lower()):
        base = 1000 if match[4] and not match[3] else 1024
        if (size := round(float(match[1]) * base ** " kmgt".index(match[2] or " "))) >= 2**24:
            return int(size)
    raise UsageError(f"{flag} must be a size of 16 MiB or more, such as 4GiB, not {str(typed)!r}.")


MEMORY_CAP = Option(
    "memory_cap",
    Kind(_bytes, "SIZE", "int | str"),
    "For a worker on the CPU, as in 4GiB.",
    default_text="half the memory",
)
_BATCH_SIZE = BATCH_SIZE.changed(help="Try just these sizes.", default_text="a search")

STUDY = Study(
    "sweep",
    "Find each precision's largest and fastest batch size, and the gain at equal and at best batch.",
    select(
        Group.WORK,
        _BATCH_SIZE,
        ONE_DEVICE,
        Group.TIMING,
        Group.SPEED,
        Group.DATA,
        MEMORY_CAP,
        without=[CONTROL, SCHEDULE],
    ),
    position=6,
    procedure=f"{__name__}.conduct:SweepProcedure",
    analysis=f"{__name__}.results:SweepAnalysis",
    view=f"{__name__}.view:SweepView",
)
