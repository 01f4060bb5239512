"""Traces the models of the published figures, as `ampbench forecast` would. It takes about five minutes.

Usage: python benchmarks/forecast/traces.py
"""

import csv
import gzip
import json
import multiprocessing
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
TRACES = HERE / "traces.json.gz"
BATCH = 6  # every other size is scaled from this one
BERTS = {"bert-base": (12, 768), "bert-large": (24, 1024)}
BERT_LENGTH = 384
IN_TIMM = {
    "resnet50": ("resnet50", 224),
    "resnext101-32x4d": ("resnext101_32x4d", 224),
    "se-resnext101-32x4d": ("seresnext101_32x4d", 224),
    "efficientnet-b0": ("efficientnet_b0", 224),
    "efficientnet-b4": ("efficientnet_b4", 380),
}


class Work(NamedTuple):
    model: str
    size: int
    mode: str
    layout: str
    precision: str

    @property
    def key(self):
        return " ".join(map(str, self))


def read(name):
    return list(csv.DictReader((HERE / f"{name}.csv").read_text().splitlines()))


def works_of_pair(row):
    model = IN_TIMM.get(row["model"], (row["model"], BERT_LENGTH))
    sides = ("baseline", "fp32"), ("amp", "fp16")
    return [
        Work(*model, row["mode"], row[f"layout_{side}"] or "nchw", precision) for side, precision in sides
    ]


def work_of_timm(row):
    return Work(row["model"], int(row["image_size"]), row["mode"], row["layout"], "fp16")


def bert(work):
    import torch
    import transformers

    from ampbench import Task

    class Halved(transformers.BertForQuestionAnswering):
        def forward(self, tokens):
            with torch.autocast("cpu", enabled=False):
                return super().forward(tokens).start_logits

    layers, width = BERTS[work.model]
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": width // 64}
    model = Halved(transformers.BertConfig(num_hidden_layers=layers, attn_implementation="eager", **sizes))
    data = [(torch.randint(1000, (BATCH, work.size)), torch.randint(work.size, (BATCH,)))]
    model.half()  # the baseline's stepper widens it again
    return Task(model, data, torch.nn.CrossEntropyLoss(), torch.optim.AdamW(model.parameters(), fused=True))


def trace(work):
    from ampbench.protocols.framework import Setting
    from ampbench.worker.forecasting import traced_step
    from ampbench.worker.frameworks.torch.adapter import TorchAdapter
    from ampbench.worker.frameworks.torch.forecast.step_log import StepLog
    from ampbench_workloads.timm_models.torch import build

    fixed = "cpu", None, work.mode, work.precision, work.precision, 0
    adapter = TorchAdapter(Setting(*fixed, options={"layout": work.layout}, autocast_rules="cuda"))
    log = StepLog(fake=True)
    task = bert(work) if work.model in BERTS else build(BATCH, work.model, work.size)
    found = traced_step(log, adapter.stepper(task))
    assert not found.uncounted, (work, found.uncounted)
    return work.key, asdict(found) | {"peaks": []}


if __name__ == "__main__":
    import timm  # noqa: F401 (once, for every process that is forked)

    import ampbench.worker.frameworks.torch.adapter  # noqa: F401

    pairs = read("published-speedups") + read("other-speedups")
    works = {work for row in pairs for work in works_of_pair(row)} | set(
        map(work_of_timm, read("timm-throughput"))
    )
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        traces = dict(pool.imap(trace, sorted(works)))
    TRACES.write_bytes(gzip.compress(json.dumps(traces).encode(), mtime=0))
    print(f"{len(traces)} traces are in {TRACES}.")
