"""How the work is made ready: speed options, real images in place of random batches, and serving."""

from ampbench.options import kinds
from ampbench.options.option import Group, Option
from ampbench.protocols.speed_options import SPEED_OPTIONS

PAGE = "../tasks/faster.md#layout-compilation-and-fused-kernels"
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
MOST_NEW_TOKENS = 4096
SPARSITY = Option(
    "sparsity", kinds.choice(("2:4",)), "Also try each precision with 2 of every 4 linear weights pruned.",
    see="../tasks/serving.md#24-sparsity",
)  # fmt: skip
NEW_TOKENS = Option(
    "new_tokens", kinds.whole_number(MOST_NEW_TOKENS), "Tokens to generate after each prompt.",
    default=32, see="../tasks/serving.md#generating-text",
)  # fmt: skip


def _speed_option(name: str, help: str) -> Option[tuple[str, ...]]:
    kind = kinds.several(kinds.choice(SPEED_OPTIONS[name]))
    return Option(name, kind, help, Group.SPEED, default_text="as written", see=PAGE, per_workload=True)


LAYOUT = _speed_option("layout", "The order of images and kernels in memory.")
COMPILE = _speed_option("compile", "Use torch.compile (graphs: with CUDA graphs), XLA, or static allocation.")
FUSED_OPTIMIZER = _speed_option("fused_optimizer", "Update the weights in one kernel.")
FUSED_ATTENTION = _speed_option("fused_attention", "Compute attention in one kernel.")
PINNED = _speed_option("pinned", "Copy live batches from pinned memory, without blocking.")
KEEP_FREED_MEMORY = _speed_option("keep_freed_memory", "Have glibc keep the memory that a step frees.")
TUNED = Option(
    "tuned", kinds.SWITCH,
    "Try the speed options and larger batches, and keep the fastest for each precision.",
    see="../tasks/faster.md#letting-ampbench-choose", handed_on=False,
)  # fmt: skip
