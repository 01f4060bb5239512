"""Whether `tune` mends int8 to 97% agreement at 1.3x the speed of ONNX Runtime's fp32, on two trained models.

Usage: python benchmarks/int8.py PHOTOS SENTENCES     on an otherwise idle machine
PHOTOS is a folder for --data. SENTENCES has one to a line, before any tab, as SST-2's test.tsv does.
"""

import sys
from pathlib import Path

import ampbench

DISTILBERT, TOKENS = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", 64
AGREEMENT, SPEEDUP = 0.97, 1.3


def distilbert(batch_size: int, sentences: str) -> ampbench.Task:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    texts = [line.partition("\t")[0] for line in Path(sentences).read_text().splitlines()]
    fitted = {"padding": "max_length", "truncation": True, "max_length": TOKENS, "return_tensors": "pt"}
    tokens = AutoTokenizer.from_pretrained(DISTILBERT)(texts, **fitted)
    batches = zip(
        tokens["input_ids"].split(batch_size), tokens["attention_mask"].split(batch_size), strict=True
    )
    data = [({"input_ids": ids, "attention_mask": mask}, None) for ids, mask in batches]
    return ampbench.Task(AutoModelForSequenceClassification.from_pretrained(DISTILBERT), data)


if __name__ == "__main__":
    photos, sentences = sys.argv[1:]
    targets = {
        "timm:resnet50.a1_in1k": {"data": photos},
        f"{__file__}:distilbert": {"shape": {"sentences": sentences}},
    }
    for target, data in targets.items():
        found = ampbench.tune(target, precision="int8", batch_size=1, rounds=5, **data).tuning
        is_met = (found["agreement"] or 0) >= AGREEMENT and (found["speedup_low"] or 0) >= SPEEDUP
        print(f"{target}: {'met' if is_met else 'not met'}. {found}")
