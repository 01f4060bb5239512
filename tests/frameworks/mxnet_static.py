"""Runs in MXNet's interpreter: an audit under --compile on, against one without."""

import json
from unittest import mock

import mxnet as mx
import numpy as np

from ampbench import Task
from ampbench.protocols.framework import Setting
from ampbench.worker.frameworks.mxnet.adapter import MXNetAdapter

model = mx.gluon.nn.HybridSequential()
model.add(mx.gluon.nn.Dense(16), mx.gluon.nn.Dropout(0.5), mx.gluon.nn.Dense(1))
task = Task(model, [(np.ones((2, 4), "float32"), np.ones(2, "float32"))], mx.gluon.loss.L2Loss())
gradients = []
for compile in ("off", "on"):
    setting = Setting("cpu", None, "train", "fp32", "fp32", 0, options={"compile": compile})
    subject, observer = MXNetAdapter(setting).auditable(task, "train"), mock.Mock()
    with mock.patch.object(model, "_call_cached_op", wraps=model._call_cached_op) as hybridised:
        subject.evaluate(subject.next_batch(), observer, 1.0)
    gradients.append(np.concatenate([call.args[1].ravel() for call in observer.gradient.call_args_list]))
found = {
    "static afterwards": dict(model._flags).get("static_alloc"),
    "layers": observer.layer.call_count,
    "hybridised passes": hybridised.call_count,
    "difference": float(np.abs(gradients[0] - gradients[1]).max()),
}
print(json.dumps(found))
