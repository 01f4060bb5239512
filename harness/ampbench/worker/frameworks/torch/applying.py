"""`ampbench.apply`: a recipe in the user's own program."""

import warnings
from typing import TypeVar

import torch
from torch import nn

from ampbench.errors import UsageError
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.protocols.recipe import Source, read_recipe
from ampbench.worker.frameworks.torch import models, recipes
from ampbench.worker.frameworks.torch.diagnosis.remedies import make_edits
from ampbench.worker.frameworks.torch.scaled import layers as scaled

Model = TypeVar("Model", bound=nn.Module)


def apply(model: Model, recipe: Source) -> Model:
    """Makes what the recipe keeps run in fp32 under your own autocast, in place.

    A recipe for fp8, mxfp8 or nvfp4 also converts the other linear layers, for use under bf16 autocast.
    Raises UsageError, having changed nothing, if the model or the program lacks what the recipe names.
    """
    precision, names, edits = read = read_recipe(recipe, in_this_python=True)
    if not isinstance(model, nn.Module):
        raise UsageError(f"A recipe is for a torch.nn.Module, not {type(model).__name__}.")
    buffers = {name.rpartition(".")[2] for name, _ in model.named_buffers()}
    if missing := [name for name in edits.buffers if name not in buffers]:
        raise UsageError(f"The model has no buffer named {missing[0]}, which the recipe keeps in fp32.")
    if rounded := [name for name in models.narrow_buffers([model]) if name in edits.buffers]:
        raise UsageError(
            f"The buffer {rounded[0]} is in 16 bits already. Call ampbench.apply before you cast the model."
        )
    if "master-weights" in edits.switches:
        recipes.require(recipes.layers_of(model), names)
        models.convert_narrow_weights(model, torch.float32)
    recipes.keep(recipes.layers_of(model), names)
    if precision in SCALED_FORMATS and not scaled.convert(model, precision):
        warnings.warn(scaled.none_fits(precision), stacklevel=2)
    make_edits(**vars(edits))
    if read.keeps_the_loss:
        warnings.warn(
            "This recipe also needs the loss in fp32: call it outside autocast, on .float() outputs.",
            stacklevel=2,
        )
    return model
