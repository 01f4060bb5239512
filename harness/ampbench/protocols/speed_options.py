"""Speed options: ways to run the same arithmetic faster, which apply to the baseline and to AMP alike."""

SWITCH = ("off", "on")
SPEED_OPTIONS = {
    "layout": ("nchw", "nhwc"),
    "compile": (*SWITCH, "graphs"),
    "fused_optimizer": SWITCH,
    "fused_attention": SWITCH,
    "pinned": SWITCH,
    "keep_freed_memory": SWITCH,
}
# These are variables of the process, so every framework has them. With the first, glibc keeps a large buffer
# that is freed, and need not map it again at the next step.
PROCESS_OPTIONS = {"keep_freed_memory": {"MALLOC_TRIM_THRESHOLD_": str(2**40), "MALLOC_MMAP_MAX_": "0"}}
ACCELERATOR_ONLY = {("compile", "graphs"), ("pinned", "on")}
