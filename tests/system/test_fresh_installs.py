"""ampbench with other people's builds: conda-forge's Python and Compose, and the package index's wheels."""

import json
from pathlib import Path

import pytest
from uv import find_uv_bin

from ampbench import plugins
from ampbench.devices.nvidia.cards import any_card
from support import BRIEF, ROOT
from system import installs
from system.installs import environment, output

pytestmark = pytest.mark.system
# What `pip install jax flax optax` gives on Python 3.13. With this pair `flax.nnx` fails to import.
FRESH_JAX = ("jax==0.12.2", "flax==0.12.12", "optax==0.2.9")


@pytest.fixture(scope="module")
def conda_forge():
    """The folder of its programs."""
    return installs.conda_forge("conda-forge", "python=3.13", "docker-compose") or pytest.skip(
        "It needs micromamba, mamba or conda."
    )


def test_conda_forges_python_runs_the_harness_and_the_newest_jax(conda_forge):
    python = environment(conda_forge / "python", "conda-forge-jax", "--editable", ROOT, *FRESH_JAX)
    run = ["run", "cnn", "-f", "jax", "-p", "bf16", *BRIEF, "--json", "--out", "run"]
    rows = json.loads(output(python, "-m", "ampbench", *run))
    assert [(row["status"], row["numerics"]) for row in rows] == [("ok", "ok")] * 2
    packages = json.loads(Path("run/run.json").read_text())["environments"]["jax"]["packages"]
    assert packages["jax"] == "0.12.2"


@pytest.mark.parametrize("service", ["cpu", "gpu"])
def test_compose_passes_the_dockerfiles_arguments(conda_forge, service):
    def arguments(**variables):
        command = [conda_forge / "docker-compose", "-f", ROOT / "docker/compose.yaml", "config"]
        said = output(*command, "--format", "json", env={"CALLER": "1:1", **variables})
        return json.loads(said)["services"][service]["build"]["args"]

    chosen = {"BASE": "ubuntu:24.04", "EXTRAS": "timm,hf", "FRAMEWORKS": "jax"}
    assert chosen.items() <= arguments(**chosen).items()
    assert f"ARG BASE={arguments()['BASE']}\n" in (ROOT / "docker/Dockerfile").read_text()


@pytest.mark.parametrize(("framework", "cuda"), [("tensorflow", 12), ("jax", 12), ("jax", 13), ("mxnet", 12)])
def test_the_gpu_wheels_resolve_with_every_nvidia_library_pinned(framework, cuda):
    packages = plugins.frameworks[framework].wheels(any_card(cuda))[0].packages
    flags = ["--python-version", "3.11", "--no-annotate", "--no-header"]
    resolved = output(find_uv_bin(), "pip", "compile", "-", *flags, input="\n".join(packages)).split()
    libraries = {package for package in resolved if package.startswith("nvidia-")}
    assert libraries and libraries <= set(packages)
