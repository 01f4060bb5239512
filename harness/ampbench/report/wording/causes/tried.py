"""The remedies that were tried for slowness or for memory: what each is, and what came of it."""

from ampbench.analysis.result import CellResult, Tried
from ampbench.figures import ratio, size
from ampbench.report.wording.places import line_words
from ampbench.report.wording.snippets import with_imports
from ampbench.report.wording.torch_step import DTYPES
from ampbench.text import listed

# For each kind of change: what was tried, and the code that makes it.
CHANGES = {
    "16-bit-weights": (
        "holding the weights that are not trained in {format}",
        "kinds = (torch.nn.Linear, torch.nn.MultiheadAttention, torch.nn.modules.conv._ConvNd)\n"
        "for layer in model.modules():  # once, before the first call\n"
        "    if isinstance(layer, kinds):\n        for weight in layer.parameters():\n"
        "{frozen}weight.data = weight.data.to(torch.{dtype})",
    ),
    "into-autocast": (
        "putting {places} under autocast",
        'with torch.autocast("{device}", torch.{dtype}):\n    ...',
    ),
    "out-of-autocast": (
        "computing {places} in fp32",
        'with torch.autocast("{device}", enabled=False):\n    ...  # with .float() on its 16-bit inputs',
    ),
    "cast-cache": (
        "switching autocast's cache on",
        'with torch.autocast("{device}", torch.{dtype}, cache_enabled=True):\n    ...',
    ),
    "broadcast": ("multiplying with @ by the tensor itself, and not by its expanded view, at {places}", ""),
    "fused-attention": (
        "allowing the fused attention kernels",
        "torch.backends.cuda.enable_flash_sdp(True)\ntorch.backends.cuda.enable_mem_efficient_sdp(True)\n"
        "torch.backends.cuda.enable_cudnn_sdp(True)\ntorch.backends.mha.set_fastpath_enabled(True)",
    ),
    "channels-last": ("the channels-last layout", "model.to(memory_format=torch.channels_last)"),
    "autotuning": ("cuDNN's autotuning", "torch.backends.cudnn.benchmark = True"),
    "fused-optimizer": ("passing fused=True to the optimizer", ""),
    "double-batch": ("twice the batch", ""),
    "threads": ("that thread count", ""),
}
NUMBERS = {
    "ok": "the numbers held",
    "inconclusive": "its check was inconclusive",
    "drift": "the numbers drifted",
    "broken": "the numbers broke",
}


def outcome(tried: Tried, result: CellResult) -> str:
    change = tried.remedy
    places = (
        [*map(line_words, change.lines), *(f"the layer {name}" for name in change.layers)] if change else []
    )
    what = CHANGES[tried.change][0].format(format=result.cell.format, places=places and listed(places))
    text = f"ampbench tried {what}"
    if not tried.gain or tried.failure:
        return f"{text}, which failed. {tried.failure or ''}".rstrip()
    figure, interval = ratio(tried.gain)
    facts = [f"{figure}x the speed" + (f" (95% interval {interval})" if interval else " in one round")]
    if saved := tried.saved_bytes:
        facts.append(f"{size(abs(saved))} {'less' if saved > 0 else 'more'} memory")
    numbers = f", and {NUMBERS[tried.numerics]}" if tried.numerics else ""
    verdict = "That worked: it" if tried.worked else "That is not yet a clear gain: it"
    if tried.is_ruled_out:
        verdict = "That did not work: it"
    return f"{text}. {verdict} gave {' and '.join(facts)}{numbers}."


def snippet(tried: Tried, result: CellResult, device: str) -> str:
    indent = " " * 12
    frozen = f"{indent}if not weight.requires_grad:\n{indent}    " if result.cell.mode == "train" else indent
    code = CHANGES[tried.change][1].format(dtype=DTYPES.get(result.cell.format), device=device, frozen=frozen)
    return with_imports(code)
