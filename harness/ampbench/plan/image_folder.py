"""Finds the images in a folder with one subfolder a class, as ImageNet is laid out."""

import hashlib
import json
import os
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ampbench import plugins
from ampbench.devices.selection import select_device
from ampbench.errors import UsageError
from ampbench.options.declared.speed import DATA, MOST_DEFAULT_WORKERS, PREFETCH, WORKERS
from ampbench.options.option import Group
from ampbench.options.request import Request
from ampbench.plan.cell import ImageFolder
from ampbench.plan.targets import ChosenTarget
from ampbench.protocols.workload import ShapeValue
from ampbench.text import listed, without_home

# What all four frameworks' decoders read.
SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png")
# Such as Training, train_set, seg_train and train2017.
SPLIT = r"(?:[a-z0-9]+[-_ .])?(?:{})(?:[-_ .]?(?:set|split|data(?:set)?|images?|imgs?|dir|folder|\d+))*"
TRAINING_NAME = re.compile(SPLIT.format("train|training|trn"), re.IGNORECASE)
HELD_OUT_NAMES = [
    re.compile(SPLIT.format(names), re.IGNORECASE)
    for names in ("val|valid|validation|validate|dev|eval|evaluation", "test|testing|tests|holdout")
]
MAX_IMAGES = 2_000_000
CHECKED_FIRST = 500


class Classes(NamedTuple):
    images: dict[str, list[str]]  # by class
    strays: int  # other files


def asked_for(request: Request, chosen: list[ChosenTarget]) -> ImageFolder | None:
    """Says what --data holds."""
    if (folder := request[DATA]) is None:
        if any(option.group is Group.DATA for option, _ in request.items()):
            raise UsageError("--workers and --prefetch are for the loader of --data, which is not given.")
        return None
    if other := next((target for target in chosen if not target.workload.takes_images), None):
        usable = ", ".join(name for name, workload in plugins.workloads.items() if workload.takes_images)
        raise UsageError(f"--data cannot feed {other.name}. It is for the image workloads: {usable}.")
    facts, paths, _ = survey(folder)
    check_first(paths)
    return facts


def loader_options(request: Request) -> dict[str, ShapeValue]:
    if (workers := request[WORKERS]) is None:
        workers = min(int(select_device("cpu")[0].facts["cores"]), MOST_DEFAULT_WORKERS)
    return {"workers": workers, "prefetch": request.value(PREFETCH)}


def split_folders(source: str) -> tuple[Path, Path | None]:
    """Finds where the training images are and, if they have a folder of their own, the held-out ones."""
    root = Path(source).expanduser()
    if not root.is_dir():
        raise UsageError(f"--data: there is no folder {source}.")
    folders = _subfolders(root)
    training = [folder for folder in folders if TRAINING_NAME.fullmatch(folder.name)]
    held_out = [folder for name in HELD_OUT_NAMES for folder in folders if name.fullmatch(folder.name)]
    named = [*training, *held_out]
    # A class may be called `train` too, but it holds its images itself.
    if not any(map(_subfolders, named)) and len(named) < max(len(folders), 2):
        return root, None
    if len(training) != 1 or not _subfolders(training[0]) or (len(folders) > 1 and not held_out):
        raise UsageError(
            f"--data: {listed(folder.name for folder in named)} in {source} may be splits or classes. Name "
            "the folder that has a subfolder for each class of the training images, or rename such classes."
        )
    return training[0], next(filter(_subfolders, held_out), None)


def find_classes(folder: Path, suffixes: tuple[str, ...], most: int) -> Classes:
    found: dict[str, list[str]] = {}
    count = strays = 0
    for subfolder in _subfolders(folder):
        for path in _files(subfolder):
            if not path.lower().endswith(suffixes):
                strays += 1
            elif (count := count + 1) > most:
                raise UsageError(
                    f"--data: {folder} has over {most:,} images, the most that this command takes."
                )
            else:
                found.setdefault(subfolder.name, []).append(path)
    return Classes({name: sorted(paths) for name, paths in found.items()}, strays)


def survey(source: str) -> tuple[ImageFolder, list[str], list[int]]:
    """Gives what the plan stores of a folder, then its files and their labels, in the order of training."""
    root = Path(source).expanduser().absolute()
    classes = find_classes(split_folders(str(root))[0], SUFFIXES, MAX_IMAGES)
    if not classes.images:
        raise UsageError(
            f"--data: {source} has no subfolder with JPEG, PNG or BMP files. Each class needs one."
        )
    items = [(path, label) for label, paths in enumerate(classes.images.values()) for path in paths]
    random.Random(0).shuffle(items)
    paths, labels = map(list, zip(*items, strict=True))
    digest = hashlib.sha256(os.fsencode("\0".join(paths))).hexdigest()
    facts = ImageFolder(without_home(str(root)), len(paths), len(classes.images), classes.strays, digest)
    return facts, paths, labels


def check_first(paths: list[str]) -> None:
    """A large folder would take hours to check, so a worker names any later corrupt file that it meets."""
    from PIL import Image

    for path in paths[:CHECKED_FIRST]:
        try:
            with Image.open(path) as image:
                image.draft(None, (1, 1))
                image.load()
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise UsageError(f"--data: {path} cannot be read as an image: {error}") from None


def write_listing(stored: ImageFolder, listing: Path) -> None:
    facts, paths, labels = survey(stored.folder)
    if facts.digest != stored.digest:
        raise UsageError(f"The images in {stored.folder} have changed since the run began. Start a new run.")
    listing.write_text(json.dumps([paths, labels]))


def _subfolders(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if not path.name.startswith((".", "__")))
    return sorted(filter(Path.is_dir, visible))


def _files(folder: Path) -> Iterator[str]:
    """Hidden files include the "._" companions that macOS leaves beside images."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (f"{parent}/{name}" for name in names if not name.startswith("."))
