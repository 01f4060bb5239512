"""Your own Gluon model: ampbench run examples/mxnet_model.py:build"""

import mxnet as mx
from mxnet import gluon

from ampbench import Task


def build(batch_size: int, width: int = 256) -> Task:
    model = gluon.nn.HybridSequential()
    model.add(gluon.nn.Dense(width, "relu"), gluon.nn.Dropout(0.1), gluon.nn.Dense(10))
    data = [(mx.nd.random.randn(batch_size, 64), mx.nd.random.randint(0, 10, batch_size)) for _ in range(4)]
    return Task(model=model, data=data, loss=gluon.loss.SoftmaxCrossEntropyLoss())
