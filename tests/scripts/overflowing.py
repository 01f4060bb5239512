"""A loop with one layer whose output is too large for fp16, and switches for where that layer is."""

import argparse
import json

import torch
from torch import nn

import ampbench

parser = argparse.ArgumentParser()
parser.add_argument("--amp", action="store_true")
parser.add_argument("--infer", action="store_true")
parser.add_argument("--in-the-head", action="store_true", help="which is a second model")
parser.add_argument("--one-batch", action="store_true")
parser.add_argument("--loss-weight", type=float, default=1)
parser.add_argument("--steps", type=int, default=10**6)
parser.add_argument("--recipe", type=json.loads)
args = parser.parse_args()


class Block(nn.Module):
    def __init__(self, gain, outputs):
        super().__init__()
        self.first, self.loud, self.last = nn.Linear(32, 32), nn.Linear(32, 32), nn.Linear(32, outputs)
        self.norm = nn.LayerNorm(32)
        with torch.no_grad():
            self.first.weight *= 100
            self.loud.weight *= gain

    def forward(self, x):
        x = self.first(x)
        x = self.loud(x)  # overflows
        return self.last(self.norm(x))


body, head = Block(1 if args.in_the_head else 1e4, 32), Block(1e4 if args.in_the_head else 1, 4)
if args.recipe:
    ampbench.apply(head if args.in_the_head else body, args.recipe)
optimizer = None if args.infer else torch.optim.SGD([*body.parameters(), *head.parameters()], lr=1e-6)
scaler = torch.amp.GradScaler("cpu", enabled=args.amp)
x = torch.randn(16, 32)
for _ in range(args.steps):
    x = x if args.one_batch else torch.randn(16, 32)
    with torch.set_grad_enabled(not args.infer), torch.autocast("cpu", torch.float16, enabled=args.amp):
        loss = nn.functional.cross_entropy(head(body(x)), x[:, :4].argmax(1)) * args.loss_weight
    if optimizer:
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
