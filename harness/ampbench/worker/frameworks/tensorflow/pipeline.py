"""Images through tf.data and TensorFlow's own decoders."""

import os
from typing import Any

import tensorflow as tf

from ampbench.protocols.images import PIXEL_DEVIATION, PIXEL_MEAN, SMALLEST_CROP, ImageSource, Pipeline


def _decode(path: Any) -> Any:
    return tf.io.decode_image(tf.io.read_file(path), channels=3, expand_animations=False)


def pipeline(source: ImageSource) -> Pipeline:
    def load(path: Any, label: Any) -> tuple[Any, Any]:
        image = _decode(path)
        shorter = tf.cast(tf.reduce_min(tf.shape(image)[:2]), tf.float32)
        side = tf.maximum(1, tf.cast(shorter * tf.random.uniform((), SMALLEST_CROP, 1), tf.int32))
        image = tf.image.resize(tf.image.random_crop(image, (side, side, 3)), (source.image_size,) * 2)
        return (tf.image.random_flip_left_right(image) - PIXEL_MEAN) / PIXEL_DEVIATION, label

    files = tf.data.Dataset.from_tensor_slices((list(map(os.fsencode, source.paths)), list(source.labels)))
    batches = files.repeat().map(load, source.workers or None).batch(source.batch_size, drop_remainder=True)
    options = tf.data.Options()
    # Otherwise tf.data adds prefetching and threads of its own, and the flags would mean nothing.
    options.autotune.enabled = options.experimental_optimization.inject_prefetch = False
    batches = batches.prefetch(source.workers * source.prefetch).with_options(options)
    return Pipeline(batches, lambda path: _decode(os.fsencode(path)))
