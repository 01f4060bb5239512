"""Converts a graph to 16 bits or int8, with NVIDIA's ModelOpt.

It calibrates on the CPU, and needs no card.
"""

import math
import tempfile
from pathlib import Path

import numpy as np
import onnx

from ampbench.worker.engines import graphs
from ampbench.worker.engines.protocols import Inputs

RANGE_BATCHES = 4  # from which AutoCast finds each tensor's range. It holds them all in memory


def halve(graph: Path, calibration: list[Inputs], converted: Path, number_format: str, pure: bool) -> None:
    from modelopt.onnx.autocast import convert_to_mixed_precision

    limits = {"data_max": math.inf, "init_max": math.inf} if pure else {}
    with tempfile.TemporaryDirectory(prefix="ampbench-") as folder:
        for number, inputs in enumerate(graphs.inputs_taken(graph, calibration[:RANGE_BATCHES])):
            np.savez(Path(folder, f"{number}.npz"), **inputs)
        model = convert_to_mixed_precision(
            _own_copy(graph, Path(folder)),
            number_format,
            keep_io_types=True,
            calibration_data=folder,
            providers=["cpu"],
            **limits,
        )
    graphs.save(model, converted)


def quantise(graph: Path, calibration: list[Inputs], converted: Path) -> None:
    """What stays out of int8 is in fp16."""
    from modelopt.onnx.quantization import quantize

    batches = graphs.inputs_taken(graph, calibration)
    with tempfile.TemporaryDirectory(prefix="ampbench-") as folder:
        quantize(
            _own_copy(graph, Path(folder)),
            "int8",
            {name: np.concatenate([inputs[name] for inputs in batches]) for name in batches[0]},
            calibration_eps=["cpu"],
            use_external_data_format=graphs.is_large(graphs.read_structure(graph)),
            output_path=str(converted),
        )


def _own_copy(graph: Path, folder: Path) -> str:
    """ModelOpt writes files beside the graph that it is given."""
    graphs.save(onnx.load(graph), folder / graph.name)
    return str(folder / graph.name)
