"""Greedy decoding with a key-value cache, for models that follow Hugging Face's convention."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ampbench.errors import TaskError, Unsupported

CACHE_NAMES = ("cache", "past_key_values")  # Transformers has had both
CONVENTION = (
    "--mode generate is for a causal language model that takes input_ids, use_cache and a cache, "
    "and returns logits and the cache, as Hugging Face's do."
)


class Decoder(nn.Module):
    """It never stops at an end-of-text token, so that every precision does the same work."""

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
