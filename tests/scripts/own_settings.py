"""Switches autotuning off, and TF32 on in the way that Hugging Face's Trainer does."""

import sys

import torch

device = sys.argv[1]
torch.backends.cudnn.benchmark = False
torch.backends.fp32_precision = "tf32"
model = torch.nn.Linear(16, 4).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
while True:
    with torch.autocast(device, torch.bfloat16):
        loss = model(torch.randn(8, 16, device=device)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
