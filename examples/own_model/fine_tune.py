"""A Hugging Face fine-tune, with clipping, accumulation and a warm-up."""

import torch
import transformers

from ampbench import Task

NAME = "distilbert/distilbert-base-uncased"
REVIEWS = ["A fine film.", "It was far too long, and nothing happened.", "I loved it!", "Never again."]


def tokenized(batch_size):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    rows = [dict(tokenizer(REVIEWS[row % 4]), labels=row % 2) for row in range(4 * batch_size)]
    collate = transformers.DataCollatorWithPadding(tokenizer)
    return torch.utils.data.DataLoader(rows, batch_size, collate_fn=collate)


def build(batch_size):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5)
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 2, 1000)
    loader = tokenized(batch_size)  # yields dicts with input_ids, attention_mask and labels
    return Task(model, loader, optimizer=optimizer, scheduler=scheduler, clip_grad_norm=1.0, accumulate=2)
