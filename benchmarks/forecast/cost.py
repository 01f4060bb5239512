"""What a forecast costs: for a model of 7 billion parameters, and as a share of a default run on a CPU.

Usage: python benchmarks/forecast/cost.py [large] [run]
"""

import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ampbench.store.records import finished_records

LLAMA_7B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "vocab_size": 32000,
    "max_position_embeddings": 4096,
}


def cost(folder, *arguments):
    """Gives its seconds, and its processes' peak memory together, with shared pages counted once."""
    command, variables = (
        [sys.executable, "-m", "ampbench", *arguments],
        os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    started, peak, process = time.monotonic(), 0, psutil.Popen(command, cwd=folder, env=variables)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_full_info().pss for one in [process, *process.children(True)]))
        time.sleep(0.25)
    assert not process.returncode
    return time.monotonic() - started, peak


def large(folder):
    (folder / "llama-7b").mkdir()
    (folder / "llama-7b/config.json").write_text(json.dumps(LLAMA_7B))
    seconds, peak = cost(folder, "forecast", "hf:./llama-7b", "-b", "1", "--shape", "length=2048")
    return f"7 billion parameters: {seconds:.0f} s (target 60) and {peak / 1e9:.2f} GB (target 2)"


def run(folder):
    seconds, _ = cost(folder, "run", "--out", "run")
    last = {record["kind"]: record["time"] for record in finished_records(folder / "run")}
    added = last["forecast"] - last["audit"]
    return f"A default run: {added:.1f} s of its {seconds:.0f} s went to the forecast ({added / seconds:.1%})"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(
            *[part(Path(scratch)) for part in (large, run) if part.__name__ in sys.argv or not sys.argv[1:]],
            sep="\n",
        )
