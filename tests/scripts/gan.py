import sys

import torch
from torch import nn

generator = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 32))
critic = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 1))
for_generator, for_critic = (torch.optim.Adam(each.parameters(), 2e-4) for each in (generator, critic))
amp, judge = "--fp16" in sys.argv, nn.BCEWithLogitsLoss()
scaler = torch.amp.GradScaler("cpu", enabled=amp)
while True:
    real, yes, no = torch.randn(8, 32) + 1, torch.ones(8, 1), torch.zeros(8, 1)
    for_critic.zero_grad()
    with torch.autocast("cpu", torch.float16, enabled=amp):
        fake = generator(torch.randn(8, 16))
        loss = judge(critic(real), yes) + judge(critic(fake.detach()), no)
    scaler.scale(loss).backward()
    scaler.step(for_critic)
    for_generator.zero_grad()
    with torch.autocast("cpu", torch.float16, enabled=amp):
        loss = judge(critic(fake), yes)
    scaler.scale(loss).backward()
    scaler.step(for_generator)
    scaler.update()
