"""Names the layers of a graph, and says which nodes belong to each."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from onnx import helper

from ampbench.protocols.recipe import WHOLE_MODEL
from ampbench.worker.engines import graphs

PRODUCTS = ("Conv", "MatMul", "Gemm")
ACTIVATIONS = ("Relu", "LeakyRelu", "Tanh", "Sigmoid", "HardSigmoid", "Elu", "Selu", "Softplus", "Softsign")


def name_every_node(model: Any) -> None:
    """ONNX lets names be empty or repeat, and a quantiser is told by name what to leave alone."""
    counts = Counter(node.name for node in model.graph.node)
    for number, node in enumerate(model.graph.node):
        if not node.name or counts[node.name] > 1:
            node.name = f"{node.name or node.op_type}_{number}"


def layers_by_node(model: Any) -> dict[str, str]:
    """A layer is a product with weights, and whatever follows from it up to the next such product."""
    weights = {weight.name for weight in model.graph.initializer}
    layers, owners = list[str](), dict[str, int]()  # each tensor's latest product, by its place in `layers`
    found = {}
    for node in model.graph.node:
        owner = max((owners[name] for name in node.input if name in owners), default=None)
        if node.op_type in PRODUCTS and node.input[1] in weights:
            owner = len(layers)
            layers.append(_layer_of(node))
        if owner is not None:
            owners |= dict.fromkeys(node.output, owner)
            found[node.name] = layers[owner]
    return found


def layers_by_tensor(model: Any) -> dict[str, str]:
    by_node = layers_by_node(model)
    return {
        name: by_node[node.name] for node in model.graph.node if node.name in by_node for name in node.output
    }


def _layer_of(node: Any) -> str:
    """Exporters name a node after its module, as in /layer1/layer1.0/conv1/Conv, or else its weight."""
    if "/" not in node.name:
        return str(node.input[1].removesuffix(".weight") if node.input[1].endswith(".weight") else node.name)
    path = graphs.operator_of(node.name, 0, "").layer
    if path == WHOLE_MODEL:
        return str(node.name.strip("/"))
    return re.sub(r"(?<![^/])([^/]+)/(?=\1\.)", "", path).replace("/", ".")


def is_within(layer: str, groups: Collection[str]) -> bool:
    return any(group in (layer, WHOLE_MODEL) or layer.startswith(f"{group}.") for group in groups)


def shield(model: Any, kept: Collection[str]) -> None:
    """Keeps a session from undoing the choice as it optimises, by copies that hide two patterns from it.

    It rounds the weights of any product between two roundings, and runs a Gemm in fp32 to fuse an activation.
    """
    graph = model.graph
    rounded = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    products = [node for node in graph.node if node.op_type in PRODUCTS and node.input[0] in rounded]
    shielded = {node.name for node in products if node.name in kept}
    unrounded = {node.output[0] for node in products if node.op_type == "Gemm" and node.name not in kept}
    for place, node in reversed(list(enumerate(graph.node))):
        if node.name in shielded or (node.op_type in ACTIVATIONS and node.input[0] in unrounded):
            copy = helper.make_node("Sum", [node.input[0]], [f"{node.name}.input"], f"{node.name}.input")
            node.input[0] = copy.output[0]
            graph.node.insert(place, copy)
