"""Real images, in place of random batches."""

from ampbench.options import kinds
from ampbench.options.option import Group, Option

MAX_WORKERS, MOST_DEFAULT_WORKERS = 256, 8

DATA = Option(
    "data", kinds.path("DIR"), "Real images, with a subfolder for each class, in place of random ones.",
    Group.DATA, see="../tasks/no-speed-up.md#real-input",
)  # fmt: skip
WORKERS = Option(
    "workers", kinds.whole_number(MAX_WORKERS, least=0), "How many workers decode --data.", Group.DATA,
    default_text=f"one a core, up to {MOST_DEFAULT_WORKERS}",
)  # fmt: skip
PREFETCH = Option(
    "prefetch", kinds.whole_number(MAX_WORKERS), "How many batches each worker reads ahead.", Group.DATA, 2
)
