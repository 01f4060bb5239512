"""Models for ranks. Each process notes its id in pids/, for tests that none is left behind."""

import os
import signal
import subprocess
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from ampbench import Task


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def network():
    return nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 8))


def whole_batch(size):
    generator = torch.Generator().manual_seed(1)
    return torch.randn(size, 32, generator=generator), torch.randint(8, (size,), generator=generator)


def recorded(batch_size):
    """Each rank gets its half of a batch, and saves the weights and gradients of its first update."""
    model = network()
    data = [tuple(each.chunk(2)[rank()] for each in whole_batch(2 * batch_size))]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    dtypes = []
    model[0].register_forward_hook(lambda _, inputs, output: dtypes.append(output.dtype))

    def save(*_):
        hook.remove()
        found = {"weights": model.state_dict(), "gradients": [each.grad for each in model.parameters()]}
        torch.save(found | {"dtype": dtypes[-1], "rank": rank()}, f"update-{os.getpid()}.pt")

    hook = optimizer.register_step_pre_hook(save)
    return Task(model, data, nn.functional.cross_entropy, optimizer)


class Faulty(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.steps, self.layers, self.unused = fault, 0, network(), nn.Linear(2, 2)

    def forward(self, inputs):
        self.steps += 1
        if rank() == 1 and self.steps > 3 and (torch.is_autocast_enabled("cpu") or self.fault == "wait"):
            if self.fault == "raise":
                raise ValueError("planted")
            Path("struck").touch()
            os.kill(os.getpid(), signal.SIGKILL if self.fault == "die" else signal.SIGSTOP)
        return self.layers(inputs)


def faulty(batch_size, fault):
    Path("pids").mkdir(exist_ok=True)
    for pid in (os.getpid(), os.getppid(), subprocess.Popen(["sleep", "600"]).pid):
        Path("pids", str(pid)).touch()
    return Task(Faulty(fault), [whole_batch(batch_size)], nn.functional.cross_entropy)


class Sleeper(nn.Module):
    """Computes for as long as it is told, and has as many gradients as it is told."""

    def __init__(self, seconds, parameters):
        super().__init__()
        self.seconds, self.weight = seconds, nn.Parameter(torch.ones(1))
        self.ballast = nn.Parameter(torch.ones(parameters))

    def forward(self, inputs):
        time.sleep(self.seconds)
        return inputs * self.weight + self.ballast[0]


def straggling(batch_size):
    return Task(
        Sleeper(0.15 if rank() == 1 else 0.03, 1),
        [(torch.ones(batch_size, 1), None)],
        lambda out, _: out.sum(),
    )


def with_gradients_of(batch_size, size):
    model = network()
    return Task(
        model,
        [whole_batch(batch_size)],
        lambda *pair: size * nn.functional.cross_entropy(*pair),
        optimizer=torch.optim.SGD(model.parameters(), lr=0.01 / size),
    )
