"""Prepares an fp32 graph for rounding, from what each channel of its products' inputs holds.

int8 gives a whole tensor one scale. Where a few channels are far larger than the rest, the rest are rounded
away. Dividing each channel by a factor, and multiplying the weights that read it by the same, changes no
result in fp32 and evens the channels out (Nagel et al., arXiv:1906.04721; Xiao et al., arXiv:2211.10438).
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ampbench.protocols.auditable import Array
from ampbench.worker.frameworks.onnxruntime.layers import PRODUCTS

# Scaling a channel of their inputs by a positive factor scales that of their result by the same.
KEEP_A_SCALE = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Add")
FAINTEST = 0.01  # of the largest channel. One that calibration never woke must not be blown up
FIRST_OPSET_WITH_AXES_AS_INPUT = 18


class Channels(NamedTuple):
    peak: Array  # the largest magnitude
    mean: Array


class Weights:
    """A graph's weights, as far as only one node uses each and they can so be changed."""

    def __init__(self, model: Any) -> None:
        self.uses = Counter(name for node in _all_nodes(model.graph) for name in node.input)
        self._graph = model.graph
        self._by_name = {one.name: one for one in model.graph.initializer if self.uses[one.name] == 1}

    def owned_by(self, node: Any) -> bool:
        names = list(filter(None, node.input[1:]))
        return bool(names) and all(name in self._by_name for name in names)

    def axes(self, name: str) -> int:
        return len(self._by_name[name].dims)

    def __getitem__(self, name: str) -> Array:
        return numpy_helper.to_array(self._by_name[name])

    def __setitem__(self, name: str, values: Array) -> None:
        if name not in self._by_name:
            self._by_name[name] = self._graph.initializer.add()
        self._by_name[name].CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))


def measure(model: Any, run: Callable[[Any, list[str]], Iterable[list[Array]]]) -> dict[str, Channels]:
    """Measures the input of each product. `run` gives the named tensors of a graph, for each batch."""
    probe, weights, names = onnx.ModelProto(), Weights(model), []
    probe.CopyFrom(model)
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    tensors = {
        node.input[0]: [0, *range(2, weights.axes(node.input[1]))] if node.op_type == "Conv" else None
        for node in _products(model, weights)
    }
    for tensor, axes in tensors.items():
        source = tensor if axes else f"{tensor}.rows"
        if not axes:  # a matmul's channels are its last axis
            probe.graph.node.append(helper.make_node("Flatten", [tensor], [source], axis=-1))
        inputs, attributes = [source], {"axes": axes or [0]}
        if opset >= FIRST_OPSET_WITH_AXES_AS_INPUT:
            inputs.append(f"{tensor}.axes")
            probe.graph.initializer.append(
                numpy_helper.from_array(np.array(attributes.pop("axes")), inputs[1])
            )
        for kind in ("ReduceMin", "ReduceMax", "ReduceMean"):
            names.append(f"{tensor}.{kind}")
            probe.graph.node.append(helper.make_node(kind, inputs, names[-1:], keepdims=0, **attributes))
            probe.graph.output.append(helper.make_tensor_value_info(names[-1], onnx.TensorProto.FLOAT, None))
    seen = iter(zip(*run(probe, names), strict=True)) if names else iter(())
    return {
        tensor: Channels(np.abs([next(seen), next(seen)]).max((0, 1)), np.mean(next(seen), 0))
        for tensor in tensors
    }


def balance(model: Any, seen: dict[str, Channels]) -> dict[str, Channels]:
    """Changes the graph, and gives what its products' inputs then hold."""
    weights, seen = Weights(model), dict(seen)
    for writers, readers in _streams(model, weights):
        factors = _factors(readers, weights, seen)
        for node in writers:
            for name in filter(None, node.input[1:]):
                weights[name] = (weights[name].T / factors).T
        for node in readers:
            weights[node.input[1]] = _times_inputs(node, weights, factors)
        for tensor in {node.input[0] for node in readers}:
            seen[tensor] = Channels(*(values / factors for values in seen[tensor]))
    matmuls = defaultdict(list)
    for node in (node for node in _products(model, weights) if node.op_type != "Conv"):
        matmuls[node.input[0]].append(node)
    for tensor, readers in matmuls.items():  # whatever made their input, one multiplication rescales it
        factors, scaled = _factors(readers, weights, seen), f"{tensor}.balanced"
        weights[f"{scaled}.factors"] = 1 / factors
        for node in readers:
            weights[node.input[1]], node.input[0] = _times_inputs(node, weights, factors), scaled
        scaling = helper.make_node("Mul", [tensor, f"{scaled}.factors"], [scaled], scaled)
        model.graph.node.insert(list(model.graph.node).index(readers[0]), scaling)
    return seen


def correct_biases(model: Any, seen: dict[str, Channels], rounded: set[str], levels: int) -> None:
    """After a ReLU a channel's mean is far from 0, so the rounding of the weights shifts every result."""
    weights = Weights(model)
    for node in _products(model, weights):
        if node.op_type != "Conv" or node.name not in rounded or node.input[0] not in seen:
            continue
        exact = weights[node.input[1]]
        by_output = exact.reshape(len(exact), -1)
        step = np.maximum(np.abs(by_output).max(1, keepdims=True), np.finfo(np.float32).tiny) / levels
        error = (np.round(by_output / step) * step - by_output).reshape(*exact.shape[:2], -1).sum(2)
        shift = (error * _by_weight(exact, seen[node.input[0]].mean)).sum(1)
        if bias := "".join(node.input[2:]):
            weights[bias] = weights[bias] - shift
        else:
            node.input[2:] = [f"{node.input[1]}.bias"]
            weights[node.input[2]] = -shift


def _all_nodes(graph: Any) -> Iterable[Any]:
    for node in graph.node:
        yield node
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            yield from _all_nodes(attribute.g)


def _products(model: Any, weights: Weights) -> list[Any]:
    return [
        node
        for node in model.graph.node
        if node.op_type in PRODUCTS and weights.owned_by(node) and not _flag(node, "transA")
        if weights[node.input[1]].dtype == np.float32
        and (node.op_type == "Conv" or weights.axes(node.input[1]) == 2)
    ]


def _flag(node: Any, name: str) -> bool:
    return any(attribute.name == name and attribute.i for attribute in node.attribute)


def _has_inputs_first(node: Any) -> bool:
    """Whether the first axis of its weight is for its inputs. Otherwise the second is."""
    return node.op_type != "Conv" and not _flag(node, "transB")


def _streams(model: Any, weights: Weights) -> Iterable[tuple[list[Any], list[Any]]]:
    """Gives the convolutions that write and that read each set of tensors that must be scaled together.

    A residual connection makes one set of a whole stage. A set that anything else touches is left alone.
    """
    graph, streams = model.graph, dict[str, frozenset[str]]()
    convolutions = [node for node in _products(model, weights) if node.op_type == "Conv"]
    passing = [node for node in graph.node if node.op_type in KEEP_A_SCALE and len(node.output) == 1]
    for tensors in (
        *(node.output for node in convolutions),
        *([*node.input, *node.output] for node in passing),
    ):
        joined = frozenset(tensors).union(*(streams.get(name, ()) for name in tensors))
        streams |= dict.fromkeys(joined, joined)
    for stream in dict.fromkeys(streams.values()):
        writers = [node for node in convolutions if node.output[0] in stream]
        readers = [node for node in convolutions if node.input[0] in stream]
        within = [node for node in passing if node.output[0] in stream]
        uses = len(readers) + sum(len(node.input) for node in within)
        is_closed = len(writers) + len(within) == len(stream) and uses == sum(
            map(weights.uses.__getitem__, stream)
        )
        is_broadcast = len({len(weights[node.input[1]]) for node in writers}) > 1
        if readers and is_closed and not is_broadcast and not stream & {value.name for value in graph.output}:
            yield writers, readers


def _factors(readers: list[Any], weights: Weights, seen: dict[str, Channels]) -> Array:
    """Shares each channel's size evenly between its values and the weights that read them."""
    peaks, reaches = [], []
    for node in readers:
        peak, sizes = seen[node.input[0]].peak, np.abs(weights[node.input[1]])
        sizes = sizes.T if _has_inputs_first(node) else sizes.reshape(*sizes.shape[:2], -1).max(2)
        # Each output has a scale of its own, so a weight counts against the largest of its output's.
        by_group = _relative(sizes).reshape(len(peak) // sizes.shape[1], -1, sizes.shape[1])
        peaks.append(_relative(peak))
        reaches.append(np.sqrt(np.square(by_group).mean(1)).reshape(-1))
    peak, reach = (np.maximum(_relative(np.max(each, 0)), FAINTEST) for each in (peaks, reaches))
    return np.sqrt(np.nan_to_num(peak / reach, nan=1))


def _relative(sizes: Array) -> Array:
    return sizes / np.maximum(sizes.max(-1, keepdims=True), np.finfo(np.float32).tiny)


def _by_weight(weight: Array, by_channel: Array) -> Array:
    """Lays a value for each input channel out by a convolution's outputs and inputs, group by group."""
    by_group = by_channel.reshape(-1, weight.shape[1])
    return np.repeat(by_group, len(weight) // len(by_group), axis=0)


def _times_inputs(node: Any, weights: Weights, factors: Array) -> Array:
    weight = weights[node.input[1]]
    if _has_inputs_first(node):
        return weight * factors[:, None]
    return (weight.T * _by_weight(weight, factors).T).T
