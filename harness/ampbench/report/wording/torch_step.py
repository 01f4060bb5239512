"""A PyTorch step under AMP, written as the user's task is: with its names, its clipping and its mode."""

from keyword import iskeyword

from ampbench.messages.timing import SUM_OF_TERMS, Usage
from ampbench.plan.cell import Cell
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.protocols.recipe import has_the_loss

DTYPES = {"fp16": "float16", "bf16": "bfloat16"} | dict.fromkeys(SCALED_FORMATS, "bfloat16")  # of autocast
SPEED_LINES = {
    ("layout", "nhwc"): "model = model.to(memory_format=torch.channels_last)  # and likewise its 4-D inputs",
    ("compile", "on"): "model = torch.compile(model)",
    ("compile", "graphs"): 'model = torch.compile(model, mode="reduce-overhead")',
    ("fused_optimizer", "on"): "# Make the optimizer with fused=True.",
    ("pinned", "on"): "# Make the DataLoader with pin_memory=True, and copy batches with non_blocking=True.",
}


def speed_lines(cell: Cell) -> list[str]:
    """The speed options are part of what was measured."""
    return [line for (name, value), line in SPEED_LINES.items() if cell.options.get(name) == value]


def under_autocast(cell: Cell, device: str, usage: Usage) -> str:
    if usage.lightning:
        return _for_lightning(cell, usage)
    autocast = f'torch.autocast("{device}", dtype=torch.{DTYPES[cell.format]})'
    if cell.mode != "train":
        return f"with torch.inference_mode(), {autocast}:\n    outputs = {_calls(cell, usage)[0]}"
    is_scaled, calls = cell.format == "fp16", _calls(cell, usage)
    lines = [f'scaler = torch.amp.GradScaler("{device}")  # once, before the loop'] if is_scaled else []
    for number, call in enumerate(calls):
        optimizer = f"optimizers[{number}]" if len(calls) > 1 else "optimizer"
        lines += [f"{optimizer}.zero_grad()"] if len(calls) > 1 else []
        lines += [f"with {autocast}:", *_forward(cell, usage, call), *_update(usage, optimizer, is_scaled)]
    return "\n".join([*lines, *(["scaler.update()"] if is_scaled else [])])


def _for_lightning(cell: Cell, usage: Usage) -> str:
    precision = "16-mixed" if cell.format == "fp16" else "bf16-mixed"
    trainer = f'trainer = {usage.lightning}.Trainer(precision="{precision}")  # with your other arguments'
    return f"import {usage.lightning}\n{trainer}"


def _calls(cell: Cell, usage: Usage) -> list[str]:
    if cell.mode == "generate":
        length = f"max_new_tokens={cell.options['new_tokens']}"
        return [f"model.generate(input_ids, attention_mask=attention_mask, {length}, do_sample=False)"]
    if usage.steps:
        numbered = (f"steps[{number}]" for number in range(len(usage.steps)))
        usual = numbered if len(usage.steps) > 1 else ["step"]
        return [f"{name or other}(model, batch)" for name, other in zip(usage.steps, usual, strict=True)]
    are_names = all(name.isidentifier() and not iskeyword(name) for name in usage.keywords)
    keywords = [f"{name}={name}" for name in usage.keywords] if are_names else ["**batch"]
    return [f"model({', '.join([*usage.arguments, *keywords])})"]


def _forward(cell: Cell, usage: Usage, call: str) -> list[str]:
    if usage.loss is None:
        own = f"sum({call}.values())" if usage.loss_path == SUM_OF_TERMS else call + usage.loss_path
        return [f"    loss = {own}"]
    function = usage.loss or "loss_fn"
    if has_the_loss(cell.keep_fp32 or ()):
        return [f"    outputs = {call}", f"loss = {function}(outputs.float(), targets)"]
    return [f"    loss = {function}({call}, targets)"]


def _update(usage: Usage, optimizer: str, is_scaled: bool) -> list[str]:
    lines = ["scaler.scale(loss).backward()" if is_scaled else "loss.backward()"]
    if (count := usage.accumulate) > 1:
        lines = [f"loss = loss / {count}", *lines, f"# The rest comes once in {count} batches."]
    if usage.clip_grad_norm is not None:
        own = f"[weight for group in {optimizer}.param_groups for weight in group['params']]"
        weights = "model.parameters()" if optimizer == "optimizer" else own
        lines += [f"scaler.unscale_({optimizer})"] if is_scaled else []
        lines.append(f"torch.nn.utils.clip_grad_norm_({weights}, {usage.clip_grad_norm:g})")
    return [*lines, f"scaler.step({optimizer})" if is_scaled else f"{optimizer}.step()"]
