"""The code with which a user gets, in their own program, the precision that a cell measured."""

import re
from collections.abc import Callable
from functools import partial

from ampbench.messages.timing import Usage
from ampbench.plan.cell import Cell
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.protocols.recipe import LOSS, WHOLE_MODEL, Recipe
from ampbench.protocols.speed_options import PROCESS_OPTIONS
from ampbench.report.wording.torch_step import DTYPES, speed_lines, under_autocast

IMPORTS = {name: f"import {name}" for name in ("ampbench", "jax", "keras", "torch")} | {
    "jnp": "import jax.numpy as jnp",
    "linen": "from flax import linen",
    "mxnet": "import mxnet.contrib.amp",
    "tf": "import tensorflow as tf",
}
INT8_CONFIG = "Int8DynamicActivationInt8WeightConfig"
INT8_IMPORT = f"from torchao.quantization import {INT8_CONFIG}, quantize_"
INT8_ON_A_GPU = f"""{INT8_IMPORT}
def fits(layer, name):
    return type(layer) is torch.nn.Linear and layer.in_features % 8 == layer.out_features % 8 == 0
quantize_(model, {INT8_CONFIG}(), fits)"""


def snippet(
    cell: Cell, device: str, usage: Usage | None = None, recipe_file: str | None = None
) -> str | None:
    """`device` is the framework's name for its kind."""
    if cell.mode == "solve" or cell.variant not in ("", cell.framework):
        return None
    writers: dict[str, Callable[[Cell, str], str | None]] = {
        "torch": partial(_torch_with_options, usage=usage or Usage(), recipe_file=recipe_file),
        "tensorflow": _keras,
        "jax": _jax,
        "mxnet": _mxnet,
    }
    code = writers[cell.framework](cell, device) if cell.framework in writers else None
    on = (variables for name, variables in PROCESS_OPTIONS.items() if cell.options.get(name) == "on")
    settings = " ".join(f"{name}={value}" for variables in on for name, value in variables.items())
    code = code and with_imports(code)
    return f"# Start Python with {settings}\n{code}" if code and settings else code


def with_imports(code: str) -> str:
    needed = [line for name, line in IMPORTS.items() if re.search(rf"(?<![\w.'\"])(?<!from ){name}\.", code)]
    return "\n".join([*needed, code])


def applying(cell: Cell, recipe: Recipe, file: str | None) -> str:
    """A few layers are spelt out, and so are those of a script that has several models."""
    layers = [name for name in recipe.keep_fp32 if not name.startswith(LOSS)]
    if recipe.edits or (file and len(layers) > 2 and not (cell.script and cell.script.other_models)):
        return f"ampbench.apply(model, {file or recipe.as_json()!r})"
    return keeping_in_fp32(cell, layers)


def keeping_in_fp32(cell: Cell, layers: list[str]) -> str:
    """A line for each model, since a script may have several."""
    others = cell.script.other_models if cell.script else []
    by_model: dict[str, list[str]] = {"": []} | {prefix: [] for prefix in others}
    for name in layers:
        first, _, rest = name.partition(".")
        prefix, within = (first, rest or WHOLE_MODEL) if first in others else ("", name)
        by_model[prefix].append(within)
    lines = []
    for number, (prefix, names) in enumerate(by_model.items(), start=1):
        recipe = {"precision": cell.format, "keep_fp32": names}
        kind = f", a {prefix.removesuffix(str(number))}" if prefix else ""
        which = f"  # model {number} in the order in which the script calls them{kind}" if others else ""
        lines += (
            [f"ampbench.apply(model, {recipe!r}){which}"] if names or cell.format in SCALED_FORMATS else []
        )
    return "\n".join(lines)


def _torch_with_options(cell: Cell, device: str, usage: Usage, recipe_file: str | None) -> str | None:
    code = under_autocast(cell, device, usage) if cell.runs_as in DTYPES else _torch(cell, device)
    kept = applying(cell, Recipe(cell.format, cell.keep_fp32 or [], cell.edits), recipe_file)
    # Compiling comes after any change to the layers, and before the step.
    parts = [*speed_lines(cell), code] if cell.runs_as in DTYPES else [code, *speed_lines(cell)]
    return code and "\n".join(filter(None, [kept, *parts]))


def _torch(cell: Cell, device: str) -> str | None:
    if cell.runs_as.endswith("-pure"):
        return f"model = model.to(torch.{DTYPES[cell.format]})  # and likewise its floating-point inputs"
    return {
        "tf32": "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True",
        "int8": INT8_ON_A_GPU if device == "cuda" else f"{INT8_IMPORT}\nquantize_(model, {INT8_CONFIG}())",
    }.get(cell.runs_as)


def _keras(cell: Cell, device: str) -> str | None:
    if cell.runs_as in DTYPES:
        return f'keras.mixed_precision.set_global_policy("mixed_{DTYPES[cell.format]}")  # before building'
    return {
        "tf32": "tf.config.experimental.enable_tensor_float_32_execution(True)",
        "fp16-graph": 'tf.config.optimizer.set_experimental_options({"auto_mixed_precision": True})',
    }.get(cell.runs_as)


def _jax(cell: Cell, device: str) -> str | None:
    if cell.runs_as not in DTYPES:
        return {"tf32": 'jax.config.update("jax_default_matmul_precision", "tensorfloat32")'}.get(
            cell.runs_as
        )
    code = f"layer = linen.Dense(features, dtype=jnp.{DTYPES[cell.format]})  # and so for every layer"
    if (cell.format, cell.mode) == ("fp16", "train"):
        return f"{code}\n# fp16 also needs loss scaling, such as flax.training.dynamic_scale"
    return code


def _mxnet(cell: Cell, device: str) -> str | None:
    dtype = DTYPES.get(cell.runs_as)
    return dtype and f'mxnet.contrib.amp.init(target_dtype="{dtype}")  # before the model is built'
