"""A place in a model, and a cell's name, in words."""

from pathlib import PurePath

from ampbench.analysis.result import CellResult
from ampbench.messages.faults import Place
from ampbench.messages.scripts import OWN
from ampbench.protocols.recipe import LOSS, WHOLE_MODEL

NOT_LAYERS = {LOSS: "the loss", WHOLE_MODEL: "the model's own forward method"}
OPERATORS = {"mm": "matmul", "bmm": "matmul", "addmm": "matmul", "baddbmm": "matmul", "dot_general": "matmul"}


def layer_words(layer: str) -> str:
    return NOT_LAYERS.get(layer, f"the layer {layer}")


def line_words(place: Place) -> str:
    return f"line {place.line} of {PurePath(place.file).name}" if place.file else ""


def described(place: Place) -> str:
    """Such as "matmul in the layer attention (line 20 of model.py)"."""
    parts = [f"the {OPERATORS.get(place.operator, place.operator)} operator"] if place.operator else []
    if place.layer:
        parts.append(layer_words(place.layer))
    text, line = " in ".join(parts), line_words(place)
    return f"{text} ({line})" if text and line else text or line or "the model"


def starting(text: str) -> str:
    return text[:1].upper() + text[1:]


def as_subject(result: CellResult) -> str:
    """Gives its label for the start of a sentence. A format's name keeps its case."""
    return starting(result.label) if result.cell.precision == OWN else result.label
