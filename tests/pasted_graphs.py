"""Pastes the lines with which a report runs served.py's convolutional classifier on a card."""

import json
import os
import subprocess

import torch

import ampbench
from ampbench.report.wording.graphs import loading
from ampbench.worker.loading import import_builder
from support import ROOT

PRINT = """
(logits,) = outputs.values() if isinstance(outputs, dict) else outputs
print(logits.tolist()[0])"""


def outputs_of_the_lines(folder, python, env=None, prelude=""):
    """Gives the first sample's, for the run's last configuration."""
    code = loading(ampbench.load(folder).view.shown[-1], "cuda").code
    done = subprocess.run(
        [python, "-c", prelude + code + PRINT], env=os.environ | (env or {}), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def expected_outputs():
    task = import_builder(f"{ROOT}/tests/models/served.py:classifier", {"convolutional": True})(16)
    return task.model(torch.ones(1, 64))[0].tolist()
