"""MXNet's device and AMP."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.contrib import amp

from ampbench.errors import Unsupported
from ampbench.protocols.framework import Adapter, Facts, Setting
from ampbench.protocols.images import ImageSource, Pipeline
from ampbench.protocols.task import Task
from ampbench.worker.data.images import CHANNELS_FIRST, Images, random_square
from ampbench.worker.experiments.kernels import random_bytes
from ampbench.worker.failure import library_ran_out
from ampbench.worker.frameworks.mxnet import MXNET
from ampbench.worker.frameworks.mxnet.auditable import GluonAuditableTask
from ampbench.worker.frameworks.mxnet.operator_tools import MXNetOperatorTools
from ampbench.worker.frameworks.mxnet.stepper import GluonStepper

AMP_DTYPES = {"fp16": "float16", "bf16": "bfloat16"}


class MXNetAdapter(Adapter):
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._context = _open_card() if setting.device_kind == "cuda" else mx.Context(setting.device_kind)
        self._amp_dtype = AMP_DTYPES.get(setting.format)
        if reason := MXNET.lacks.get((setting.device_kind, setting.format)):  # `doctor` asks for any format
            raise Unsupported(reason)
        if self._amp_dtype:
            # This cannot be undone. If a model's file calls it, the audit of the baseline says so.
            amp.init(self._amp_dtype)
            self._try_amp()
        mx.random.seed(setting.seed)

    @staticmethod
    def describe_build() -> Facts:
        features, titles = mx.runtime.Features(), {"CUDA": "CUDA", "CUDNN": "cuDNN", "MKLDNN": "oneDNN"}
        enabled = {title: "yes" if features.is_enabled(name) else "none" for name, title in titles.items()}
        return {"version": mx.__version__, **enabled}

    def settings(self) -> Facts:
        return {
            "amp": self._amp_dtype or "off",
            "cuDNN autotune": os.environ.get("MXNET_CUDNN_AUTOTUNE_DEFAULT", "1"),
        }

    def stepper(self, task: Task) -> GluonStepper:
        return GluonStepper(task, self._setting, self._context)

    def auditable(self, task: Task, mode: str) -> GluonAuditableTask:
        return GluonAuditableTask(GluonStepper(task, replace(self._setting, mode=mode), self._context))

    def operator_tools(self) -> MXNetOperatorTools:
        return MXNetOperatorTools(self._context, self._amp_dtype)

    def pipeline(self, source: ImageSource) -> Pipeline:
        """Images come through Gluon's DataLoader and MXNet's OpenCV decoder."""
        images = Images(source, _crop, CHANNELS_FIRST)
        images.labels = images.labels.astype(np.float32)  # as Gluon's losses take them

        def batches() -> Iterator[Any]:
            yield from mx.gluon.data.DataLoader(
                images,
                batch_sampler=source.batch_indices(),
                num_workers=source.workers,
                prefetch=source.workers * source.prefetch,
            )

        return Pipeline(batches(), _decode)

    def copier(self, source: int | None, target: int | None, size: int) -> Callable[[], object]:
        kind = self._context.device_type
        host = mx.cpu_pinned() if kind == "gpu" else mx.cpu()
        out_of, into = (
            mx.nd.array(random_bytes(size), host if index is None else mx.Context(kind, index), "uint8")
            for index in (source, target)
        )
        return lambda: out_of.copyto(into).wait_to_read()

    def _try_amp(self) -> None:
        """Whether AMP runs depends on the processor's instructions, so a tiny network finds out."""
        network = mx.gluon.nn.HybridSequential()
        network.add(mx.gluon.nn.Conv2D(8, 3, in_channels=8), mx.gluon.nn.Dense(8, in_units=8))
        network.initialize(ctx=self._context)
        network.hybridize()
        training = self._setting.mode == "train"
        try:
            with mx.autograd.record() if training else mx.autograd.predict_mode():
                output = network(mx.nd.ones((2, 8, 3, 3), self._context)).sum()
            if training:
                output.backward()
            output.asnumpy()
            mx.nd.waitall()
        except mx.MXNetError as error:
            if library_ran_out(error) or self.is_out_of_memory(error):
                raise
            cause = str(error).strip().splitlines()[-1].removeprefix("MXNetError: ").strip()
            raise Unsupported(
                f"MXNet cannot run {self._amp_dtype} AMP on this {self._context.device_type.upper()}: {cause}"
            ) from None


def _open_card() -> mx.Context:
    if not mx.runtime.Features().is_enabled("CUDA"):
        raise Unsupported("This MXNet was built without CUDA. Install mxnet-cu117, or pass --device cpu.")
    try:
        (mx.nd.ones(8, mx.gpu()) + 1).asnumpy()
    except mx.MXNetError as error:
        if "no kernel image" in str(error):
            raise Unsupported("This MXNet has no code for the card: no kernel image is available.") from None
        raise
    return mx.gpu()


def _decode(path: str) -> Any:
    image = mx.image.imdecode(Path(path).read_bytes())
    image.wait_to_read()  # or its error would surface in some later operator
    return image


def _crop(path: str, size: int) -> Any:
    image = _decode(path)
    left, top, side = random_square(image.shape[1], image.shape[0])
    return mx.image.fixed_crop(image, left, top, side, side, (size, size), interp=1).asnumpy()
