"""Options for a model that is to be served."""

from ampbench.options import kinds
from ampbench.options.option import Group, Option

MOST_NEW_TOKENS = 4096
SPARSITY = Option(
    "sparsity", kinds.choice(("2:4",)), "Also try each precision with 2 of every 4 linear weights pruned.",
    Group.WORK, see="serving.md#24-sparsity",
)  # fmt: skip
NEW_TOKENS = Option(
    "new_tokens", kinds.whole_number(MOST_NEW_TOKENS), "Tokens to generate after each prompt.", Group.WORK,
    default=32, see="serving.md#generating-text",
)  # fmt: skip
