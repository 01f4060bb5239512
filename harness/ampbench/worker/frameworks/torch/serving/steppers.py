"""The steps of a model that is served: one forward pass, or one prompt with the text that follows it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.auditable import Batch
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Health, Prepared, Task
from ampbench.worker.frameworks.torch.serving.weights import (
    Compression,
    dequantise,
    precision_of,
    weight_bytes,
)
from ampbench.worker.frameworks.torch.steppers import ForwardPass, TorchStepper
from ampbench.worker.replacing import replaced

CACHE_NAMES = ("cache", "past_key_values")  # Transformers has had both
CONVENTION = (
    "--mode generate is for a causal language model that takes input_ids, use_cache and a cache, "
    "and returns logits and the cache, as Hugging Face's do."
)


class InferenceStepper(TorchStepper):
    def __init__(self, task: Task, setting: Setting) -> None:
        super().__init__(task, setting)
        if len(self.passes) > 1:
            raise TaskError("For inference, Task(step=...) takes one function, which returns the output.")
        self.model.eval()
        self._holds_batches = setting.holds_batches
        # torchao's tensors, and sparse ones, do not work in inference mode.
        has_subclasses = setting.format == "int8" or self.compression.layers
        self._without_gradients = torch.no_grad if has_subclasses else torch.inference_mode
        self._outputs: Any = None

    def prepare_weights(self, setting: Setting) -> None:
        came, dtype = precision_of(self.model), self.dtype
        if came.precision == setting.precision != "fp32":
            self.notes.append(f"The model came in {came.precision}, and ran as it is.")
        elif came.precision == "int8" and came.can_be_widened:
            dequantise(self.model)
            self.notes.append("The weights that came in int8 were widened, in a copy.")
        elif came.precision == "int8" and setting.format != "fp32":
            raise Unsupported("The model came quantised, and ampbench cannot undo that. Use -p int8.")
        super().prepare_weights(setting)
        if setting.precision.endswith("-pure"):
            self.dtype, self.converted_inputs = None, (*self.converted_inputs, torch.float32)
            if came.precision != setting.precision:
                self.model.to(dtype)
        quantises = setting.format == "int8" and came.precision != "int8"
        self.compression = Compression(self.model, setting, dtype, quantises)
        self.notes += self.compression.notes

    def prepare(self) -> Prepared:
        if self._holds_batches:
            self.feed.hold()
        return replace(self.feed.prepared, weight_bytes=weight_bytes(self.model))

    def step(self) -> int:
        batch = next(self.feed)
        self._outputs = None  # or two steps' outputs would count in the memory peak
        self.begin_step()
        with self._without_gradients(), self.autocast():
            self._outputs = self.call(self.passes[0].timed, batch)
        return batch.samples

    def check(self) -> Health:
        return self.feed.inference_health(self._outputs, _real)


class Decoder(nn.Module):
    """Decodes greedily with a cache, and past any end-of-text token, so that precisions do the same work."""

    def __init__(self, model: nn.Module, call: Callable[..., Any], new_tokens: int) -> None:
        """`call` is the model, compiled if the cell is."""
        super().__init__()
        self.model, self._calls, self.new_tokens = model, [call], new_tokens
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model  # type: ignore[operator]
        self._takes, config = inspect.signature(inner.forward).parameters, getattr(inner, "config", None)
        self._cache_name = next((name for name in CACHE_NAMES if name in self._takes), "")
        if not self._cache_name or getattr(config, "is_encoder_decoder", False):
            raise Unsupported(CONVENTION)
        self._longest = getattr(config, "max_position_embeddings", None)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, forced: Tensor | None = None, **_: Any
    ) -> Any:
        """Gives the new tokens. With `forced` it continues with those, and gives its logits before each."""
        if self._longest and input_ids.size(1) + self.new_tokens > self._longest:
            raise TaskError(
                f"The prompt and --new-tokens together pass the model's {self._longest:,} positions."
            )
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        cache, found = None, []
        for number in range(self.new_tokens):
            logits, cache = self._next(input_ids, mask, cache)
            input_ids = logits.argmax(-1) if forced is None else forced[:, number : number + 1]
            mask = torch.cat([mask, torch.ones_like(mask[:, :1])], 1)
            found.append(input_ids if forced is None else logits)
        self.last_logits = logits
        return torch.cat(found, 1) if forced is None else {"logits": torch.cat(found, 1)}

    def _next(self, tokens: Tensor, mask: Tensor, cache: Any) -> tuple[Tensor, Any]:
        optional: dict[str, Any] = {"attention_mask": mask, "logits_to_keep": 1}
        optional["position_ids"] = (mask.long().cumsum(1) - 1).clamp(min=0)[:, -tokens.size(1) :]
        taken = {name: value for name, value in optional.items() if name in self._takes}
        outputs = self._calls[0](input_ids=tokens, use_cache=True, **{self._cache_name: cache}, **taken)
        fields = outputs if isinstance(outputs, Mapping) else getattr(outputs, "__dict__", {})
        if fields.get("logits") is None or fields.get(self._cache_name) is None:
            raise Unsupported(CONVENTION)
        return fields["logits"][:, -1:], fields[self._cache_name]


class GeneratingStepper(InferenceStepper):
    """A sample is one prompt. Only the new tokens are counted."""

    def __init__(self, task: Task, setting: Setting) -> None:
        if task.step:
            raise TaskError("--mode generate calls the model itself, so it takes no Task(step=...).")
        super().__init__(task, setting)
        count, (forward,) = int(setting.options["new_tokens"]), self.passes
        self.decoder = Decoder(self.model, forward.timed, count)
        plain = self.decoder if forward.timed is forward.plain else Decoder(self.model, self.model, count)
        self.passes, self._tokens = [ForwardPass(plain, self.decoder)], 0
        masks = (batch.kwargs.get("attention_mask") for batch in self.feed.take())
        if any(mask is not None and not mask[:, -1].all() for mask in masks):
            raise TaskError(
                "To generate text, pad the prompts on the left: set the tokenizer's padding_side."
            )

    def step(self) -> int:
        samples = super().step()
        self._tokens += samples * self.decoder.new_tokens
        return samples

    def first_token(self) -> None:
        with replaced(self.decoder, new_tokens=1):
            super().step()

    def with_own_tokens(self, batch: Batch) -> Batch:
        """Another precision can then be led along the same text, and compared at every token."""
        with torch.no_grad(), self.autocast():
            return batch._replace(kwargs=batch.kwargs | {"forced": self.call(self.passes[0].plain, batch)})

    def check(self) -> Health:
        logits = getattr(self.decoder, "last_logits", None)
        return replace(self.feed.inference_health(logits, _real), tokens=self._tokens)


def _real(output: Any) -> Any:
    return output.abs() if isinstance(output, torch.Tensor) and output.is_complex() else output
