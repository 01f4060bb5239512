"""A LightningModule, as it is."""

import lightning
import torch
from torch import nn

from ampbench import Task


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 10))

    def training_step(self, batch, batch_idx):
        inputs, labels = batch
        loss = nn.functional.cross_entropy(self.net(inputs), labels)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def examples():
    inputs = torch.randn(640, 64)
    return torch.utils.data.TensorDataset(inputs, inputs[:, :10].argmax(1))


def build(batch_size):
    return Task(Classifier(), torch.utils.data.DataLoader(examples(), batch_size))
