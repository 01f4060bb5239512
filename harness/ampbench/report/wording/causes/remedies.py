"""What to do about a cause of slowness, in each framework's own terms."""

from typing import NamedTuple

from ampbench.analysis.causes.lines import Pair
from ampbench.analysis.result import Cause, CellResult
from ampbench.analysis.ruling_out import COMPILING, LARGER_BATCH
from ampbench.figures import times
from ampbench.messages.experiments import HOST, OPTIMIZER, TRANSFER, Copied
from ampbench.messages.scripts import OWN
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.report.wording.scaled import ONLY_LINEAR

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
    "tensorflow": "Build the layers after the policy is set, and leave their dtype unset.",
    "mxnet": "Call amp.init() before building, and use operators that are on AMP's lists.",
    "jax": "Leave the layers' dtype unset, and do not mix fp32 constants into their inputs.",
}
ALWAYS = {
    "outside-the-steps": "Make that work cheaper, or do it less often.",
    "small-batch": "Use a larger batch.",
    "misaligned": "Make the sizes multiples of 8: pad the vocabulary, the classes or the channels.",
    "tf32-baseline": "Nothing is broken. Judge AMP against TF32, which most fp32 code runs on this "
    "card already.",
    "throttled": "Improve the card's cooling or, if it is yours to set, raise its power limit.",
    "gpu-unused": "Run ampbench doctor with the command's interpreter, or name the card that it uses with "
    "--device.",
    "memory-spill": "Lower --batch-size until every precision fits on the card, and measure again.",
    "more-memory": "Memory outside tensors is mostly kernels' caches and workspaces. Use fewer distinct "
    "input shapes, or a newer PyTorch.",
    "growing-memory": "Find the list, cache or history that grows at every step, and bound it.",
    "memory-not-activations": "AMP shrinks only activations. To save more, use an optimizer with less state "
    "(8-bit, or factored), shard it, or freeze layers.",
}
CAST_LESS = "Cast less: use a larger batch, or keep runs of layers in one type."
FROM_FLOAT64 = "Autocast leaves float64 as it is, so hold those layers and their inputs in float32."
COMMUNICATE_LESS = "Use a larger batch, accumulate gradients under no_sync(), or use a faster link."

NOTHING_HELPED = "What ampbench tried there did not help, so make that work cheaper, or do less of it."


class Choice(NamedTuple):
    sentence: str
    change: str = ""  # the kind of change that puts it to the test


def remedy(cause: Cause, result: CellResult) -> str:
    return " ".join(dict.fromkeys(choice.sentence for choice in advised(cause, result))) or NOTHING_HELPED


def advised(cause: Cause, result: CellResult) -> list[Choice]:
    """It leaves out any change that was tried and ruled out."""
    ruled_out = {tried.change for tried in cause.tried if tried.is_ruled_out} | result.ruled_out
    return [choice for choice in _choices(cause, result) if choice.change not in ruled_out]


def _choices(cause: Cause, result: CellResult) -> list[Choice]:
    cell, baseline = result.cell, cause.facts["baseline"]
    match cause.id, cause.facts:
        case "fp32-arithmetic", {"wide": wide} if wide.largest.dtype == "float64":
            return [Choice(FROM_FLOAT64)]
        case "fp32-arithmetic", facts:
            start = "On a device that has fast kernels, run" if facts.get("no_fast_path") else "Run"
            text = f"{start} that arithmetic in {cell.format}: put it under autocast, or cast its operands."
            return [Choice(text, "into-autocast")]
        case "slow-operator", {"slow": slow}:
            return [choice for pair in slow for choice in _for_an_operator(pair, result, baseline)]
        case "slow-line", {"lines": pairs}:
            return _for_a_line(pairs[0])
        case ("costly-cast", {"held": held}) | ("more-memory", {"larger": [(held, _), *_]}) if held.copied:
            return [_for_copies(held.copied, result)]
        case "more-memory", {"larger": _}:
            return [Choice(f"Keep that line in {baseline}, or recompute it with checkpointing.")]
        case "host-bound" | "small-batch", _ if cell.mode == "solve":
            return [Choice("Solve a larger system.")]
        case "host-bound", facts if "better_threads" not in facts:
            compiler = COMPILE.get(cell.framework, "a compiler or CUDA graphs")
            compiling = Choice(f"Cut the cost of each call with {compiler}.", COMPILING)
            is_compiled = cell.options.get("compile", "off") != "off"
            return [
                Choice(ALWAYS["small-batch"], LARGER_BATCH),
                Choice("Remove graph breaks from the step.") if is_compiled else compiling,
                Choice("Remove read-backs from the step."),
            ]
        case "little-matmul", _:
            compiler = COMPILE[cell.framework] if cell.framework in ("torch", "tensorflow") else "a compiler"
            fusing = [Choice(f"Fuse them with {compiler}.", COMPILING)]
            return [
                Choice("Speed up the other operators instead, and replace the heaviest if you can."),
                *(fusing if cell.options.get("compile", "off") == "off" else ()),
            ]
        case "small-batch" | "communication-bound", _:
            return [Choice(_untried(cause, result), LARGER_BATCH)]
    return [Choice(_untried(cause, result))]


def _untried(cause: Cause, result: CellResult) -> str:
    cell, baseline, on_card = result.cell, cause.facts["baseline"], cause.facts["on_card"]
    more_workers = (
        "raise --workers"
        if "workers" in cell.options
        else MORE_WORKERS.get(cell.framework, "add loader workers")
    )
    cheaper = "store the data decoded and resized, or move the preprocessing to a GPU"
    match cause.id, cause.facts:
        case "input-bound", {"decoding": True, "cores_are_full": True}:
            return f"No core is free for more workers, so {cheaper}."
        case "input-bound", {"decoding": True}:
            return f"Decode in parallel: {more_workers}. Or {cheaper}."
        case "input-bound", {"decoding": False}:
            return f"Overlap the waiting: {more_workers}, or move the data to a local disk."
        case "input-bound", _:
            return f"If the loader is the limit, {more_workers}."
        case "host-bound", {"better_threads": count}:
            return f"Set OMP_NUM_THREADS={count}, and remove any call that sets the number of threads."
        case "communication-bound", _ if result.scaling.comm_bytes_saved:
            return COMMUNICATE_LESS
        case "communication-bound", {"compression_gains": gains}:
            return f"{_on_compression(gains, result)} {COMMUNICATE_LESS}"
        case "contended", _:
            return f"Stop the other work, or use an idle {'card (see nvidia-smi)' if on_card else 'machine'}."
        case "not-engaged", _ if cell.precision == "fp16-graph":
            return "The rewrite needs a GPU from Volta on, and no XLA. Use the Keras policy instead: -p fp16."
        case "not-engaged", _:
            return how_to_engage(result)
        case "no-fast-path", _:
            cpu = "a GPU, or a CPU with instructions for the format, such as AMX, AVX512-BF16 or AVX512-FP16"
            better = "a card with tensor cores for this format" if on_card else cpu
            return f"Stay in {baseline} on this device. A gain needs {better}."
        case "growing-memory", {"is_cached": True}:
            return (
                "Autocast keeps its copy of each tensor that requires a gradient until its outermost block "
                "ends. Open that block inside the loop, round each forward pass."
            )
        case "growing-memory", {"held": _}:
            return (
                "Something keeps those tensors from step to step, such as a list, or a sum that is still "
                "part of the graph. Keep only .item() or a detached copy on the CPU, or run that under "
                "no_grad()."
            )
    return ALWAYS[cause.id]


def _for_an_operator(pair: Pair, result: CellResult, baseline: str) -> list[Choice]:
    if pair.own.copied or pair.own.largest.kind == "cast":
        return [_for_copies(pair.own.copied, result)]
    return [
        Choice(f"Keep {pair.name} in {baseline}.", "out-of-autocast"),
        Choice("Another release of the framework may have a faster kernel for it."),
    ]


def _for_copies(copied: Copied | None, result: CellResult) -> Choice:
    cell = result.cell
    if not copied:
        return Choice(CAST_LESS, LARGER_BATCH)
    if copied.is_expanded:
        text = "Give the operator the tensor itself to broadcast, and not an expanded view of it."
        return Choice(text, "broadcast")
    if copied.is_widened and copied.times == 1:
        return Choice(f"Leave that tensor in {cell.format}, or widen it to fp32 a piece at a time.")
    if copied.name and (cell.mode != "train" or not copied.is_trained):
        text = f"Convert the weights that are not trained to {cell.format} once, so that no call casts them."
        return Choice(text, "16-bit-weights")
    if copied.name and copied.times > 1 and cell.runs_as == OWN:
        text = "Leave autocast's cache on, and use one autocast block for the whole forward pass."
        return Choice(text, "cast-cache")
    if copied.times > 1:
        return Choice("Cast that tensor once, with .to(torch.get_autocast_dtype(device)), and use the copy.")
    if copied.name:
        text = "Autocast needs a 16-bit copy of each trained weight. A larger batch outweighs those."
        return Choice(text, LARGER_BATCH)
    return Choice(CAST_LESS, LARGER_BATCH)


def _for_a_line(pair: Pair) -> list[Choice]:
    operator = pair.own.largest
    if operator.name == TRANSFER:
        return [Choice("Copy less between the host and the GPU, or pin the memory and pass non_blocking.")]
    if pair.own.waits >= 1 and operator.kind == HOST:
        return [Choice("Leave the values on the GPU, and read them back rarely and all at once.")]
    if operator.origin.phase == OPTIMIZER and operator.kind != HOST:
        return [
            Choice(
                "AMP does not speed up the optimizer, which counts for less with a larger batch.",
                LARGER_BATCH,
            ),
            Choice("A fused optimizer may be faster.", "fused-optimizer"),
        ]
    if operator.kind == HOST:
        return [Choice("AMP cannot speed that line up. Remove it, make it cheaper, or run it less often.")]
    return [
        Choice("AMP does not speed that work up, so do less of it."),
        Choice("torch.compile may fuse it.", COMPILING),
    ]


def how_to_engage(result: CellResult) -> str:
    """It names only what the audit saw."""
    if result.cell.framework != "torch":
        return ENGAGE.get(result.cell.framework, "Let those layers run in the format.")
    if result.used_no_amp:
        return "Find why the script does not reach torch.autocast with enabled=True for this device."
    if result.cell.format in SCALED_FORMATS:
        return ONLY_LINEAR
    if any(operator.dtype == "float64" for operator in result.engagement.arithmetic.operators):
        return FROM_FLOAT64
    return (
        "See whether autocast is off round those layers. If it is on, it has no rule for their operators, as "
        "with sparse products."
    )


def _on_compression(gains: dict[str, float] | None, result: CellResult) -> str:
    """`gains` has each format that was faster and sound. It is None if none was tried."""
    if gains is None:
        wire = "fp16" if "bf16" in result.ruled_out else "bf16"
        return f"AMP does not shrink gradients, so compress them: try --comm-precision {wire}."
    if not gains:
        return "Compression showed no sound gain."
    best = max(gains, key=gains.__getitem__)
    return f"Compress the gradients: {best} gave {times(gains[best])}."
