"""Runs in TensorFlow's interpreter: what --compile on refuses, and what its audits see."""

import json
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from ampbench import Task, Unsupported
from ampbench.protocols.framework import Setting
from ampbench.worker.frameworks.tensorflow.adapter import TensorFlowAdapter


class Probe(keras.Layer):
    """Gives 2 under XLA, and 1 elsewhere."""

    def call(self, inputs):
        return tf.ones_like(inputs) * (2.0 if tf.__internal__.get_enclosing_xla_context() else 1.0)


def subject(layer, compile="on", precision="fp32"):
    setting = Setting("cpu", None, "infer", precision, precision[:4], 0, options={"compile": compile})
    task = Task(keras.Sequential([layer]), [(np.ones((2, 3, 4), "float32"), np.ones(2))])
    return TensorFlowAdapter(setting).auditable(task, "infer")


def refusal(*arguments, **keywords):
    try:
        subject(*arguments, **keywords)
    except Unsupported as error:
        return str(error)
    return None


found = {"rewrite": refusal(Probe(), precision="fp16-graph"), "plain RNN": refusal(keras.layers.LSTM(4))}
with mock.patch("keras.src.backend.rnn.cudnn_ok", return_value=True):  # as on a card
    rnn = keras.layers.Bidirectional(keras.layers.LSTM(4))
found["cuDNN RNN"] = refusal(rnn)
for compile in ("off", "on"):
    audited, observer = subject(Probe(name="probe"), compile), mock.Mock()
    observer.layer.return_value = None
    batch = audited.next_batch()
    audited.evaluate(batch, observer, 1.0)
    found[compile] = {
        "output": float(observer.output.call_args.args[0].mean()),
        "prediction": float(audited.predict(batch).mean()),
        "layers": [call.args[0] for call in observer.layer.call_args_list],
    }
print(json.dumps(found))
