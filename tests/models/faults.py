"""Small models with one fault each, and with `mended=1` their healthy twins. A `# fault` marks its line."""

import torch
from torch import nn
from torch.nn import functional

from ampbench import Task


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def around(function, batch_size, scale=1.0, loss=functional.cross_entropy):
    """The function is the layer `1`, between two linear ones."""
    model = nn.Sequential(nn.Linear(16, 32, bias=False), Apply(function), nn.Linear(32, 4))
    data = [(scale * torch.randn(batch_size, 16), torch.randint(4, (batch_size,))) for _ in range(4)]
    return Task(model, data, loss)


def large_constant(batch_size, mended=0):
    def attend(x):
        hidden = torch.arange(32, device=x.device) > 20
        return x.masked_fill(hidden, -1e4 if mended else -1e30).softmax(-1)  # fault large_constant

    return around(attend, batch_size)


def mixed_types(batch_size, mended=0):
    def gather(x):
        totals = torch.zeros(x.shape, dtype=x.dtype if mended else torch.float32, device=x.device)
        return totals.index_add(1, torch.arange(32, device=x.device) // 2, x)  # fault mixed_types

    return around(gather, batch_size)


def through_numpy(batch_size, mended=0):
    def centre(x):
        return x - float((x.float() if mended else x).detach().cpu().numpy().mean())  # fault through_numpy

    return around(centre, batch_size)


def custom_function(batch_size, mended=0):
    class Rotate(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x @ rotation.to(x.device)

        @staticmethod
        def backward(ctx, gradient):
            back = rotation.T.to(gradient.device, gradient.dtype if mended else torch.float32)
            return gradient @ back  # fault custom_function

    rotation = torch.linalg.qr(torch.randn(32, 32))[0]
    return around(Rotate.apply, batch_size)


def silent_overflow(batch_size, mended=0):
    def normalize(x):
        wide = x.float() if mended else x
        return x / (wide * wide).mean(-1, keepdim=True).sqrt()  # fault silent_overflow

    return around(normalize, batch_size, scale=600)


def overflow_in_loss(batch_size, mended=0):
    def loss(scores, labels):
        scores = scores.float() if mended else scores
        return (scores + 13).exp().mean().log()  # fault overflow_in_loss

    return around(torch.tanh, batch_size, loss=loss)


def vanishing_eps(batch_size, mended=0):
    def log_of_positive(x):
        positive = x.float().relu() if mended else x.relu()
        return 0.1 * (positive + 1e-12).log().detach() + x  # fault vanishing_eps

    return around(log_of_positive, batch_size)


def vanishing_product(batch_size, mended=0):
    def square(x):
        small = 1e-5 * (x.float() if mended else x)
        return (small * small).float() * 1e10  # fault vanishing_product

    return around(square, batch_size)


def steep_backward(batch_size, mended=0):
    def unit(x):
        x = x.float() if mended else x
        return x * (x * x).sum(-1, keepdim=True).rsqrt()  # fault steep_backward

    return around(unit, batch_size, scale=3e-3)


def huge_loss(batch_size, mended=0):
    def loss(scores, labels):
        return functional.cross_entropy(scores, labels) * (1 if mended else 1e8)

    task = around(torch.tanh, batch_size, loss=loss)
    task.optimizer = torch.optim.Adam(task.model.parameters())
    return task


def narrow_weights(batch_size, mended=0):
    task = around(torch.tanh, batch_size)
    task.model.to(torch.float32 if mended else torch.bfloat16)
    task.optimizer = torch.optim.SGD(task.model.parameters(), 1e-5)
    return task


def narrow_optimizer(batch_size, mended=0):
    task = around(torch.relu, batch_size, scale=0.1)
    task.model.half()
    task.optimizer = torch.optim.RMSprop(task.model.parameters(), 1e-3, eps=1e-3 if mended else 1e-8)
    return task


def offset_scores(batch_size, mended=0, metric=0):
    task = around(torch.tanh, batch_size)
    task.model[2].bias.data += 0 if mended else 300
    task.data = [(x, task.model(x).argmax(1)) for x, _ in task.data]
    task.metric = (lambda scores, labels: (scores.argmax(1) == labels).float().mean()) if metric else None
    return task


class Experts(nn.Module):
    def __init__(self, faulty):
        super().__init__()
        self.router, self.experts = nn.Linear(16, 8), nn.ModuleList(nn.Linear(16, 4) for _ in range(8))
        self.router.bias.data += 4  # which makes near-ties common
        self.faulty = faulty

    def forward(self, x):
        chosen = self.router(x).topk(1).indices[:, 0]  # fault routed
        mixed = torch.zeros(len(x), 4, device=x.device)
        for number, expert in enumerate(self.experts):
            rows = (chosen == number).nonzero()[:, 0]
            mixed = mixed.index_add(
                0, rows, ((expert(x[rows]) + 900) - 900 if self.faulty else expert(x[rows])).float()
            )
        return mixed


def routed(batch_size, faulty=0):
    data = [(torch.randn(batch_size, 16), torch.randint(4, (batch_size,))) for _ in range(2)]
    return Task(Experts(faulty), data, functional.cross_entropy)


def chaotic(batch_size, faulty=0):
    """Deep, untrained and normalized, so that any rounding grows from layer to layer."""
    blocks = [nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU()) for _ in range(30)]
    if faulty:
        blocks[25].insert(1, Apply(lambda x: (x + 60) - 60))
    data = [(torch.randn(batch_size, 32), torch.randint(32, (batch_size,))) for _ in range(2)]
    return Task(nn.Sequential(*blocks), data, functional.cross_entropy)


def expanded_cast(batch_size, mended=0):
    table = torch.randn(32, 1024)

    def project(x):
        wide = x @ table if mended else torch.bmm(x[:, None], table.expand(len(x), -1, -1))[:, 0]
        return wide[:, :32]

    return around(project, batch_size)
