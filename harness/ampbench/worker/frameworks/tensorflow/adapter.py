"""TensorFlow's device, flags and memory meters."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.framework import Adapter, Facts, Setting
from ampbench.protocols.images import PIXEL_DEVIATION, PIXEL_MEAN, SMALLEST_CROP, ImageSource, Pipeline
from ampbench.protocols.task import Task
from ampbench.worker.experiments.kernels import random_bytes
from ampbench.worker.frameworks.tensorflow import GRAPH_REWRITE
from ampbench.worker.frameworks.tensorflow.auditable import KerasAuditableTask
from ampbench.worker.frameworks.tensorflow.operator_tools import TensorFlowOperatorTools
from ampbench.worker.frameworks.tensorflow.stepper import KerasStepper

POLICIES = {"fp16": "mixed_float16", "bf16": "mixed_bfloat16"}


class TensorFlowAdapter(Adapter):
    def __init__(self, setting: Setting) -> None:
        if setting.precision == GRAPH_REWRITE.name and setting.options.get("compile") == "on":
            raise Unsupported(
                "XLA bypasses TensorFlow's graph rewrite, so with --compile on this would run in fp32. "
                "Use -p fp16, which works under XLA."
            )
        self._setting = setting
        kind = "GPU" if setting.device_kind == "cuda" else setting.device_kind.upper()
        self._device = f"{kind}:0"
        if kind != "CPU":
            _open_accelerator(kind)
        self.enforce_precision()
        keras.utils.set_random_seed(setting.seed)

    @staticmethod
    def describe_build() -> Facts:
        build = tf.sysconfig.get_build_info()
        return {
            "version": tf.__version__,
            "commit": tf.version.GIT_VERSION,
            "Keras": keras.__version__,
            "CUDA": str(build.get("cuda_version", "yes" if build.get("is_cuda_build") else "none")),
        }

    def enforce_precision(self) -> None:
        precision = self._setting.precision
        tf.config.experimental.enable_tensor_float_32_execution(precision == "tf32")
        rewrites = precision == GRAPH_REWRITE.name
        tf.config.optimizer.set_experimental_options({"auto_mixed_precision": rewrites})
        tf.config.optimizer.set_jit(False)
        # A model's file may set TF_XLA_FLAGS itself, and that overrules the line above.
        pywrap_tf_session.TF_SetXlaAutoJitMode("0")
        keras.mixed_precision.set_global_policy(POLICIES.get(precision, "float32"))

    def settings(self) -> Facts:
        rewrites = tf.config.optimizer.get_experimental_options()["auto_mixed_precision"]
        return {
            "policy": keras.mixed_precision.global_policy().name,
            "TF32": str(tf.config.experimental.tensor_float_32_execution_enabled()),
            "auto_mixed_precision": str(rewrites),
            "XLA": self._setting.options.get("compile", "off"),
        }

    def stepper(self, task: Task) -> KerasStepper:
        return KerasStepper(task, self._setting, self._device)

    def auditable(self, task: Task, mode: str) -> KerasAuditableTask:
        return KerasAuditableTask(KerasStepper(task, replace(self._setting, mode=mode), self._device))

    def operator_tools(self) -> TensorFlowOperatorTools:
        return TensorFlowOperatorTools(self._device, self._setting.format)

    def pipeline(self, source: ImageSource) -> Pipeline:
        """Images come through tf.data and TensorFlow's own decoders."""

        def load(path: Any, label: Any) -> tuple[Any, Any]:
            image = _decode(path)
            shorter = tf.cast(tf.reduce_min(tf.shape(image)[:2]), tf.float32)
            side = tf.maximum(1, tf.cast(shorter * tf.random.uniform((), SMALLEST_CROP, 1), tf.int32))
            image = tf.image.resize(tf.image.random_crop(image, (side, side, 3)), (source.image_size,) * 2)
            return (tf.image.random_flip_left_right(image) - PIXEL_MEAN) / PIXEL_DEVIATION, label

        paths = list(map(os.fsencode, source.paths))
        files = tf.data.Dataset.from_tensor_slices((paths, list(source.labels)))
        images = files.repeat().map(load, source.workers or None)
        batches = images.batch(source.batch_size, drop_remainder=True)
        options = tf.data.Options()
        # Otherwise tf.data adds prefetching and threads of its own, and the flags would mean nothing.
        options.autotune.enabled = options.experimental_optimization.inject_prefetch = False
        batches = batches.prefetch(source.workers * source.prefetch).with_options(options)
        return Pipeline(batches, lambda path: _decode(os.fsencode(path)))

    def copier(self, source: int | None, target: int | None, size: int) -> Callable[[], object]:
        kind = self._device.partition(":")[0]
        out_of, into = ("CPU:0" if index is None else f"{kind}:{index}" for index in (source, target))
        with tf.device(out_of):
            filled = tf.identity(random_bytes(size).view("int64"))

        def copy() -> None:
            # A tensor keeps its copies on other devices. A new alias of it has none, and costs no copy.
            with tf.device(out_of):
                fresh = tf.identity(filled)
            with tf.device(into):
                if out_of == into:
                    tf.raw_ops.DeepCopy(x=fresh)
                else:
                    tf.identity(fresh)
            tf.test.experimental.sync_devices()

        return copy

    def reset_memory_peaks(self) -> None:
        if self._device != "CPU:0":
            tf.config.experimental.reset_memory_stats(self._device)

    def memory_peaks(self) -> dict[str, int]:
        if self._device == "CPU:0":
            return {}
        return {"allocator_peak_bytes": tf.config.experimental.get_memory_info(self._device)["peak"]}

    @staticmethod
    def is_out_of_memory(error: BaseException) -> bool:
        # The second is a copy to the card that found no room.
        return isinstance(error, tf.errors.ResourceExhaustedError) or (
            isinstance(error, tf.errors.InternalError) and "Dst tensor is not initialized" in str(error)
        )


def _open_accelerator(kind: str) -> None:
    """TensorFlow would otherwise carry on silently on the CPU."""
    if kind == "GPU" and not tf.test.is_built_with_cuda():
        raise Unsupported(
            "This TensorFlow was built without CUDA. Install tensorflow[and-cuda], or pass --device cpu."
        )
    devices = tf.config.list_physical_devices(kind)
    if not devices:
        raise TaskError(
            f"TensorFlow finds no {kind}, most often for want of its CUDA libraries. See the log."
        )
    for device in devices:
        tf.config.experimental.set_memory_growth(device, True)


def _decode(path: Any) -> Any:
    return tf.io.decode_image(tf.io.read_file(path), channels=3, expand_animations=False)
