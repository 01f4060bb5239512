"""Prints what a framework's own pipeline makes of a listing: python pipeline.py FRAMEWORK LISTING"""

import json
import sys
from importlib import import_module
from itertools import islice
from pkgutil import resolve_name

import numpy as np

from ampbench import Task
from ampbench.errors import TaskError
from ampbench.protocols.framework import Setting
from ampbench.worker.data.images import with_images

name, listing = sys.argv[1:]
framework = getattr(import_module(f"ampbench.worker.frameworks.{name}"), name.upper())
adapter = resolve_name(framework.adapter)(Setting("cpu", None, "train", "fp32", "fp32", 0))
random_batch = np.zeros((2, 8, 8, 3) if framework.channels_last else (2, 3, 8, 8))
found = {}
for workers in (0, 2):
    task = with_images(Task(None, [(random_batch, None)]), adapter, listing, workers, 2)
    seen = found[workers] = {"shapes": [], "means": [], "labels": []}
    try:
        for batch in islice(task.data, 30):
            images, labels = (each.asnumpy() if name == "mxnet" else np.asarray(each) for each in batch)
            seen["shapes"].append(images.shape == random_batch.shape and images.dtype == np.float32)
            seen["means"] += images.mean((1, 2, 3)).tolist()
            seen["labels"] += labels.tolist()
    except TaskError as error:
        seen["error"] = str(error)
print(json.dumps(found))
