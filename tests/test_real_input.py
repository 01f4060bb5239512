import json
from pathlib import Path

import pytest

import ampbench
from ampbench.plan import image_folder
from ampbench.plan.planner import make_plan
from image_folders import KINDS, messy_folder
from support import BRIEF, OTHER_FRAMEWORKS, by_precision, cli, in_framework, request

IMAGES = 2 * (len(KINDS) + 1)


@pytest.fixture
def folder(tmp_path):
    return messy_folder(tmp_path / "my images")


@pytest.mark.parametrize("framework", ["torch", *OTHER_FRAMEWORKS])
def test_each_pipeline_reads_every_kind_of_image_alike_and_names_a_corrupt_one(framework, folder):
    _, paths, labels = image_folder.survey(str(folder))
    Path("torn.jpg").write_bytes(Path(folder, "train/cats/plain.jpg").read_bytes()[:100])
    Path("listing").write_text(json.dumps([[*paths, paths[0], "torn.jpg"], [*labels, 0, 0]]))
    for seen in json.loads(in_framework(framework, "pipeline.py", framework, "listing")).values():
        assert seen["labels"] == labels
        assert all(seen["shapes"])
        assert dict(zip(paths, seen["means"], strict=True)) == pytest.approx(
            dict.fromkeys(paths, 1), abs=0.05
        )
        assert seen["error"].startswith("--data: torn.jpg cannot be read as an image")


def test_a_run_trains_from_the_folder_and_says_what_it_left_out(folder):
    done = cli(
        "run", "cnn", *BRIEF, "-p", "fp32", "--data", folder, "--workers", 1, "--prefetch", 3, "--json"
    )
    row = by_precision(done)["fp32"]
    assert (row["live_data"], row["schedule"], row["numerics"]) == (True, "alone", "ok")
    assert row["options"] == {"workers": 1, "prefetch": 3}
    assert row["warmup_steps"] > 9
    assert f"{IMAGES} real images" in done.stderr
    assert "Left out of --data, as not JPEG, PNG or BMP: 2 files." in done.stderr


def test_the_head_grows_to_the_folders_classes_and_no_workers_is_kept(folder):
    asked = request("cnn", data=folder, shape="classes=1", workers=0, device="cpu")
    cell = make_plan(asked).cells[0]
    assert (cell.shape["classes"], cell.options["workers"]) == (2, 0)
    assert "--workers 0" in asked.command("run")


def test_a_corrupt_image_is_refused_before_anything_starts(folder):
    (folder / "train/dogs/empty.jpg").touch()
    with pytest.raises(ampbench.UsageError, match=r"dogs/empty\.jpg cannot be read"):
        ampbench.run("cnn", data=folder)
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        ("gpt2", {"data": "my images"}, "cannot feed gpt2"),
        ("cnn", {"data": "nowhere"}, "there is no folder"),
        ("cnn", {"data": "my images/train/cats"}, "no subfolder"),
        ("cnn", {"workers": 0}, "which is not given"),
        ("cnn", {"data": "my images", "workers": -1}, "from 0 to 256"),
    ],
)
def test_wrong_calls_are_refused(folder, target, flags, message):
    with pytest.raises(ampbench.UsageError, match=message):
        ampbench.run(target, **flags)


def test_a_folder_past_the_limit_or_changed_since_the_plan_is_refused(folder, monkeypatch):
    facts, paths, _ = image_folder.survey(str(folder))
    Path(paths[0]).unlink()
    with pytest.raises(ampbench.UsageError, match="have changed"):
        image_folder.write_listing(facts, Path("listing"))
    monkeypatch.setattr(image_folder, "MAX_IMAGES", 5)
    with pytest.raises(ampbench.UsageError, match="over 5 images"):
        image_folder.survey(str(folder))


def layout(*files):
    for name in files:
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        Path("images", name).touch()


@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        ("Training", "Testing"),
        ("TRAIN", "Val"),
        ("seg_train", "seg_test"),
        ("train2017", "val2017"),
        ("training_set", "test_set"),
    ],
)
def test_the_usual_names_of_splits_are_no_classes(training, held_out):
    layout(*(f"{split}/{name}/a.jpg" for split in (training, held_out) for name in ("cat", "dog", "fox")))
    assert image_folder.split_folders("images") == (Path("images", training), Path("images", held_out))
    assert image_folder.survey("images")[0].classes == 3


def test_a_class_may_be_called_train():
    layout("train/a.jpg", "car/a.jpg", "test_tube/a.jpg")
    assert image_folder.survey("images")[0].classes == 3


@pytest.mark.parametrize(
    "files",
    [
        ("Train/a.jpg", "Test/a.jpg"),
        ("val/cat/a.jpg", "test/cat/a.jpg"),
        ("train/red/a.jpg", "car/red/a.jpg"),
    ],
)
def test_folders_that_may_be_splits_or_classes_are_refused(files):
    layout(*files)
    with pytest.raises(ampbench.UsageError, match="may be splits or classes"):
        image_folder.survey("images")
