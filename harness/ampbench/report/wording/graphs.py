"""The ONNX file that an engine ran: where it is, and the lines that load and run it."""

from ampbench.analysis.result import CellResult
from ampbench.report.wording.answer import Step
from ampbench.report.wording.notes import graph_file
from ampbench.text import without_home

ON_A_CPU = """\
import onnxruntime
session = onnxruntime.InferenceSession({path}, providers=["CPUExecutionProvider"])
{inputs}
outputs = session.run(None, inputs)"""
ON_A_GPU = """\
import onnxruntime
onnxruntime.preload_dlls()
providers = [("CUDAExecutionProvider", {{"use_tf32": 0}}), "CPUExecutionProvider"]
session = onnxruntime.InferenceSession({path}, providers=providers)
{inputs}
outputs = session.run(None, inputs)"""
IN_TENSORRT = """\
import tensorrt
import torch
logger = tensorrt.Logger(tensorrt.Logger.WARNING)
tensorrt.init_libnvinfer_plugins(logger, "")
builder, runtime = tensorrt.Builder(logger), tensorrt.Runtime(logger)
network, config = builder.create_network(0), builder.create_builder_config()
parser = tensorrt.OnnxParser(network, logger)
assert parser.parse_from_file({path})
config.clear_flag(tensorrt.BuilderFlag.TF32)
built = bytes(builder.build_serialized_network(network, config))  # save this, to build only once on a card
engine = runtime.deserialize_cuda_engine(built)
context = engine.create_execution_context()
{inputs}
inputs = {{name: torch.from_numpy(array).cuda() for name, array in inputs.items()}}
{outputs}
for name, tensor in (inputs | outputs).items():
    context.set_tensor_address(name, tensor.data_ptr())
assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
torch.cuda.synchronize()"""


def loading(result: CellResult, device: str, verb: str = "Deploy") -> Step | None:
    """`device` is the engine's name for its kind. There is no step if the file is not there."""
    graph, path, engine = result.serving.graph, result.serving.graph_path, result.cell.framework
    if not graph or not path or engine not in ("onnxruntime", "tensorrt"):
        return None
    name = without_home(str(path))
    ones = (f"    {one.name!r}: np.ones({one.shape}, np.{one.dtype})," for one in graph.graph_inputs)
    room = (
        f"    {one.name!r}: torch.empty(tuple(context.get_tensor_shape({one.name!r})), "
        f'dtype=torch.{one.dtype}, device="cuda"),'
        for one in graph.graph_outputs
    )
    template = IN_TENSORRT if engine == "tensorrt" else ON_A_GPU if device == "cuda" else ON_A_CPU
    code = template.format(
        path=f"os.path.expanduser({name!r})" if name.startswith("~") else repr(name),
        inputs="\n".join(["inputs = {  # put your own here, in these shapes", *ones, "}"]),
        outputs="\n".join(["outputs = {", *room, "}"]),
    )
    imports = ["import os"] * name.startswith("~") + ["import numpy as np"]
    return Step(
        f"{verb} {graph_file(result)}, which is what was measured. To run it:", "\n".join([*imports, code])
    )
