"""The options that say where a run is kept. Every study takes them."""

from ampbench.options import kinds
from ampbench.options.option import Option

OUT = Option(
    "out", kinds.path("DIR"), "The run folder, which must be new or empty.", default_text="results/DATE-NAME"
)
RESUME = Option(
    "resume", kinds.SWITCH, "Finish the run in --out, or else the newest unfinished one in results/. "
    "Tries again what was killed, timed out or ran out of memory or disk.",
    see="../tasks/troubleshooting.md#resuming",
)  # fmt: skip
