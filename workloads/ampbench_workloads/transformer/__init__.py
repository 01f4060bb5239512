"""One transformer family: BERT-base, ViT-B/16 and GPT-2 small. No dropout; trained with Adam."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ampbench import Size, Task, Workload
from ampbench.protocols.workload import ShapeValue
from ampbench_workloads import in_every_framework
from ampbench_workloads.synthetic import image_batches, token_batches

HEAD_WIDTH = 64
PATCH = 16
BERT_SEGMENTS, BERT_CLASSES = 2, 2
POSITIONS = {"bert": 512, "gpt": 1024}
NORM_EPSILONS = {"bert": 1e-12, "vit": 1e-6, "gpt": 1e-5}
INITIAL_DEVIATION = 0.02
LEARNING_RATE, ADAM_EPSILON = 1e-4, 1e-8


@dataclass(frozen=True)
class Spec:
    """BERT normalises after each residual sum, the others before. GPT is causal, with a tied head."""

    kind: str
    layers: int
    width: int
    length: int = 0
    vocabulary: int = 0
    image_size: int = 0
    classes: int = BERT_CLASSES

    @property
    def heads(self) -> int:
        return self.width // HEAD_WIDTH

    @property
    def epsilon(self) -> float:
        return NORM_EPSILONS[self.kind]

    @property
    def tokens(self) -> int:
        return (self.image_size // PATCH) ** 2 + 1 if self.kind == "vit" else self.length

    @property
    def positions(self) -> int:
        return POSITIONS.get(self.kind, self.tokens)

    def residuals(self, x: Any, *parts: tuple[Any, Any]) -> Any:
        """Runs a block, whose parts are each a norm and a function."""
        for norm, function in parts:
            x = norm(x + function(x)) if self.kind == "bert" else x + function(norm(x))
        return x

    def task(self, model: Any, batch_size: int, loss: Any, adam: Any, channels_last: bool = False) -> Task:
        if self.kind == "vit":
            data = image_batches(batch_size, self.image_size, self.classes, channels_last)
        else:
            classes = None if self.kind == "gpt" else self.classes
            data = token_batches(batch_size, self.length, self.vocabulary, classes)
        return Task(model, data, loss, adam, tokens=self._count_tokens)

    def _count_tokens(self, batch: tuple[Any, Any]) -> int:
        """An image's patches are not counted."""
        return len(batch[0]) * self.length


def _transformer(summary: str, kind: str, standard: Size, small: Size) -> Workload:
    def check(shape: Mapping[str, ShapeValue]) -> str | None:
        for key, step in (("width", HEAD_WIDTH), ("image_size", PATCH)):
            if int(shape.get(key, 0)) % step:
                return f"{key} must be a multiple of {step}"
        too_long = kind in POSITIONS and int(shape["length"]) > POSITIONS[kind]
        return f"length must be at most {POSITIONS[kind]}" if too_long else None

    builders = in_every_framework("transformer")
    return Workload(
        summary,
        builders,
        standard,
        small,
        {"kind": kind},
        check_shape=check,
        takes_images=kind == "vit",
        attends=True,
        fresh=True,
    )


BASE, SMALL = {"layers": 12, "width": 768}, {"layers": 2, "width": 128}
BERT_BASE = _transformer(
    "BERT-base with a two-class head",
    "bert",
    Size(32, {**BASE, "length": 128, "vocabulary": 30522}),
    Size(4, {**SMALL, "length": 32, "vocabulary": 2048}),
)
VIT_B16 = _transformer(
    "ViT-B/16 image classifier",
    "vit",
    Size(32, {**BASE, "image_size": 224, "classes": 1000}),
    Size(4, {**SMALL, "image_size": 64, "classes": 1000}),
)
GPT2 = _transformer(
    "GPT-2 small language model",
    "gpt",
    Size(16, {**BASE, "length": 128, "vocabulary": 50257}),
    Size(4, {**SMALL, "length": 32, "vocabulary": 2048}),
)
