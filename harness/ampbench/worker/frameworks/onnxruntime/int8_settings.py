"""The ways in which a graph can be quantised."""

from typing import NamedTuple

from ampbench.messages.tuning import PLAIN


class Settings(NamedTuple):
    balanced: bool = False  # each channel is rescaled, so that a few large ones do not take the whole range
    corrected: bool = False  # biases make up for what rounding a convolution's weights does to its mean
    clipped: bool = False  # a range is the mean of the batches' extremes, which leaves out rare outliers
    float_results: bool = False  # a Gemm's result, such as the logits, is not rounded again
    dynamic: bool = False  # a matmul's input is scaled afresh at each call


# The first is what `run` measures. Clipping suits convolutions, but a transformer needs its outliers.
FOR_CONVOLUTIONS = {
    PLAIN: Settings(clipped=True),
    "corrected": Settings(corrected=True, float_results=True),
    "balanced": Settings(balanced=True, corrected=True, float_results=True),
    "balanced-clipped": Settings(balanced=True, corrected=True, clipped=True, float_results=True),
}
FOR_MATMULS = {
    PLAIN: Settings(),
    "balanced": Settings(balanced=True, float_results=True),
    "dynamic": Settings(dynamic=True),
    "balanced-dynamic": Settings(balanced=True, dynamic=True),
}
