import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Sequential(nn.Linear(32, 64), nn.ReLU()), nn.Linear(64, 4)

    def training_step(self, batch, number):
        loss = nn.functional.cross_entropy(self.head(self.body(batch[0])), batch[1])
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, number):
        self.log("validation", nn.functional.cross_entropy(self.head(self.body(batch[0])), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


inputs = torch.randn(128, 32)
loader = DataLoader(TensorDataset(inputs, inputs[:, :4].argmax(1)), batch_size=8)
precision = "bf16-mixed" if "--bf16" in sys.argv else "32-true"
trainer = lightning.Trainer(accelerator="cpu", max_epochs=-1, precision=precision, gradient_clip_val=1.0)
trainer.fit(Classifier(), loader, loader)
