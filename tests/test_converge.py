import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ampbench
from ampbench.studies.converge import images
from ampbench.studies.converge.results import EpochRecord, convergence
from support import by_precision, cli


@pytest.mark.parametrize(
    ("flags", "precisions"),
    [("-p fp32", ["fp32"]), ("--shape image_size=8 --epochs 3", ["fp32", "fp16", "bf16"])],
    ids=["with the defaults", "in every precision"],
)
def test_cnn_reaches_95_percent_on_held_out_digits(flags, precisions):
    done = cli("converge", "cnn", *flags.split(), "--device", "cpu", "--seeds", 1, "--json", "--out", "run")
    rows = by_precision(done)
    assert list(rows) == precisions
    for row in rows.values():
        assert row["accuracy"] >= 0.95
        assert row["seconds_to_target"] > 0
    assert {path.stem for path in Path("run/plots").iterdir()} == {"accuracy", "accuracy-by-time", "loss"}


@pytest.fixture
def pictures():
    """Dark and light classes, in the forms that real folders hold."""
    random = np.random.default_rng(0)
    forms = [("RGB", "jpg"), ("L", "PNG"), ("CMYK", "JPEG"), ("P", "png"), ("RGBA", "webp")]
    for name, level in (("dark", 40), ("light, <b>", 200)):
        Path("data", name).mkdir(parents=True)
        for index in range(20):
            mode, suffix = forms[index % len(forms)]
            pixels = random.integers(level - 20, level + 20, (12, 9, 3), np.uint8)
            Image.fromarray(pixels).convert(mode).save(Path("data", name, f"{index}.{suffix}"))
        Image.fromarray(np.full((8, 8), level << 8, np.uint16)).save(Path("data", name, "deep.png"))
        for stray in ("Thumbs.db", "._0.jpg", "notes.txt"):
            Path("data", name, stray).write_text("not an image")
    Path("data/.ipynb_checkpoints").mkdir()


def test_every_form_of_image_keeps_its_brightness_and_is_in_one_part_only(pictures, tmp_path):
    dataset = images.find_images("data")
    assert (dataset.classes, len(dataset.train), len(dataset.test)) == (2, 33, 9)
    assert not set(dataset.train) & set(dataset.test)
    images.write_arrays(dataset, 8, tmp_path)
    for part in ("train", "test"):
        brightness = np.load(f"{part}_images.npy").mean((1, 2, 3))
        np.testing.assert_allclose(brightness, 40 + 160 * np.load(f"{part}_labels.npy"), atol=10)


@pytest.mark.parametrize(
    "frameworks",
    [["torch"], pytest.param(["mxnet", "jax", "tensorflow"], marks=pytest.mark.other_frameworks)],
    ids=",".join,
)
def test_each_framework_learns_from_a_folder_and_a_run_resumes(pictures, frameworks):
    arguments = f"-f {','.join(frameworks)} -p fp32 --data data -b 4 --epochs 6 --seeds 1".split()
    cli("converge", "cnn", *arguments, "--out", "run")
    next(Path().glob(f"run/records/*{frameworks[0]}*/*")).write_text("")
    rows = json.loads(cli("converge", "cnn", *arguments, "--out", "run", "--resume", "--json").stdout)
    assert [(row["accuracy"], row["shape"]) for row in rows] == [
        (1, "image_size=16, width=16, classes=2")
    ] * len(frameworks)
    Path("data/dark/0.jpg").unlink()
    with pytest.raises(ampbench.UsageError, match="have changed"):
        ampbench.converge(out="run", resume=True)


def test_a_run_that_never_reaches_the_target_says_so():
    done = cli("converge", "cnn", "-p", "fp32", "--epochs", 1, "--seeds", 2, "--target", "100%")
    assert "held-out accuracy, and never reaches 100%.\nAMP engaged:" in done.stdout


def test_no_time_is_given_unless_every_seed_arrives():
    def seeds(more=0.0):
        usual = {"first_step_seconds": 0, "steps": 1, "loss": 1, "finite": True, "skipped_steps": 0}
        ways = {1: [(0.5, 1), (0.96, 2)], 2: [(0.91, 3), (0.94, 4)]}
        return {
            seed: [
                EpochRecord(epoch=n, accuracy=a + more, seconds=s, **usual) for n, (a, s) in enumerate(way, 1)
            ]
            for seed, way in ways.items()
        }

    assert convergence(seeds(), {}, 0.95).seconds_to_target is None
    found = convergence(seeds(), seeds(more=0.02), 0.9)
    assert (found.seconds_to_target, found.accuracy.value, found.accuracy.high) == (3, 0.95, 1)
    assert found.accuracy_change.value == pytest.approx(-0.02)


@pytest.mark.parametrize(
    ("workload", "flags", "message"),
    [
        ("gpt2", {}, "image classifiers. Choose from: cnn"),
        ("cnn", {"data": "absent"}, "no folder"),
        ("cnn", {"data": "data/dark"}, "two or more subfolders"),
        ("cnn", {"data": "data"}, "too few"),
        ("cnn", {"data": "data", "batch_size": 2}, r"broken\.jpg cannot be read"),
        ("cnn", {"shape": "image_size=2000"}, "4 GiB"),
        ("cnn", {"target": "950"}, "--target"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(pictures, workload, flags, message):
    Path("data/dark/broken.jpg").write_bytes(Path("data/dark/0.jpg").read_bytes()[:200])
    with pytest.raises(ampbench.UsageError, match=message):
        ampbench.converge(workload, **flags)
    assert not Path("results").exists()
