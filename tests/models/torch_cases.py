"""Small models with one known property each."""

import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ampbench import Task


def classify(model, *shape, classes=10):
    data = [(torch.randn(*shape), torch.randint(classes, shape[:1])) for _ in range(2)]
    return Task(model, data, functional.cross_entropy)


class Fp32Inside(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(64, 256), nn.Linear(256, 10)

    def forward(self, x):
        with torch.autocast(x.device.type, enabled=False):
            x = self.body(x).relu()
        return self.head(x)


def autocast_off(batch_size):
    return classify(Fp32Inside(), batch_size, 64)


class Bf16Inside(Fp32Inside):
    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return self.head(self.body(x).relu()).float()


def autocast_forced(batch_size):
    return classify(Bf16Inside(), batch_size, 64)


class Positions(nn.Module):
    """Rotary angles by a matmul, which autocast runs in 16 bits."""

    def __init__(self, width):
        super().__init__()
        self.register_buffer("frequencies", 10_000 ** -torch.linspace(0, 1, width))

    def forward(self, length):
        positions = torch.arange(length, device=self.frequencies.device).float()
        return (positions[:, None] @ self.frequencies[None]).sin()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.positions = nn.Linear(8, 32), Positions(32)
        self.mix, self.head = nn.Linear(32, 32), nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.mix(self.embed(x) + self.positions(x.size(1))).relu()).mT


def long_positions(batch_size):
    data = [(torch.randn(2, 4096, 8), torch.randint(4, (2, 4096))) for _ in range(2)]
    return Task(Tagger(), data, functional.cross_entropy)


class Mask(nn.Module):
    def forward(self, scores):
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        return scores.masked_fill(future, -torch.inf)


class FiniteMask(nn.Module):
    """Finite in fp32, and -inf in fp16."""

    def forward(self, scores):
        return scores + torch.full_like(scores, -1e9, dtype=torch.float32).triu(1).to(scores.dtype)


class Noisy(nn.Module):
    """Masks, and every common kind of randomness."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.5, batch_first=True)
        self.masks = nn.ModuleList([Mask(), FiniteMask()])
        self.inner = nn.Sequential(nn.Linear(16, 16), nn.Dropout(0.5))
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        x = self.encoder(x)
        for mask in self.masks:
            x = mask(x @ x.mT / 16).softmax(-1) @ x
        x = functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        x = checkpoint(self.inner, x, use_reentrant=False)
        return self.head((x + 0.1 * torch.randn_like(x)).mean(1))


def dropout_and_masks(batch_size):
    return classify(Noisy(), batch_size, 6, 16)


class CutOff(Fp32Inside):
    """As with a 16-bit kernel that has no backward."""

    def forward(self, x):
        hidden = self.body(x)
        return self.head(hidden if hidden.dtype == torch.float32 else hidden.detach())


def lost_gradient(batch_size):
    return classify(CutOff(), batch_size, 64)


def overflow(batch_size):
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 10))
    with torch.no_grad():
        model[0].weight *= 1e3
        model[1].weight *= 1e3
    return classify(model, batch_size, 16)


def default_resnet50(batch_size):
    return classify(torchvision.models.resnet50(), 4, 3, 64, 64, classes=1000)
