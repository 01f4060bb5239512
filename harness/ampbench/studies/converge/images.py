"""Labelled images for convergence: handwritten digits, or a folder with one subfolder a class."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ampbench.errors import UsageError
from ampbench.plan.image_folder import find_classes, split_folders
from ampbench.studies.converge.training import DIGITS

DIGITS_FILE = Path(__file__).with_name("digits.csv.gz")  # see digits.txt
SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
HELD_OUT_EVERY = 5
MAX_IMAGES = 200_000
MAX_BYTES = 4 * 2**30

Item = tuple[Any, int]  # a file or an array of pixels, and its label


class Dataset(NamedTuple):
    classes: int
    train: list[Item]
    test: list[Item]


def find_images(source: str) -> Dataset:
    if source == DIGITS:
        table = np.loadtxt(DIGITS_FILE, delimiter=",", dtype=np.int64)
        pixels = (table[:, :-1].reshape(-1, 8, 8) * 255 / 16).astype(np.uint8)
        return Dataset(10, *_split(list(zip(pixels, table[:, -1].tolist(), strict=True))))

    train, held_out = split_folders(source)
    if len(classes := _classes(train)) < 2:
        raise UsageError(f"--data: {source} needs two or more subfolders of images, one for each class.")
    tested = _classes(held_out) if held_out else {}
    if held_out and (unknown := sorted(tested.keys() - classes.keys())):
        raise UsageError(f"--data: the class {unknown[0]!r} is in {held_out.name} but not in train.")
    labels = {name: label for label, name in enumerate(classes)}
    items, held_out_items = (
        [(Path(path), labels[name]) for name, paths in part.items() for path in paths]
        for part in (classes, tested)
    )
    return Dataset(len(labels), items, held_out_items) if held_out else Dataset(len(labels), *_split(items))


def check_size(dataset: Dataset, image_size: int, batch_size: int) -> None:
    count = len(dataset.train) + len(dataset.test)
    if count * 3 * image_size**2 > MAX_BYTES:
        raise UsageError(
            f"{count:,} images at {image_size} px are over 4 GiB. Use fewer, or --shape image_size=N."
        )
    if len(dataset.train) < 2 * batch_size or not dataset.test:
        raise UsageError(
            f"There are {len(dataset.train)} images to train on and {len(dataset.test)} held out. "
            f"That is too few for two batches of {batch_size} and a test."
        )


def write_arrays(dataset: Dataset, image_size: int, folder: Path) -> str:
    """Writes what a worker reads, and returns its digest."""
    digest = hashlib.sha256()
    folder.mkdir(exist_ok=True)
    for part, items in (("train", dataset.train), ("test", dataset.test)):
        labels = np.array([label for _, label in items], np.int64)
        np.save(folder / f"{part}_labels.npy", labels)
        digest.update(labels.tobytes())
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(items), image_size, image_size, 3)}
        with (folder / f"{part}_images.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for source, _ in items:
                file.write(pixels := _decode(source, image_size))
                digest.update(pixels)
    return digest.hexdigest()


def _classes(folder: Path) -> dict[str, list[str]]:
    return find_classes(folder, SUFFIXES, MAX_IMAGES).images


def _split(items: list[Item]) -> tuple[list[Item], list[Item]]:
    """Holds out a fifth of each class, the same in every run."""
    shuffled = [items[index] for index in np.random.default_rng(0).permutation(len(items))]
    ordered = sorted(shuffled, key=lambda item: item[1])
    return [item for index, item in enumerate(ordered) if index % HELD_OUT_EVERY], ordered[::HELD_OUT_EVERY]


def _decode(source: Any, size: int) -> bytes:
    try:
        with Image.open(source) if isinstance(source, Path) else Image.fromarray(source) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I;16"):  # converting would clip it to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BILINEAR).tobytes()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"--data: {source} cannot be read as an image: {error}") from None
