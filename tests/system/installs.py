"""Other people's builds of Python and of packages. They are kept between runs, as the frameworks' are."""

import shutil
import subprocess

from uv import find_uv_bin

from ampbench.runner.environments import cache_folder

KEPT = cache_folder().parent / "tests"


def output(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def conda_forge(name, *packages):
    """The folder of their programs, or None without micromamba, mamba or conda."""
    folder = KEPT / name
    if not (folder / "whole").exists():
        if not (installer := shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")):
            return None
        shutil.rmtree(folder, ignore_errors=True)
        channel = ["--override-channels", "--channel", "conda-forge"]
        output(installer, "create", "--yes", "--prefix", folder, *channel, *packages)
        (folder / "whole").touch()
    return folder / "bin"


def environment(python, name, *packages):
    uv, folder = find_uv_bin(), KEPT / name
    output(uv, "venv", "--allow-existing", "--python", python, folder)
    output(uv, "pip", "install", "--python", folder, *packages)
    return folder / "bin/python"
