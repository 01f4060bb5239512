"""The steps of a model that is served: one forward pass, or one prompt with the text that follows it."""

from dataclasses import replace
from typing import Any

import torch

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.auditable import Batch
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Health, Prepared, Task
from ampbench.worker.frameworks.torch.serving.arrival import arrival_of, dequantise, weight_bytes
from ampbench.worker.frameworks.torch.serving.compression import Compression
from ampbench.worker.frameworks.torch.serving.generation import Decoder
from ampbench.worker.frameworks.torch.steppers import ForwardPass, TorchStepper
from ampbench.worker.replacing import replaced


class InferenceStepper(TorchStepper):
    def __init__(self, task: Task, setting: Setting) -> None:
        super().__init__(task, setting)
        if len(self.passes) > 1:
            raise TaskError("For inference, Task(step=...) takes one function, which returns the output.")
        self.model.eval()
        self._holds_batches = setting.holds_batches
        # torchao's tensors, and sparse ones, do not work in inference mode.
        has_subclasses = setting.format in ("fp8", "int8") or self.compression.layers
        self._without_gradients = torch.no_grad if has_subclasses else torch.inference_mode
        self._outputs: Any = None

    def prepare_weights(self, setting: Setting) -> None:
        arrival, dtype = arrival_of(self.model), self.dtype
        if arrival.precision == setting.precision != "fp32":
            self.notes.append(f"The model came in {arrival.precision}, and ran as it is.")
        elif arrival.precision == "int8" and arrival.can_be_widened:
            dequantise(self.model)
            self.notes.append("The weights that came in int8 were widened, in a copy.")
        elif arrival.precision == "int8" and setting.format != "fp32":
            raise Unsupported("The model came quantised, and ampbench cannot undo that. Use -p int8.")
        super().prepare_weights(setting)
        if setting.precision.endswith("-pure"):
            self.dtype, self.converted_inputs = None, (*self.converted_inputs, torch.float32)
            if arrival.precision != setting.precision:
                self.model.to(dtype)
        quantises = setting.format == "int8" and arrival.precision != "int8"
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
        masks = (each.kwargs.get("attention_mask") for each in self.feed.take())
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
        """So that another precision can be led along the same text, and compared at every token."""
        with torch.no_grad(), self.autocast():
            return batch._replace(kwargs=batch.kwargs | {"forced": self.call(self.passes[0].plain, batch)})

    def check(self) -> Health:
        logits = getattr(self.decoder, "last_logits", None)
        return replace(self.feed.inference_health(logits, _real), tokens=self._tokens)


def _real(output: Any) -> Any:
    return output.abs() if isinstance(output, torch.Tensor) and output.is_complex() else output
