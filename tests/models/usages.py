"""One small task for each way in which a step can be written."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from ampbench import Task


def pair(batch_size):
    return torch.randn(batch_size, 8), torch.randint(4, (batch_size,))


def squared_error(outputs, targets):
    return (outputs.float().sum(1) - targets).square().mean()


def loud_error(outputs, targets):
    """It overflows fp16 on more lines than a remedy at one line can mend."""
    loud = 1e3 * outputs
    square = loud * loud
    return (square @ torch.ones(4, 1)).float().log().mean()


def shrink(model, batch):
    return model(batch[0]).square().mean()


def grow(model, batch):
    return {"loss": -model(batch[0]).mean(), "size": 1}


class Scored(nn.Linear):
    def forward(self, features, mask, labels=None):
        scores = super().forward(features * mask)
        if labels is None:
            return scores
        return {"fit_loss": cross_entropy(scores, labels), "size_loss": scores.float().square().mean()}


def build(batch_size, kind):
    model, data = nn.Linear(8, 4), [pair(batch_size) for _ in range(4)]
    named = [{"features": x, "mask": torch.ones(batch_size, 8), "labels": y} for x, y in data]
    pair_of_optimizers = [torch.optim.SGD([weight], 0.1) for weight in model.parameters()]
    return {
        "library-loss": Task(model, data, cross_entropy),
        "own-loss": Task(model, data, squared_error),
        "loud-loss": Task(model, data, loud_error),
        "loss-module": Task(model, data, nn.CrossEntropyLoss()),
        "clipped": Task(model, data, cross_entropy, clip_grad_norm=0.01, accumulate=2),
        "step": Task(model, data, step=grow),
        "two-steps": Task(
            model, data, step=[shrink, lambda *given: -shrink(*given)], optimizer=pair_of_optimizers
        ),
        "keywords": Task(Scored(8, 4), named),
        "arguments": Task(
            Scored(8, 4), [((x, torch.ones(batch_size, 8)), y) for x, y in data], cross_entropy
        ),
    }[kind]
