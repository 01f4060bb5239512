"""Runs in MXNet's interpreter: reads AMP's graphs, and drives its loss scaler, where fp16 cannot execute."""

import json
from dataclasses import replace
from pkgutil import resolve_name

import mxnet as mx
import numpy as np
from mxnet.contrib import amp

from ampbench import Task
from ampbench.protocols.framework import Setting
from ampbench.worker.frameworks.mxnet.auditable import GluonAuditableTask
from ampbench.worker.frameworks.mxnet.stepper import GluonStepper
from ampbench_workloads import resnet, transformer

SETTING = Setting("cpu", None, "train", "fp16", "fp16", seed=0)
amp.init("float16")
found = {}
for name, workload in (("resnet50", resnet.RESNET50), ("gpt2", transformer.GPT2)):
    task = resolve_name(workload.builders["mxnet"])(1, **workload.arguments, **workload.small.shape)
    subject = GluonAuditableTask(GluonStepper(task, replace(SETTING, mode="infer"), mx.cpu()))
    found[name] = [[each.layer, each.dtype] for each in subject.trace(subject.next_batch()).operators]

# Layer norm stays in fp32 under AMP, so it runs on a CPU. The first batch's gradient overflows when scaled.
model = mx.gluon.nn.LayerNorm(in_channels=4)
data = [(np.random.randn(2, 4), np.full((2, 4), weight)) for weight in (1e36, 1.0)]
stepper = GluonStepper(Task(model, data, lambda out, y: out * y), SETTING, mx.cpu())
found["scaler"] = []
for _ in range(2):
    stepper.step()
    found["scaler"].append([stepper.check().loss_scale, float(model.beta.data()[0].asscalar())])
print(json.dumps(found))
