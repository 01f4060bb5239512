import hydra
import torch


@hydra.main(version_base=None, config_path=None)
def train(config):
    model = torch.nn.Linear(32, 32)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    while True:
        model(torch.randn(config.batch, 32)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


train()
