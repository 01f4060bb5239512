"""Targets whose code changes files as it is imported, built or run."""

import os
import shutil
import sqlite3
import tempfile
from pathlib import Path

import numpy
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from ampbench import Task


def plain(batch_size):
    batch = torch.randn(batch_size, 16), torch.randint(4, (batch_size,))
    return Task(nn.Linear(16, 4), [batch], nn.functional.cross_entropy)


def saves(batch_size):
    task = plain(batch_size)
    torch.save(task.model.state_dict(), "best.pt")
    assert torch.load("best.pt").keys() == task.model.state_dict().keys()
    return task


def rearranges(batch_size):
    """In each of the ways that Python can see. It must find its own writes afterwards."""
    torch.save({"step": 1}, "project/new.pt")
    Path("project/new.pt").replace("project/best.pt")
    assert torch.load("project/best.pt") == {"step": 1} and not Path("project/new.pt").exists()
    save_file({"weight": torch.ones(2)}, "project/model.safetensors")
    assert load_file("project/model.safetensors")["weight"].sum() == 2
    with Path("project/notes.txt").open("a") as notes:
        notes.write(" and more")
    assert Path("project/notes.txt").read_text().endswith("notes.txt and more")
    shutil.rmtree("project/old", ignore_errors=True)
    Path("project/old").mkdir()
    numpy.save("project/old/values.npy", numpy.ones(2))
    os.chmod("far/a", 0)  # noqa: PTH101
    with sqlite3.connect("project/runs.db") as database:
        database.execute("create table if not exists runs (loss)")
    (draft := Path(tempfile.mkdtemp(dir="project"))).joinpath("weights").write_text("1")
    draft.rename(final := f"{draft}-done")
    assert Path(final, "weights").read_text() == "1"
    return plain(batch_size)
