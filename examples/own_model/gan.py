"""A GAN: two steps, each with its own optimizer."""

import torch
from torch import nn
from torch.nn.functional import softplus

from ampbench import Task


def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 128), nn.LeakyReLU(0.2), nn.Linear(128, outputs))


def critic_loss(model, real):
    generator, critic = model
    fake = generator(torch.randn(len(real), 16, device=real.device)).detach()
    return softplus(-critic(real)).mean() + softplus(critic(fake)).mean()


def generator_loss(model, real):
    generator, critic = model
    return softplus(-critic(generator(torch.randn(len(real), 16, device=real.device)))).mean()


def build(batch_size):
    generator, critic = network(16, 64), network(64, 1)
    optimizers = [torch.optim.Adam(each.parameters(), 2e-4) for each in (critic, generator)]
    data = [torch.randn(batch_size, 64) for _ in range(4)]
    return Task((generator, critic), data, step=[critic_loss, generator_loss], optimizer=optimizers)
