"""Your own Keras model: ampbench run examples/tensorflow_model.py:build"""

import keras
import numpy as np
import tensorflow as tf

from ampbench import Task


def build(batch_size: int, width: int = 256) -> Task:
    # Built here, after ampbench has set the mixed-precision policy.
    model = keras.Sequential(
        [keras.layers.Dense(width, "gelu"), keras.layers.Dropout(0.1), keras.layers.Dense(10)]
    )
    rows = 64 * batch_size
    features, labels = np.random.randn(rows, 64).astype("float32"), np.random.randint(10, size=rows)
    data = tf.data.Dataset.from_tensor_slices((features, labels)).batch(batch_size)
    return Task(model=model, data=data, loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
