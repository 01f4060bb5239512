"""Plain training loops for the examples, as their users would write them. They know nothing of ampbench."""

from itertools import cycle, islice
from types import SimpleNamespace

import torch
from torch.nn.functional import cross_entropy

from ampbench.worker.frameworks import MOMENTUM


def endlessly(data):
    while True:
        yield from data


def loop(optimizer, batches, loss_of, steps, autocast, scaler, scheduler=None, clip=None, accumulate=1):
    batches = endlessly(batches)
    for _ in range(steps):
        optimizer.zero_grad()
        for batch in islice(batches, accumulate):
            with autocast():
                loss = loss_of(batch) / accumulate
            scaler.scale(loss).backward()
        if clip:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip)
        scaler.step(optimizer)
        scaler.update()
        if scheduler:
            scheduler.step()


def sgd(model):
    return torch.optim.SGD(model.parameters(), 1e-3, MOMENTUM)


def fine_tune(task, *how):
    model = task.model.train()
    loop(task.optimizer, task.data, lambda batch: model(**batch).loss, *how, task.scheduler, 1.0, 2)


def lora(task, steps, autocast, scaler):
    with autocast():
        is_fp32 = not torch.is_autocast_enabled("cpu")
    model = task.model.float() if is_fp32 else task.model
    loop(task.optimizer, task.data, lambda batch: model(**batch).loss, steps, autocast, scaler)


def detector(task, *how):
    loop(sgd(task.model), task.data, lambda batch: sum(task.model(*batch).values()), *how)


def packed_rnn(task, *how):
    loop(sgd(task.model), task.data, lambda batch: cross_entropy(task.model(batch[0]), batch[1]), *how)


def gan(task, steps, autocast, scaler):
    for real in islice(cycle(task.data), steps):
        for loss_of, optimizer in zip(task.step, task.optimizer, strict=True):
            optimizer.zero_grad()
            with autocast():
                loss = loss_of(task.model, real)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
        scaler.update()


def lightning_module(task, *how):
    module = task.model
    module._trainer = SimpleNamespace(estimated_stepping_batches=10 * len(task.data))
    configured = module.configure_optimizers()
    schedule = configured["lr_scheduler"]["scheduler"]
    loop(
        configured["optimizer"],
        task.data,
        lambda batch: cross_entropy(module.net(batch[0]), batch[1]),
        *how,
        schedule,
    )


def notebook(task, *how):
    loop(sgd(task.model), task.data, lambda batch: cross_entropy(task.model(batch[0]), batch[1]), *how)
