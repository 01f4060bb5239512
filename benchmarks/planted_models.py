"""One small convnet with a cause planted in it, as --shape plant=NAME chooses."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, default_collate

from ampbench import Task

SIZE, WIDTH, CLASSES = 32, 32, 16


class Images(Dataset):
    def __init__(self, wait: float = 0, decode: int = 0) -> None:
        self.wait, self.decode = wait, decode
        self.images = torch.randn(64, 8, SIZE, SIZE)
        self.noise = np.random.default_rng(0).random(100_000)

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if self.wait:
            time.sleep(self.wait)
        for _ in range(self.decode):
            np.sort(self.noise, kind="stable")
        return self.images[index % 64], index % CLASSES


class Net(nn.Module):
    def __init__(self, plant: str) -> None:
        super().__init__()
        self.plant = plant
        self.body = nn.Sequential(
            nn.Conv2d(8, WIDTH, 3, padding=1), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 5, padding=2), nn.ReLU()
        )
        self.head = nn.Linear(WIDTH, CLASSES)
        self.table = nn.Embedding(200_000 if plant == "memory" else 8, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=torch.is_autocast_enabled("cpu") and self.plant != "no-autocast"):
            x = self.body(x)
        for _ in range(40 * (self.plant == "elementwise")):
            x = torch.sin(x.float())
        for _ in range(400 * (self.plant == "casts")):
            x = x.float().to(x.dtype)  # costs nothing in fp32
        features = x.mean((2, 3)) + self.table.weight[0]
        for _ in range(1000 * (self.plant == "launches")):
            features = features + 1e-15 * sum(range(40_000))  # a tiny operator, and Python round it
        return self.head(features)


def in_threads(images: Images, batch_size: int, threads: int) -> Iterator[list[torch.Tensor]]:
    def load() -> list[torch.Tensor]:
        return default_collate([images[index] for index in range(batch_size)])

    pool = ThreadPoolExecutor(threads)
    queue = deque(pool.submit(load) for _ in range(threads))
    while True:
        queue.append(pool.submit(load))
        yield queue.popleft().result()


LOADERS = {
    "waiting": lambda size: DataLoader(Images(wait=0.055), size, num_workers=1, prefetch_factor=1),
    "waiting-fixed": lambda size: in_threads(Images(wait=0.055), size, threads=48),
    "decoding": lambda size: DataLoader(Images(decode=4), size),
    "decoding-fixed": lambda size: DataLoader(Images(), size),
}


def build(batch_size: int, plant: str = "nothing") -> Task:
    if plant == "threads":
        torch.set_num_threads(64)
    cached = [next(iter(DataLoader(Images(), batch_size)))]
    data = LOADERS[plant](batch_size) if plant in LOADERS else cached
    return Task(Net(plant), data, nn.functional.cross_entropy)
