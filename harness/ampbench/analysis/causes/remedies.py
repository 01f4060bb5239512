"""What to do about a cause, in each framework's own terms."""

from ampbench.plan.cell import Cell

MORE_WORKERS = {
    "torch": "raise DataLoader's num_workers",
    "tensorflow": "map with num_parallel_calls, and end the pipeline with prefetch",
    "mxnet": "raise DataLoader's num_workers",
    "jax": "load in background threads or processes",
}
COMPILE = {
    "torch": "torch.compile (with mode='reduce-overhead' on a GPU)",
    "tensorflow": "XLA (jit_compile=True)",
    "mxnet": "hybridize(static_alloc=True, static_shape=True)",
    "jax": "several steps inside one jit (lax.scan)",
}
ENGAGE = {
    "torch": "Remove autocast(enabled=False) and float64 from those layers.",
    "tensorflow": "Build the layers after the policy is set, and leave their dtype unset.",
    "mxnet": "Call amp.init() before building, and use operators that are on AMP's lists.",
    "jax": "Leave the layers' dtype unset, and do not mix fp32 constants into their inputs.",
}
PAD = "Make the sizes multiples of 8: pad the vocabulary, the classes or the channels."
TRUE_BASELINE = "Nothing is broken. Judge AMP against TF32, which most fp32 code runs on this card already."
COOL = "Improve the card's cooling or, if it is yours to set, raise its power limit."
FIT_THE_CARD = "Lower --batch-size until every precision fits on the card, and measure again."
SHRINK_STATE = (
    "AMP shrinks only activations. To save more, use an optimizer with less state (8-bit, or factored), "
    "shard it, or freeze layers."
)


def loader(cell: Cell, decoding: bool | None, room: bool = True) -> str:
    ours = "workers" in cell.options
    more = "raise --workers" if ours else MORE_WORKERS.get(cell.framework, "add loader workers")
    if decoding is None:
        return f"If the loader is the limit, {more}."
    if not decoding:
        return f"Overlap the waiting: {more}, or move the data to a local disk."
    cheaper = "store the data decoded and resized, or move the preprocessing to a GPU"
    return (
        f"Decode in parallel: {more}. Or {cheaper}."
        if room
        else f"No core is free for more workers, so {cheaper}."
    )


def overhead(framework: str) -> str:
    compiler = COMPILE.get(framework, "a compiler or CUDA graphs")
    return (
        f"Use a larger batch, or cut the cost of each call with {compiler}. Remove read-backs from the step."
    )


def fuse(framework: str) -> str:
    compiler = COMPILE.get(framework, "a compiler") if framework in ("torch", "tensorflow") else "a compiler"
    return f"Speed up the other operators instead: fuse them with {compiler}, or replace the heaviest."


def stay_in_baseline(baseline: str, accelerator: bool) -> str:
    better = (
        "a card with tensor cores for this format"
        if accelerator
        else "a GPU, or a CPU with instructions for the format, such as AMX, AVX512-BF16 or AVX512-FP16"
    )
    return f"Stay in {baseline} on this device. A gain needs {better}."


def leave_alone(accelerator: bool) -> str:
    return f"Stop the other work, or use an idle {'card (see nvidia-smi)' if accelerator else 'machine'}."
