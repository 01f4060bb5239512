"""A new option. It is copied to options/declared."""

from dataclasses import replace

from ampbench.options import kinds
from ampbench.options.option import Group, Option

SEED = Option(
    "seed",
    kinds.whole_number(1000, least=0),
    "For weights and random batches.",
    Group.WORK,
    default=0,
    adjust=lambda plan, seed: replace(plan, seed=seed),
)
