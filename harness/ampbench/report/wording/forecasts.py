"""How a forecast's figures are written. Each has a ~ and two digits, which no measured figure has."""

from ampbench import figures
from ampbench.analysis.estimate import Estimate
from ampbench.analysis.forecast import Forecast
from ampbench.report.console import ABSENT
from ampbench.report.wording.setting import joined

MEANINGS = {
    "Forecast samples/s": "Samples a second, with no data loading. This is rougher than the speed-up.",
    "Forecast steps/s": "Steps a second, with no data loading. This is rougher than the speed-up.",
    "Forecast speed-up": "Over fp32 on the same card. Ranges like these held most published results.",
    "Forecast memory": "The peak of all tensors, without CUDA's own memory and cuDNN's workspaces.",
}


def roughly(value: float) -> str:
    return f"~{figures.significant(float(f'{value:.2g}'), 2)}"


def memory(count: int) -> str:
    return f"{roughly(count / 2**30)} GiB" if count >= 2**30 else f"{roughly(count / 2**20)} MiB"


def gain(ratio: Estimate) -> str:
    if not ratio.has_interval:
        return ABSENT
    return f"{roughly(ratio.value)}x ({roughly(ratio.low)[1:]} to {roughly(ratio.high)[1:]})"


def size(forecast: Forecast, has_a_batch: bool) -> str:
    trace = forecast.trace
    shape = forecast.record.shape or (
        trace.sample_shape and f"input {'x'.join(map(str, trace.sample_shape))}"
    )
    return joined(f"batch {trace.samples:,}" if has_a_batch else "", shape or "")


def on_speed(forecast: Forecast, has_a_batch: bool) -> str:
    """Says what one precision would do on one card. It is a gain or a loss only if the whole range is."""
    ratio, subject = forecast.speedup(), f"On the {forecast.card.name}, {forecast.label}"
    text = f"{subject} would run at {gain(ratio)} the speed of {forecast.baseline.label}"
    if over_tf32 := forecast.over_tf32:
        text += f", or {roughly(over_tf32.value)}x that of tf32"
    if not ratio.is_clear_gain:
        text += ", so expect no gain" if ratio.is_clear_loss else ", so it may not gain"
        if has_a_batch and (forecast.pays_from or 0) > forecast.trace.samples:
            text += f" below batch {forecast.pays_from:,}"
    if forecast.fits is False:
        text += ", but it would not fit"
    elif forecast.baseline.fits is False:
        text += f", though {forecast.baseline.label} would not fit"
    return f"{text}."
