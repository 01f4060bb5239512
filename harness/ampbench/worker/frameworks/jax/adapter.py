"""JAX's device, flags and memory meters."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from importlib import metadata

import flax
import jax
import numpy as np
import optax

from ampbench.errors import Unsupported
from ampbench.protocols.auditable import Array
from ampbench.protocols.framework import Adapter, Facts, Setting
from ampbench.protocols.images import ImageSource, Pipeline
from ampbench.protocols.task import Task
from ampbench.worker.data.images import CHANNELS_LAST, Images, pillow_crop
from ampbench.worker.experiments.kernels import random_bytes
from ampbench.worker.frameworks.jax.auditable import JaxAuditableTask
from ampbench.worker.frameworks.jax.operator_tools import JaxOperatorTools
from ampbench.worker.frameworks.jax.stepper import JaxStepper

# 16-bit cells keep JAX's default, since any other stops XLA from fusing their matmuls.
MATMUL_PRECISIONS = {"fp32": "highest", "tf32": "tensorfloat32"}


def _cuda_plugins() -> list[str]:
    return [entry.name for entry in metadata.entry_points(group="jax_plugins") if "cuda" in entry.name]


class JaxAdapter(Adapter):
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._stepper: JaxStepper | None = None
        if setting.device_kind == "cuda" and not _cuda_plugins():
            raise Unsupported(
                "This JAX has no CUDA plugin. Install jax[cuda13] or jax[cuda12], or pass --device cpu."
            )
        # On a card a compiled program holds the autotuner's luck, which rounds must not share.
        if setting.scratch and setting.device_kind == "cpu":
            jax.config.update("jax_compilation_cache_dir", setting.scratch)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # Named, since JAX skips a platform whose device files it cannot see.
        self._device = jax.devices(setting.device_kind)[0]
        self.enforce_precision()

    @staticmethod
    def describe_build() -> Facts:
        return {
            "version": jax.__version__,
            "jaxlib": metadata.version("jaxlib"),
            "Flax": flax.__version__,
            "Optax": optax.__version__,
            "CUDA": ", ".join(_cuda_plugins()) or "none",
        }

    def enforce_precision(self) -> None:
        jax.config.update("jax_default_matmul_precision", MATMUL_PRECISIONS.get(self._setting.format))

    def settings(self) -> Facts:
        return {"jax_default_matmul_precision": jax.config.jax_default_matmul_precision or "default"}

    def stepper(self, task: Task) -> JaxStepper:
        self._stepper = JaxStepper(task, self._setting)
        return self._stepper

    def auditable(self, task: Task, mode: str) -> JaxAuditableTask:
        return JaxAuditableTask(JaxStepper(task, replace(self._setting, mode=mode)))

    def operator_tools(self) -> JaxOperatorTools:
        return JaxOperatorTools(self._setting.format)

    def pipeline(self, source: ImageSource) -> Pipeline:
        """JAX has no input pipeline of its own, so threads decode with Pillow, which releases the GIL."""
        images = Images(source, pillow_crop, CHANNELS_LAST)

        def load(indices: list[int]) -> tuple[Array, Array]:
            return np.stack([images[index][0] for index in indices]), images.labels[indices]

        def prefetched() -> Iterator[tuple[Array, Array]]:
            queue: deque[Future[tuple[Array, Array]]] = deque()
            with ThreadPoolExecutor(source.workers) as pool:
                for indices in source.batch_indices():
                    queue.append(pool.submit(load, indices))
                    if len(queue) > source.workers * source.prefetch:
                        yield queue.popleft().result()

        batches = prefetched() if source.workers else map(load, source.batch_indices())
        return Pipeline(batches, lambda path: pillow_crop(path, source.image_size))

    def copier(self, source: int | None, target: int | None, size: int) -> Callable[[], object]:
        out_of, into = (
            jax.devices("cpu")[0] if index is None else jax.devices(self._setting.device_kind)[index]
            for index in (source, target)
        )
        filled = jax.device_put(random_bytes(size), out_of)

        def copy() -> object:
            # An array keeps its copy on the host. A new one over the same buffer has none.
            fresh = jax.make_array_from_single_device_arrays(filled.shape, filled.sharding, [filled])
            if target is None and out_of.platform != "cpu":
                return jax.device_get(fresh)  # `device_put` would copy it once more, within the host
            return jax.device_put(fresh, into, may_alias=False).block_until_ready()

        return copy

    def memory_peaks(self) -> dict[str, int]:
        """JAX cannot reset its allocator's peak, which would hold autotuning, and so is not used."""
        peaks = {"program_peak_bytes": self._stepper.program_bytes()} if self._stepper else {}
        if pool := (self._device.memory_stats() or {}).get("pool_bytes"):
            peaks["allocator_pool_bytes"] = pool
        return peaks

    @staticmethod
    def is_out_of_memory(error: BaseException) -> bool:
        return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
