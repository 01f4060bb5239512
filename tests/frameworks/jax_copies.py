"""Runs in JAX's interpreter. An array caches its host copy, so each timed copy needs a new one."""

import json
from unittest import mock

import jax
import numpy as np

from ampbench.protocols.framework import Setting
from ampbench.worker.experiments.kernels import random_bytes
from ampbench.worker.frameworks.jax.adapter import JaxAdapter

jax.config.update("jax_num_cpu_devices", 2)
copy = JaxAdapter(Setting("cpu", None, "infer", "fp32", "fp32", 0)).copier(1, None, 1024)
with mock.patch.object(jax, "device_put", wraps=jax.device_put) as put:
    copies = [copy() for _ in range(3)]
sources = [call.args[0] for call in put.call_args_list]
found = {
    "sources": len(set(map(id, sources))),
    "buffers": len({source.unsafe_buffer_pointer() for source in sources}),  # making one copies nothing
    "intact": all(np.array_equal(each, random_bytes(1024)) for each in copies),
}
print(json.dumps(found))
