from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from ampbench import Task
from ampbench.errors import TaskError, Unsupported
from ampbench_workloads.huggingface.inputs import TEXT, pictures
from ampbench_workloads.synthetic import BATCHES

CPU_LENGTH, STANDARD_LENGTH = 16, 128
TEXT_BATCHES = 8  # so that `tune` has unseen ones
Pair = tuple[dict[str, Tensor], Tensor]


def build(batch_size: int, name: str, length: int | None = None) -> Task:
    source = str(Path(name).expanduser()) if name.startswith("~") else name
    model = _load(source)
    if model.main_input_name == "input_ids":
        length = length or (STANDARD_LENGTH if torch.accelerator.is_available() else CPU_LENGTH)
        data = _text_batches(source, model, batch_size, length)
    elif model.main_input_name == "pixel_values" and not model.config.is_encoder_decoder:
        data = _image_batches(source, batch_size)
    else:
        raise Unsupported(
            f"hf: takes text models and image encoders; give {type(model).__name__} as file.py:function."
        )
    return Task(model, data, _cross_entropy, torch.optim.AdamW(model.parameters(), lr=1e-5))


def _load(source: str) -> Any:
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise Unsupported(f"{source} needs code of its own, which ampbench does not run.") from None
        raise TaskError(f"Cannot load {source}: {str(error).splitlines()[0]}") from None
    if hasattr(config, "use_cache"):
        config.use_cache = False
    known = [each for each in config.architectures or [] if hasattr(transformers, each)]
    kind = getattr(transformers, known[0]) if known else transformers.AutoModel
    # Many checkpoints are stored in 16 bits, and the baseline must not be.
    return kind.from_pretrained(source, config=config, dtype=torch.float32, trust_remote_code=False)


def _text_batches(source: str, model: Any, batch_size: int, length: int) -> list[Pair]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if length > tokenizer.model_max_length:
        raise TaskError(f"--shape length must be at most {tokenizer.model_max_length} for this model.")
    words = TEXT.split()
    words *= 2 + length // len(words)
    starts = [index for index, word in enumerate(TEXT.split()) if words[index - 1][-1] in ".?"]
    batches = []
    for number in range(TEXT_BATCHES):
        rows = range(number * batch_size, (number + 1) * batch_size)
        texts = [" ".join(words[starts[row % len(starts)] + row // len(starts) % 5 :]) for row in rows]
        tokens = tokenizer(texts, truncation=True, max_length=length, return_tensors="pt")["input_ids"]
        inputs, targets = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}, tokens
        if model.config.is_encoder_decoder:
            start = torch.full_like(tokens[:, :1], getattr(model.config, "decoder_start_token_id", None) or 0)
            inputs["decoder_input_ids"] = torch.cat([start, tokens[:, :-1]], dim=1)
        elif model.can_generate():
            targets = tokens.roll(-1, dims=1)
        batches.append((inputs, targets))
    return batches


def _image_batches(source: str, batch_size: int) -> list[Pair]:
    processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    pixels = processor(pictures(BATCHES * batch_size), return_tensors="pt")["pixel_values"]
    return [
        ({"pixel_values": batch}, torch.randint(2**20, (batch_size, 1))) for batch in pixels.split(batch_size)
    ]


def _cross_entropy(outputs: Any, targets: Tensor) -> Tensor:
    """Over the last axis of the first output. Only a language head's targets are true ones."""
    scores = outputs[0].flatten(0, -2)
    if len(scores) != targets.numel():
        targets = targets[:, 0].repeat_interleave(len(scores) // len(targets))
    return torch.nn.functional.cross_entropy(scores, targets.flatten() % scores.size(-1))
