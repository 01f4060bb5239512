"""Models whose arithmetic is easy to miss, or that a GPU runs in a way of its own."""

import torch
from torch import Tensor, nn

from ampbench import Task


def experts(batch_size):
    """transformers sends the experts through _grouped_mm, which autocast leaves in fp32."""
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    sizes = {"vocab_size": 64, "hidden_size": 64, "moe_intermediate_size": 512, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}
    model = Qwen3MoeForCausalLM(Qwen3MoeConfig(**sizes, **heads, num_experts=4, num_experts_per_tok=2))
    tokens = torch.randint(64, (batch_size, 16))
    return Task(model, [{"input_ids": tokens, "labels": tokens}])


@torch.library.custom_op("library::opaque", mutates_args=())
def opaque_product(inputs: Tensor, weight: Tensor) -> Tensor:
    return torch.from_numpy(inputs.numpy(force=True) @ weight.numpy(force=True))


@torch.library.custom_op("library::transparent", mutates_args=())
def transparent_product(inputs: Tensor, weight: Tensor) -> Tensor:
    return inputs @ weight


@torch.library.custom_op("library::elementwise", mutates_args=())
def doubled(inputs: Tensor) -> Tensor:
    return 2 * inputs


class Custom(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.randn(16, 64))

    def forward(self, inputs):
        return self.function(inputs.float(), self.weight)


def with_layer(function, batch_size):
    return Task(nn.Sequential(nn.Linear(16, 16), Custom(function)), [(torch.randn(batch_size, 16), None)])


def opaque(batch_size):
    return with_layer(opaque_product, batch_size)


def transparent(batch_size):
    return with_layer(transparent_product, batch_size)


def elementwise(batch_size):
    return with_layer(lambda inputs, _: doubled(inputs), batch_size)


def triton_kernel(batch_size):
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # where Triton's interpreter looks for it

    @triton.jit
    def doubling(values):
        places = values + tl.arange(0, 16)
        tl.store(places, 2 * tl.load(places))

    def launch(inputs, _):
        doubling[(1,)](inputs)
        return inputs

    return with_layer(launch, batch_size)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 32, batch_first=True), nn.Linear(32, 4)

    def forward(self, inputs):
        return self.head(self.lstm(inputs)[0][:, -1])


def recurrent(batch_size):
    batch = torch.randn(batch_size, 6, 8), torch.randint(4, (batch_size,))
    return Task(Recurrent(), [batch], nn.functional.cross_entropy)


def odd_head(batch_size):
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))
    return Task(model, [(torch.randn(batch_size, 64), None)])


def accumulating(batch_size):
    batches = [(torch.randn(batch_size, 8), torch.randint(4, (batch_size,))) for _ in range(2)]
    return Task(nn.Linear(8, 4), batches, nn.functional.cross_entropy, accumulate=2)
