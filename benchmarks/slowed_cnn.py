"""`cnn`, with each step drawn out by a share of its own length."""

from time import perf_counter

from ampbench import Task
from ampbench_workloads.cnn.torch import build as build_cnn

PAUSE_SECONDS = 0.05  # a longer gap is another worker's turn


def build(batch_size: int, slowdown: float = 0.0, **shape: int) -> Task:
    task, last = build_cnn(batch_size, **shape), [0.0, 0.0]

    def draw_out(*_: object) -> None:
        now = perf_counter()
        if now - last[0] < PAUSE_SECONDS:
            last[1] = now - last[0]
        while perf_counter() < now + slowdown * last[1]:
            pass
        last[0] = perf_counter()

    task.model.register_forward_pre_hook(draw_out)
    return task
