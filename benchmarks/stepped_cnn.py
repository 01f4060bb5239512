"""The `cnn` workload at its CPU size, with a step in place of its loss."""

from ampbench import Task
from ampbench_workloads.cnn import CNN
from ampbench_workloads.cnn.torch import build as build_cnn


def with_a_loss(batch_size: int) -> Task:
    return build_cnn(batch_size, **CNN.small.shape)


def build(batch_size: int) -> Task:
    task = with_a_loss(batch_size)
    return Task(task.model, task.data, step=lambda model, batch: task.loss(model(batch[0]), batch[1]))
