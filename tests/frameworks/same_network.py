"""Runs in a framework's own interpreter: counts each workload, and runs it from PyTorch's weights.

Usage: same_network.py ADAPTER FOLDER. PyTorch goes first, and writes the weights.
"""

import gc
import json
import sys
from contextlib import nullcontext
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from ampbench.protocols.framework import Setting
from ampbench.worker.replacing import replaced
from ampbench_workloads import cnn, resnet, transformer

WORKLOADS = {
    "cnn": cnn.CNN,
    "resnet18": resnet.RESNET18,
    "resnet50": resnet.RESNET50,
    "bert-base": transformer.BERT_BASE,
    "vit-b16": transformer.VIT_B16,
    "gpt2": transformer.GPT2,
}
TORCH_NAMES = {
    **dict.fromkeys(("kernel", "gamma", "scale", "embedding", "embeddings"), "weight"),
    **dict.fromkeys(("moving_mean", "mean"), "running_mean"),
    **dict.fromkeys(("moving_variance", "var"), "running_var"),
    "beta": "bias",
}
PROJECTIONS = ["query", "key", "value"]


def randomised(weights):
    """No scale, bias or statistic stays at 0 or 1, where it would hide a branch or a mistake."""
    random = np.random.default_rng(1)
    for name, values in weights.items():
        if name.endswith("running_var"):
            values[:] = random.uniform(0.5, 1.5, values.shape)
        elif values.ndim == 1 and name.endswith("weight"):
            values[:] = random.uniform(0.5, 1.5, values.shape) * (1 if values.any() else 0.2)
        elif values.ndim == 1:
            values[:] = random.normal(0, 0.1, values.shape)
        elif "blocks" in name:
            values *= 4  # or attention is near uniform, and the two GELUs agree
    return weights


def from_torch(weights, name, current):
    layer, _, leaf = name.removeprefix("batch_stats.").rpartition(".")
    if leaf == "mask":
        return current
    if leaf in ("tokens", "positions", "segments", "class_token"):
        return weights[f"{leaf}.weight"]
    parent, _, last = layer.rpartition(".")
    kind = TORCH_NAMES.get(leaf, leaf)
    if last in PROJECTIONS:
        fused = weights[f"{parent}.qkv.{kind}"]
        by_head = fused.reshape(-1, 3, transformer.HEAD_WIDTH, *fused.shape[1:])
        values = by_head[:, PROJECTIONS.index(last)].reshape(-1, *fused.shape[1:])
    else:
        values = weights[f"{layer.replace('attention_output', 'out')}.{kind}"]
    if leaf == "kernel":
        values = values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T
    return values.reshape(current.shape)


def open_workload(name, batch_size, shape, mode):
    workload = WORKLOADS[name]
    task = resolve_name(workload.builders[framework])(batch_size, **workload.arguments, **shape)
    task.data = task.data[:1]
    return adapter.auditable(task, mode)


def uninitialised():
    """Drawing a full-sized model's weights takes longer than counting them."""
    if framework != "torch":
        return nullcontext()
    drawing = dict.fromkeys(
        ("normal_", "kaiming_uniform_", "kaiming_normal_"), lambda x, *_, **__: x.data.zero_()
    )
    return replaced(sys.modules["torch.nn.init"], **drawing)


def count(name):
    with uninitialised():
        subject = open_workload(name, 1, WORKLOADS[name].standard.shape, "infer")
    weights = subject.weights()
    return {
        "parameters": sum(weights[each].size for each in subject.trainable()),
        "macs": sum(operator.macs for operator in subject.trace(subject.next_batch()).operators),
    }


def run(name, write_weights):
    subject = open_workload(name, 4, WORKLOADS[name].small.shape, "train")
    path = folder / f"{name}.npz"
    if write_weights:
        np.savez(path, **randomised(subject.weights()))
    theirs = dict(np.load(path))
    subject.load({key: from_torch(theirs, key, values) for key, values in subject.weights().items()})

    logits = subject.predict(subject.next_batch())
    losses = []
    for _ in range(2):
        subject.stepper.step()
        losses.append(subject.stepper.check().loss)
    return {"logits": logits.ravel().tolist(), "losses": losses}


def with_v1_stride(blocks):
    def moved(block):
        first, second, *rest = block.branch
        return block._replace(branch=(first._replace(stride=second.stride), second._replace(stride=1), *rest))

    return lambda depth: [moved(block) for block in blocks(depth)]


framework, folder = sys.argv[1].split(".")[3], Path(sys.argv[2])
adapter = resolve_name(sys.argv[1])(Setting("cpu", None, "train", "fp32", "fp32", seed=0))
found = {}
for name in WORKLOADS:
    found[name] = run(name, write_weights=framework == "torch") | count(name)
    gc.collect()
resnet.blocks = with_v1_stride(resnet.blocks)
found["resnet50-v1"] = run("resnet50", write_weights=False) | count("resnet50")
(folder / f"{framework}.json").write_text(json.dumps(found))
