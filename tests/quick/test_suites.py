from pathlib import Path

import pytest

import ampbench
from support import cli

SUITE = """
workloads = ["cnn", "resnet50"]
frameworks = ["torch", "tensorflow"]
precisions = ["fp16", "bf16"]
modes = ["train"]
batch_sizes = [4, 8]
shape = { classes = 7 }
rounds = 2

[override.resnet50]
batch_sizes = [2]
shape = { image_size = 32 }

[[exclude]]
workload = "cnn"
framework = "tensorflow"
batch_size = 8

[[exclude]]
framework = "tensorflow"
precision = "bf16"
"""
AS_TYPED = """\ufeffModels = "CNN, ResNet-50"  # both\r
Framework = ["PyTorch", "tf"]\r
precision = "FP16, bfloat16"\r
mode = "training"\r
batch-size = "4, 8"\r
shape = "classes=7"\r
[overrides."ResNet-50"]\r
batch = 2\r
shape.image_size = 32\r
[[exclusions]]\r
workload = "CNN"\r
frameworks = ["TF"]\r
batch_sizes = [8]\r
[[exclusions]]\r
framework = "tf"\r
precision = "BFloat16"\r
"""


def cells(text, *targets, **flags):
    Path("suite.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return ampbench.dry_run(*targets, suite="suite.toml", device="cpu", **flags)


def comparisons(found):
    grouped = {}
    for cell in found:
        grouped.setdefault((cell["workload"], cell["framework"], cell["batch_size"]), []).append(
            cell["precision"]
        )
    return {key: " ".join(names) for key, names in grouped.items()}


def test_the_matrix_with_its_overrides_and_exclusions():
    found = cells(SUITE)
    assert comparisons(found) == {
        ("cnn", "torch", 4): "fp32 fp16 bf16",
        ("cnn", "tensorflow", 4): "fp32 fp16",
        ("cnn", "torch", 8): "fp32 fp16 bf16",
        ("resnet50", "torch", 2): "fp32 fp16 bf16",
        ("resnet50", "tensorflow", 2): "fp32 fp16",
    }
    assert found[-1]["shape"] == {"image_size": 32, "classes": 7}


def test_a_file_as_people_type_and_save_it_gives_the_same_cells():
    assert cells(AS_TYPED) == cells(SUITE)


def test_full_width_letters_are_read_as_plain_ones():
    assert cells("framework = '\uff4a\uff41\uff58'") == cells("framework = 'jax'")


def test_flags_override_the_file_and_its_overrides():
    found = cells(SUITE, "resnet50", framework="pytorch", batch_size=5, shape="image_size=48")
    assert comparisons(found) == {("resnet50", "torch", 5): "fp32 fp16 bf16"}
    assert found[0]["shape"] == {"image_size": 48, "classes": 7}


def test_a_models_file_is_found_from_the_suites_folder():
    Path("bench").mkdir()
    Path("bench/net.py").write_text("def build(batch_size): ...")
    Path("bench/s.toml").write_text('workloads = ["net.py:build"]\n[override."net.py:build"]\nbatch_size = 3')
    cell = ampbench.dry_run(suite="bench/s.toml", device="cpu")[0]
    assert cell["builder"].endswith("/bench/net.py:build") and cell["batch_size"] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("precison = 'fp16'", "suite.toml: Unknown key 'precison'. Did you mean precision?"),
        ("workloads = 'cnn'\n[override.cnn]\nrounds = 3", "Unknown key 'rounds'"),
        ("workloads = 'cnn'\n[override.gpt2]\nbatch = 3", "not among the workloads"),
        ("workloads = 'cnn, gpt2'\n[override.cnn]\nshape = {length = 3}", "Unknown --shape key 'length'"),
        ("mode = 'train'\nmodes = 'infer'", "given twice"),
        ("workloads = [cnn]", "line 1"),
        ("mode = 'train'\nrounds =\xa03", r"line 2.* in 'rounds =\\xa03'"),
        ("# nothing yet", "it is empty"),
        ("control = 'no'", "true or false"),
        ("rounds = 2.5", "whole number"),
        ("batch_sizes = []", "empty"),
        ("[[exclude]]\nprecision = 'fp32'", "baseline cannot be excluded"),
        ("[[exclude]]\nmode = 'train'", "nothing to run"),
        ("[[exclude]]", "everything"),
        ("rounds = 3".encode("utf-16"), "not UTF-8"),
        ("#" * (2**20 + 1), "at most 1 MiB"),
        (f"batch = {list(range(1, 400))}", "over 1,000 configurations"),
        (f"batch = {list(range(1, 9000))}\nframeworks = 'all'", "35,996 comparisons"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_wrong_file_is_refused_with_its_cause(text, message):
    with pytest.raises(ampbench.UsageError, match=message):
        cells(text)


@pytest.mark.parametrize(("name", "count"), [("quick", 6), ("standard", 30)])
def test_a_dry_run_lists_a_shipped_suite_and_writes_nothing(name, count):
    done = cli("run", "--suite", name, "--dry-run", "--device", "cpu")
    assert done.stdout.endswith(f"{count} configurations.\n")
    assert not list(Path().iterdir())
