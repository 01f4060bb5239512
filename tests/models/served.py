"""Small models for the serving tests. Each has learnt its task, so that its predictions mean something."""

import torch
from torch import nn

from ampbench import Task


def trained(convolutional=False):
    torch.manual_seed(0)
    centres = torch.randn(4, 64)
    labels = torch.randint(4, (16, 16))
    inputs = centres[labels] + 0.5 * torch.randn(16, 16, 64)
    first = [nn.Unflatten(1, (4, 4, 4)), nn.Conv2d(4, 16, 3, padding=1), nn.ReLU(), nn.Flatten()]
    layers = first if convolutional else [nn.Linear(64, 256), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(256, 4))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for x, y in zip(inputs, labels, strict=True):
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval(), list(zip(inputs, labels, strict=True))


def accuracy(outputs, labels):
    return (outputs.argmax(1) == labels).float().mean()


def classifier(batch_size, convolutional=False):
    return Task(*trained(convolutional), metric=accuracy)


def badly_calibrated(batch_size):
    """Every other batch calibrates, and those are a hundred times too faint."""
    model, data = trained()
    return Task(model, [(x if number % 2 else x / 100, y) for number, (x, y) in enumerate(data)])


class Recurrent(nn.Module):
    """No quantiser of ONNX Runtime's calibrates a GRU, which does nearly all of this model's work."""

    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(16, 64, batch_first=True), nn.Linear(64, 4)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])


def left_in_fp32(batch_size):
    return Task(Recurrent(), [(torch.randn(8, 6, 16), None) for _ in range(4)])


def arrives(batch_size, how):
    model, data = trained(convolutional=how == "static")
    if how == "halved":
        return Task(model.bfloat16(), [(x.bfloat16(), y) for x, y in data])
    if how == "torchao":
        from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

        quantize_(model, Int8DynamicActivationInt8WeightConfig())
        return Task(model, data)
    quantization = torch.ao.quantization
    if how == "dynamic":
        return Task(quantization.quantize_dynamic(model, {nn.Linear}), data)
    model = nn.Sequential(model[0], quantization.QuantWrapper(model[1:]))
    model[1].qconfig = quantization.get_default_qconfig()
    quantization.prepare(model, inplace=True)(data[0][0])
    return Task(quantization.convert(model), data)


class Unexportable(nn.Linear):
    how = ""

    def forward(self, x):
        if self.how == "branch" and x.sum() > 0:
            x = -x
        return torch.special.bessel_j0(super().forward(x)) if self.how == "operator" else super().forward(x)


def unexportable(batch_size, how):
    model = Unexportable(8, 8)
    model.how = how
    return Task(model, [(torch.randn(4, 8), None) for _ in range(2)])


def language_model(batch_size, padding="left"):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    config = GPT2Config(vocab_size=64, n_positions=64, n_embd=64, n_layer=2, n_head=2, initializer_range=0.2)
    mask = torch.tensor([[1] * 6, [0, 0, 1, 1, 1, 1]])
    mask = mask if padding == "left" else mask.flip(1)
    data = [({"input_ids": torch.randint(64, (2, 6)), "attention_mask": mask}, None) for _ in range(4)]
    return Task(GPT2LMHeadModel(config), data)


class Offset(nn.Module):
    """Its input lies far from 0, so that no scale for 8 bits can tell the values apart."""

    def __init__(self, width):
        super().__init__()
        self.mix = nn.Linear(width, width)
        with torch.no_grad():
            self.mix.weight.copy_(torch.eye(width))
            self.mix.bias.fill_(-30000.0)

    def forward(self, x):
        return self.mix(x + 30000.0)


def hard_to_quantise(batch_size, why="offset"):
    """`offset` has one layer that must stay in fp32. `channel` has one channel that drowns the others."""
    model, data = trained(convolutional=why == "channel")
    if why == "offset":
        model.insert(0, Offset(64))
    else:
        model.insert(3, second := nn.Conv2d(16, 16, 1))
        with torch.no_grad():
            nn.init.dirac_(second.weight), second.bias.zero_()
            model[1].weight[0] *= 1000
            model[1].bias[0] *= 1000
            second.weight[0] /= 1000
    return Task(model.eval(), [({"input": x}, y) for x, y in data])
