from typing import Any

import torch
import transformers
from torch import Tensor

from ampbench import Task
from ampbench.errors import TaskError, Unsupported
from ampbench_workloads.huggingface.checkpoint import Checkpoint
from ampbench_workloads.huggingface.inputs import TEXT, pictures, sounds
from ampbench_workloads.synthetic import BATCHES

CPU_LENGTH, STANDARD_LENGTH = 16, 128
TEXT_BATCHES = 8  # so that `tune` has unseen ones
SOUND_SECONDS = 4.0
FEWEST_CAPTIONS = 2  # with one, a contrastive loss is always 0
LENGTH_LIMITS = ("max_position_embeddings", "max_target_positions")
AUDIO = ("input_features", "input_values")
Inputs = dict[str, Tensor]


def build(batch_size: int, name: str, length: int | None = None, for_forecast: bool = False) -> Task:
    """The inputs come first, so that a model that cannot be fed is refused before its weights are fetched."""
    checkpoint = Checkpoint(name)
    maker = _BatchMaker(checkpoint, length, for_forecast or torch.accelerator.is_available())
    data = maker.batches(batch_size)
    required = (key for key, taken in checkpoint.parameters.items() if taken.default is taken.empty)
    if missing := [key for key in required if key not in ("self", "args", "kwargs", *data[0][0])]:
        raise maker.refusal(f"needs {missing[0]}")
    model = checkpoint.load(with_weights=not for_forecast)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return Task(model, data, _cross_entropy, torch.optim.AdamW(trained, lr=1e-5), notes=maker.notes)


class _BatchMaker:
    def __init__(self, checkpoint: Checkpoint, length: int | None, for_a_gpu: bool) -> None:
        self._checkpoint, self._config, self._takes = checkpoint, checkpoint.config, checkpoint.parameters
        self._text = checkpoint.config.get_text_config()
        self._asked_length, self._usual_length = length, STANDARD_LENGTH if for_a_gpu else CPU_LENGTH
        self.notes: list[str] = []

    def refusal(self, cause: str) -> Unsupported:
        name = self._checkpoint.kind.__name__
        return Unsupported(f"{name} {cause}, which hf: cannot make. Give the model as file.py:function.")

    def batches(self, size: int) -> list[tuple[Inputs, Tensor]]:
        main = self._checkpoint.kind.main_input_name
        if getattr(self._config, "image_token_id", None) or getattr(self._config, "audio_token_id", None):
            raise self.refusal("takes prompts with images or sounds among their tokens")
        if hasattr(self._config, "num_frames") or "pixel_values_videos" in self._takes:
            raise self.refusal("takes video")
        if main in AUDIO:
            media = self._sounds(size)
        elif "pixel_values" in self._takes:
            media = self._images(size)
        elif main == "input_ids":
            return [self._with_text({}, tokens) for tokens in self._tokens(size, TEXT_BATCHES)]
        else:
            raise self.refusal(f"takes {main}")
        if not {"input_ids", "decoder_input_ids"} & self._takes.keys():
            return [(inputs, torch.randint(2**20, (size, 1))) for inputs in media]
        if "return_loss" in self._takes:  # it matches each image with its own caption, as CLIP does
            captions = self._tokens(max(size, FEWEST_CAPTIONS), BATCHES)
            return [
                (self._with_text(*pair)[0], torch.arange(size)[:, None])
                for pair in zip(media, captions, strict=True)
            ]
        return [self._with_text(*pair) for pair in zip(media, self._tokens(size, BATCHES), strict=True)]

    def _with_text(self, media: Inputs, tokens: Tensor) -> tuple[Inputs, Tensor]:
        inputs = dict(media)
        if "input_ids" in self._takes:
            inputs |= {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        if "decoder_input_ids" in self._takes:
            start = getattr(self._config, "decoder_start_token_id", None) or 0
            first = torch.full_like(tokens[:, :1], start)
            inputs["decoder_input_ids"] = torch.cat([first, tokens[:, :-1]], 1)
            return inputs, tokens
        return inputs, tokens.roll(-1, dims=1) if self._checkpoint.kind.can_generate() else tokens

    def _tokens(self, size: int, count: int) -> list[Tensor]:
        tokenizer = self._checkpoint.preprocessor(transformers.AutoTokenizer)
        limits = [getattr(self._text, key, None) for key in LENGTH_LIMITS]
        limits += [tokenizer.model_max_length] if tokenizer else []
        longest = min(filter(None, limits), default=2**20)
        if (self._asked_length or 0) > longest:
            raise TaskError(f"--shape length must be at most {longest} for this model.")
        length = self._asked_length or min(self._usual_length, longest)
        if not tokenizer:
            self.notes.append("The model has no tokenizer, so it was given random tokens in place of text.")
            return list(torch.randint(self._text.vocab_size, (count, size, length)))
        words = TEXT.split()
        words *= 2 + length // len(words)
        starts = [index for index in range(len(TEXT.split())) if words[index - 1][-1] in ".?"]
        rows = range(count * size)
        texts = [" ".join(words[starts[row % len(starts)] + row // len(starts) % 5 :]) for row in rows]
        tokens = tokenizer(texts, truncation=True, max_length=length, return_tensors="pt")["input_ids"]
        return list(tokens.split(size))

    def _images(self, size: int) -> list[Inputs]:
        if processor := self._checkpoint.preprocessor(transformers.AutoImageProcessor):
            pixels = processor(pictures(BATCHES * size), return_tensors="pt")["pixel_values"]
        else:
            self.notes.append(
                "The model has no image processor, so its pictures were scaled to about -2 to 2."
            )
            encoder = getattr(self._config, "encoder", self._config)
            vision = getattr(self._config, "vision_config", None) or encoder
            side, channels = getattr(vision, "image_size", 224), getattr(vision, "num_channels", 3)
            drawn = torch.stack(list(map(torch.from_numpy, pictures(BATCHES * size)))).permute(0, 3, 1, 2)
            scaled = (drawn[:, torch.arange(channels) % 3] - 120.0) / 60
            pixels = torch.nn.functional.interpolate(scaled, side)
        return [{"pixel_values": batch.contiguous()} for batch in pixels.split(size)]

    def _sounds(self, size: int) -> list[Inputs]:
        if not (extractor := self._checkpoint.preprocessor(transformers.AutoFeatureExtractor)):
            raise self.refusal("has no feature extractor, and so needs audio features")
        rate, key = extractor.sampling_rate, self._checkpoint.kind.main_input_name
        waves = sounds(BATCHES * size, rate, SOUND_SECONDS)
        features = extractor(waves, sampling_rate=rate, return_tensors="pt")
        return [{key: batch} for batch in features[key].split(size)]


def _cross_entropy(outputs: Any, targets: Tensor) -> Tensor:
    """The classes are the first output's last axis. Only language heads and captions get true targets."""
    scores = outputs[0].flatten(0, -2)
    if len(scores) != targets.numel():
        targets = targets[:, 0].repeat_interleave(len(scores) // len(targets))
    return torch.nn.functional.cross_entropy(scores, targets.flatten() % scores.size(-1))
