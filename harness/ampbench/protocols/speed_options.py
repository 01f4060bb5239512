"""Speed options: ways to run the same arithmetic faster, which apply to the baseline and to AMP alike."""

SWITCH = ("off", "on")
SPEED_OPTIONS = {
    "layout": ("nchw", "nhwc"),
    "compile": (*SWITCH, "graphs"),
    "fused_optimizer": SWITCH,
    "fused_attention": SWITCH,
    "pinned": SWITCH,
}
ACCELERATOR_ONLY = {("compile", "graphs"), ("pinned", "on")}
