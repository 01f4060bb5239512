"""Finds out what a checkpoint holds from its small files, and only then loads its weights."""

import inspect
from pathlib import Path
from typing import Any

import torch
import transformers

from ampbench.errors import TaskError, Unsupported

ADAPTER_HEADS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
HEAD_WEIGHTS = ("classifier.weight", "score.weight")


class Checkpoint:
    """A model or a PEFT adapter, by its name on the Hub or its folder."""

    def __init__(self, name: str) -> None:
        self.source = self.base = str(Path(name).expanduser()) if name.startswith("~") else name
        self._adapter = None
        try:
            if transformers.utils.find_adapter_config_file(self.source):
                self._adapter = _peft().PeftConfig.from_pretrained(self.source)
                self.base = self._adapter.base_model_name_or_path
                if not self.base:
                    raise TaskError(
                        f"The adapter {name} has no base_model_name_or_path in its configuration."
                    )
            self.config = transformers.AutoConfig.from_pretrained(self.base, trust_remote_code=False)
        except (OSError, ValueError) as error:
            if "trust_remote_code" in str(error):
                raise Unsupported(
                    f"{self.base} needs code of its own, which ampbench does not run."
                ) from None
            raise TaskError(f"Cannot load {self.base}: {str(error).splitlines()[0]}") from None
        if getattr(self.config, "quantization_config", None):
            raise Unsupported(f"{self.base} is quantized, so it has no fp32 form to measure against.")
        for config in (self.config, self.config.get_text_config()):
            if hasattr(config, "use_cache"):
                config.use_cache = False
        self.kind = self._kind()
        self.parameters = inspect.signature(self.kind.forward).parameters

    def preprocessor(self, loader: Any) -> Any:
        """Gives None if neither the adapter nor its base has one."""
        for source in dict.fromkeys((self.source, self.base)):
            try:
                found = loader.from_pretrained(source, trust_remote_code=False)
            except (OSError, ValueError, TypeError, AttributeError):
                continue
            # With no files, transformers makes a tokenizer that knows only the special tokens.
            if not hasattr(found, "all_special_ids") or len(found) > len(found.all_special_ids) + 1:
                return found
        return None

    def load(self, with_weights: bool = True) -> Any:
        """Without its weights, nothing large is fetched or read."""
        if not with_weights:
            model = self.kind(self.config).float()
            if self._adapter:
                self._adapter.inference_mode = False
            return _peft().get_peft_model(model, self._adapter) if self._adapter else model
        if self._adapter:
            weights = _peft().load_peft_weights(self.source, device="cpu")
            heads = [weight for name, weight in weights.items() if name.endswith(HEAD_WEIGHTS)]
            if heads:
                self.config.num_labels = len(heads[-1])
        # Many checkpoints are stored in 16 bits, and the baseline must not be.
        model = self.kind.from_pretrained(
            self.base, config=self.config, dtype=torch.float32, trust_remote_code=False
        )
        if self._adapter:
            model = _peft().PeftModel.from_pretrained(model, self.source, is_trainable=True).train()
        return model

    def _kind(self) -> Any:
        task = getattr(self._adapter, "task_type", None)
        head = ADAPTER_HEADS.get(getattr(task, "value", task) or "")
        known = [name for name in self.config.architectures or [] if hasattr(transformers, name)]
        if known and not head:
            return getattr(transformers, known[0])
        kind = getattr(transformers, head or "AutoModel")._model_mapping.get(type(self.config), None)
        if not kind:
            raise Unsupported(
                f"transformers has no model class for {self.base}. Give it as file.py:function."
            )
        return kind[0] if isinstance(kind, tuple) else kind


def _peft() -> Any:
    try:
        import peft
    except ImportError:
        raise Unsupported("An adapter needs PEFT: pip install peft.") from None
    return peft
