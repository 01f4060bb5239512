"""A saved Keras model, with the loss and the optimizer that it was compiled with.

`python loaded_keras.py` saves one.
"""

import keras
import numpy as np

from ampbench import Task


def batches(batch_size):
    return [(np.random.randn(batch_size, 64).astype("float32"), np.random.randint(10, size=batch_size))]


def build(batch_size):
    return Task(keras.saving.load_model("classifier.keras"), batches(batch_size))


if __name__ == "__main__":
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(256, "gelu"), keras.layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.train_on_batch(*batches(8)[0])
    model.save("classifier.keras")
