"""How cells are timed."""

from dataclasses import replace

from ampbench.options import kinds
from ampbench.options.option import Group, Option

MAX_ROUNDS = 1000

ROUNDS = Option(
    "rounds", kinds.whole_number(MAX_ROUNDS), "More rounds narrow the interval, and one gives none.",
    Group.TIMING, default_text="3 on a GPU, 4 to 40 on a CPU", see="method.md#defaults-on-a-cpu",
)  # fmt: skip
SECONDS = Option(
    "seconds", kinds.SECONDS, "How long each precision is timed in each round.", Group.TIMING,
    default_text="5 on a GPU, which is also the least; at most 2 on a CPU",
)  # fmt: skip
WARMUP = Option(
    "warmup", kinds.SECONDS, "The least warm-up.", Group.TIMING, default_text="a quarter of --seconds",
    adjust=lambda plan, seconds: replace(plan, warmup=seconds),
)  # fmt: skip
SCHEDULE = Option(
    "schedule", kinds.choice(("auto", "turns", "alone")), "Whether a round's workers take turns.",
    Group.TIMING, default_text="alone on a GPU or with a live loader", see="method.md#rounds",
    adjust=lambda plan, schedule: replace(plan, schedule=schedule),
)  # fmt: skip
NO_AUDIT = Option(
    "no_audit", kinds.SWITCH,
    "Only time. Leaves out engagement, numerics, and the counts of parameters and MACs.", Group.TIMING,
    adjust=lambda plan, _: replace(plan, audit=False),
)  # fmt: skip
WITHIN = Option(
    "within", kinds.PERCENT, "Add rounds until each interval's half-width is this small.",
    see="method.md#stopping-when-narrow", handed_on=False,
)  # fmt: skip
BUDGET = Option("budget", kinds.SECONDS, "When --within gives up.", default=600.0, handed_on=False)
