import sys

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

config = BertConfig(
    vocab_size=100, hidden_size=64, num_hidden_layers=1, num_attention_heads=2, intermediate_size=256
)
rows = [{"input_ids": torch.randint(100, (12,)), "labels": number % 2} for number in range(64)]
arguments = TrainingArguments(
    "out",
    max_steps=10**6,
    per_device_train_batch_size=8,
    save_steps=20,
    save_total_limit=1,
    use_cpu=True,
    bf16="--bf16" in sys.argv,
)
Trainer(BertForSequenceClassification(config), arguments, train_dataset=rows).train()
