"""Spares the tests' runs the import of PyTorch, which takes longer than most of them do.

A run starts a fork server, which imports the framework. Here that process is itself forked from one that has
imported PyTorch once for all tests. A run whose variables could change that import gets a new one as usual.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

ADDRESS, SERVED = "WARM_TORCH_ADDRESS", "WARM_TORCH_VARIABLES"
READ_AT_IMPORT = (
    *("TORCH", "PYTORCH", "ATEN", "CUDA", "ONEDNN", "DNNL", "MKL", "OMP", "GOMP", "OPENBLAS"),
    *("MALLOC", "GLIBC", "LD_", "PYTHON", "LANG", "LC_", "HOME", "TMPDIR"),
)
READ_LATER = ("PYTHONPATH", "TORCHINDUCTOR_CACHE_DIR", "CUDA_VISIBLE_DEVICES")


def install():
    """Has this process's runs use the server, which is started now unless a parent has done so."""
    from ampbench.runner.processes import forking

    if ADDRESS not in os.environ:
        _start_server()
    cold = forking.afresh

    def afresh(command, variables):
        if not _can_serve(command, variables):
            return cold(command, variables)
        return lambda group, descriptors: _Child(command, variables, group, descriptors)

    forking.afresh = afresh


def _deciding(variables):
    names = (name for name in variables if name.startswith(READ_AT_IMPORT) and name not in READ_LATER)
    return json.dumps({name: variables[name] for name in sorted(names)})


def _can_serve(command, variables):
    folders = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
    return (
        command[0] == sys.executable
        and command[-1].endswith(":TorchAdapter")
        and _deciding(variables) == os.environ.get(SERVED)
        and not any(
            Path(folder, name).exists() for folder in folders for name in ("sitecustomize.py", "torch")
        )
    )


def _start_server():
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # so that the import opens no card
    folder = tempfile.TemporaryDirectory()
    os.environ.update({ADDRESS: f"{folder.name}/socket", SERVED: _deciding(variables)})
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(os.environ[ADDRESS])
        listener.listen()
        command = [sys.executable, __file__, str(listener.fileno())]
        server = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,  # which closes however the tests end
            stdout=subprocess.DEVNULL,
            env=variables,
            pass_fds=[listener.fileno()],
        )
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)


class _Child:
    """Behaves as Popen does. The server reaps the process, so its status is not known."""

    def __init__(self, command, variables, group, descriptors):
        import psutil

        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect(os.environ[ADDRESS])
            order = [command[1:], dict(variables), str(Path.cwd()), group]
            socket.send_fds(connection, [json.dumps(order).encode()], descriptors)
            self.pid = int(connection.recv(64))
        self._process = psutil.Process(self.pid)

    def poll(self):
        return None if self._process.is_running() else -signal.SIGKILL

    def wait(self):
        while self.poll() is None:
            time.sleep(0.002)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _serve(listener):
    """Returns in each child, with its order, and exits when the tests have ended."""
    import select

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        if "torch" not in sys.modules:  # not before it is needed, since many tests start no framework
            import torch._dynamo  # noqa: F401

            gc.freeze()
        with listener.accept()[0] as connection:
            order, descriptors, _, _ = socket.recv_fds(connection, 2**20, 2)
            if order and not os.fork():
                arguments, variables, folder, group = json.loads(order)
                os.setpgid(0, group)
                connection.send(str(os.getpid()).encode())
                return arguments, variables, folder, descriptors
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _become(arguments, variables, folder, descriptors):
    channel, log = descriptors
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for stream, descriptor in enumerate([os.open(os.devnull, os.O_RDWR), log, log]):
        os.dup2(descriptor, stream)
    os.close(log)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:1] = [
        str(Path(arguments[0]).parent),
        *filter(None, variables.get("PYTHONPATH", "").split(os.pathsep)),
    ]
    sys.argv = [*arguments, str(channel)]
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as listening:
        received = _serve(listening)
    _become(*received)
