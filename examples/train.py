"""A training script with a common mistake in its AMP loop. `ampbench check train.py -- --amp` finds it."""

import sys

import torch
from torch import nn

amp, device = "--amp" in sys.argv, "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 10)).to(device)
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.amp.GradScaler(device, enabled=amp)

for _ in range(100_000):
    inputs = torch.randn(32, 64, device=device)
    with torch.autocast(device, torch.float16, enabled=amp):
        loss = nn.functional.cross_entropy(model(inputs), inputs[:, :10].argmax(1))
    scaler.scale(loss).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
