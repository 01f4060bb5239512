"""LoRA on a frozen bf16 base."""

import peft
import torch
import transformers

from ampbench import Task

NAME = "distilbert/distilgpt2"


def text_batches(batch_size):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    lines = ["The ferry leaves the harbour at six.", "Please close the gate behind you today."]
    batches = [tokenizer([line] * batch_size, return_tensors="pt") for line in lines]
    return [dict(batch, labels=batch["input_ids"]) for batch in batches]


def build(batch_size):
    base = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, fan_in_fan_out=True)).train()
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-4)
    return Task(model, text_batches(batch_size), optimizer=optimizer)
