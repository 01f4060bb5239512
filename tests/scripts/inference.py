import sys

import torch
from torch import nn

model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 4)).eval()
with torch.inference_mode(), torch.autocast("cpu", enabled="--bf16" in sys.argv):
    while True:
        model(torch.randn(8, 32)).float().numpy().argmax(1)
