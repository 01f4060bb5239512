"""What each column means, for a reader who has no manual."""

from collections.abc import Iterable, Mapping

# By the start of a heading. The longest that fits is used, and an empty meaning needs no words.
MEANINGS = {
    **dict.fromkeys(("Status", "Batch", "Device", "Temperature", "Parameters"), ""),
    "Samples/s": "Samples a second. Data loading counts, except beside an inference engine.",
    "Samples/s alone": "The device's samples a second while the others are idle.",
    "At once": "The device's samples a second while all the devices run.",
    "Loss (95%)": "The share of its speed that the device loses by sharing, with its 95% interval.",
    "Steps/s": "Steps a second, data loading included.",
    "Solves/s": "",
    "Tokens/s": "Tokens a second, without padding. In generation, only new tokens count.",
    "Time to solution": "For the factorisation and the refinement together.",
    "Speed-up": (
        "Speed as a multiple of the baseline's, so above 1x is faster. The bracket is the 95% interval."
    ),
    "Of the steps alone": "The speed-up of the model's forward passes, backward passes and updates.",
    "Outside the steps": "The share of the time for all else: loading, evaluation, logging, checkpoints.",
    "Over ": "Speed as a multiple of that row's, with its 95% interval.",
    "Memory": "The peak while timed.",
    "Memory (host RSS)": "The peak while timed. Host RSS includes Python and the framework, which no "
    "precision shrinks.",
    "GPU": "The share of the time in which a kernel was running.",
    "CPU": "CPU use, where 100% is one busy core.",
    "J/sample": "The device's energy for one sample, in joules.",
    "Latency": "The time of one call that is waited for. 99 calls in 100 are faster than the p99.",
    "First token": "The median time from a prompt to its first new token.",
    "Weights": "The size of the model's weights, as they are held.",
    "Export": "The time taken to export the model to ONNX, once.",
    "Calibration": "The time taken to quantise the graph or convert it to 16 bits, once.",
    "Engine build": "The time taken to build the engine from the graph, once.",
    "Numbers": (
        "Against the baseline: ok, drift (a notable error), broken (NaN or a gross error), or inconclusive."
    ),
    "In low precision": (
        "The share of the matmul, convolution and attention arithmetic that really ran in this precision."
    ),
    "On tensor cores": "The share of the GPU's time spent in tensor-core kernels.",
    "Output error": (
        "How far the outputs are from the baseline's, relative to their size, on the same weights and "
        "batches."
    ),
    "Same predictions": "The share of top classes or tokens that match the baseline's.",
    "Metric": "The task's own metric. Higher is better.",
    "Gradient cosine": "How well the gradient's direction matches the baseline's. 1 is the same direction.",
    "Gradient size": "The gradient's norm as a multiple of the baseline's. It should be near 1x.",
    "Gradient underflow": "The share of gradient values that are 0 here but not in the baseline.",
    "Loss": "The training loss on the batches that were checked.",
    "Headroom": "How many times larger the largest activation could get before it overflows the format.",
    "Iterations": "The refinement steps that were needed to reach fp64's accuracy.",
    "GMRES iterations": "Those of the iterations that used GMRES, because plain refinement had stalled.",
    "Backward error": "The residual, relative to the matrix and the solution. fp64 reaches about 1e-16.",
    "Forward error": "How far the solution is from the true one, relative to its size.",
    "Refinement share": "The share of the time to solution that refinement takes.",
    "Factor bytes": "The size of the L and U factors.",
    "One rank alone": "Samples a second of one rank with the others idle.",
    "Scaling": "The total speed as a share of as many times one rank's, with its 95% interval.",
    "Communicating": "The share of a step spent exchanging gradients, with its 95% interval.",
    "Slowest rank": "The rank that is measurably slower, with its step time as a multiple of the others'.",
    "Gradients a step": "The bytes of gradients that one rank sends in a step.",
    "Their error": "How far the averaged gradients are from the ranks' exact mean.",
    "Speed over uncompressed": "Speed as a multiple of the same precision's with its gradients sent in fp32.",
    "Step": "The mean time of one step.",
    "First step": "The time of the first step, with any compilation. It is not in the speed.",
    "Warm-up": "The time of the steps before timing began.",
    "Allocator pool": "The GPU memory that the framework had reserved at its peak.",
    "Whole device": "The GPU memory in use by all processes at its peak.",
    "Host RSS": "The process's resident memory on the host at its peak.",
    "Tensor activity": "The share of the time in which the tensor cores were busy.",
    "Power": "The device's mean power draw.",
    "Board power": "The whole board's mean power draw.",
    "SM clock": "The mean clock speed of the GPU's multiprocessors.",
    "MACs": "Multiply-accumulates for one sample in the forward pass.",
}


def explained(headings: Iterable[str], meanings: Mapping[str, str]) -> dict[str, str]:
    """Headings that share a meaning give it once."""
    found = {}
    for heading in headings:
        start = max((start for start in meanings if heading.startswith(start)), key=len, default="")
        if meanings.get(start):
            found[heading.partition(" (")[0]] = meanings[start]
    return found
