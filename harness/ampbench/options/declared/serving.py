"""Options for a model that is to be served."""

from ampbench.options import kinds
from ampbench.options.option import Option

MOST_NEW_TOKENS = 4096
SPARSITY = Option(
    "sparsity", kinds.choice(("2:4",)), "Also try each precision with 2 of every 4 linear weights pruned.",
    see="../tasks/serving.md#24-sparsity",
)  # fmt: skip
NEW_TOKENS = Option(
    "new_tokens", kinds.whole_number(MOST_NEW_TOKENS), "Tokens to generate after each prompt.",
    default=32, see="../tasks/serving.md#generating-text",
)  # fmt: skip
