"""An LSTM over packed sentences."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from ampbench import Task


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.head = nn.Embedding(100, 32), nn.LSTM(32, 64), nn.Linear(64, 5)

    def forward(self, words):
        _, (last, _) = self.rnn(words._replace(data=self.embed(words.data)))
        return self.head(last[-1])


def sentences(batch_size):
    return [torch.randint(100, (5 + row,)) for row in range(batch_size)]


def build(batch_size):
    packed = [pack_sequence(sentences(batch_size), enforce_sorted=False) for _ in range(3)]
    data = [(words, torch.randint(5, (batch_size,))) for words in packed]
    return Task(Tagger(), data, nn.functional.cross_entropy)
