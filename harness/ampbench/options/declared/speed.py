"""Ways to run the same arithmetic faster. Each value makes a comparison of its own."""

from ampbench.options import kinds
from ampbench.options.option import Group, Option
from ampbench.protocols.speed_options import SPEED_OPTIONS

PAGE = "../tasks/faster.md#layout-compilation-and-fused-kernels"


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
