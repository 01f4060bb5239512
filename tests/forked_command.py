"""Runs `ampbench` in a process of its own, forked from one that has imported pandas and matplotlib.

Importing those is half of a short command's time. ampbench itself is still imported afresh.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import warm_torch

LIBRARIES = [
    "pandas",
    "scipy.special",
    "matplotlib.figure",
    "matplotlib.backends.backend_agg",
    "jinja2",
    "rich.live",
    "rich.table",
    "cattrs",
    "filelock",
    "psutil",
    "pynvml",
    "typer",
]
_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(LIBRARIES)
if warm_torch.ADDRESS not in os.environ:  # in the tests' own process, for the runs that it makes itself
    warm_torch.install()


def run(arguments, cwd, env, timeout):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _server.Process(target=_main, args=(arguments, Path(cwd or ".").absolute(), env, streams))
        process.start()
        try:
            process.join(timeout)
            status = process.exitcode
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, status, *(path.read_text() for path in streams))


def _main(arguments, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(streams, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv[1:] = arguments
    warm_torch.install()
    runpy.run_module("ampbench", run_name="__main__")
