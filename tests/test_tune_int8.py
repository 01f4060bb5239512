"""`tune -p int8`, and the ONNX file with which a run in an engine ends."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from torch import nn

import ampbench
from ampbench.errors import UsageError
from ampbench.messages.audits import DistinctInputs, Predictions
from ampbench.protocols.auditable import Batch
from ampbench.report.wording.numbers import agreeing
from ampbench.studies.tune.search import Search, Tree, Verdict
from ampbench.worker.audit.splitting import distinct_inputs, split
from ampbench.worker.engines import graphs
from ampbench.worker.frameworks.onnxruntime import channels, layers
from ampbench.worker.frameworks.onnxruntime.adapter import LoadedSession
from ampbench.worker.frameworks.onnxruntime.quantiser import Quantiser
from ampbench.worker.frameworks.torch.serving.export import export_onnx
from ampbench.worker.loading import import_builder
from support import BRIEF, ROOT, cli, unreported

HARD = f"{ROOT}/tests/models/served.py:hard_to_quantise"
BRIEFLY = {"rounds": 1, "seconds": 0.1}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AMPBENCH_CACHE_DIR", str(tmp_path / "cache"))


def exported(model, example, path="model.onnx"):
    export_onnx(model.eval(), Batch((example,), {}, None, len(example), ()), ["x"], Path(path))
    return Path(path)


def pasted(answer):
    (code,) = (step.code for step in (answer.lead.next_step, *answer.later_steps) if "import" in step.code)
    names = {}
    exec(code, names)
    return names


def test_broken_int8_leads_to_a_mended_file_that_runs_as_the_report_says():
    cli("run", HARD, "-b", 16, "-f", "onnxruntime", "-p", "int8", *BRIEF, "--out", "first")
    first = ampbench.load("first")
    assert first.summary["numerics"].tolist() == ["ok", "broken"]
    _, *words = shlex.split(first.answers[0].lead.next_step.code)
    printed = cli(*words, "--rounds", 1, "--seconds", 0.1, "--out", "it's tuned").stdout
    run = ampbench.load("it's tuned")
    found, (answer,) = run.tuning, run.answers
    assert (words[0], found["outcome"], found["kept_fp32"]) == ("tune", "recipe", ["0.mix"])
    assert (found["agreement"], found["distinct_inputs"], found["shared_inputs"]) == (1, 128, 0)
    assert found["low_precision_share"] == pytest.approx(1 - 64 * 64 / (64 * 64 + 64 * 256 + 256 * 4))
    speeds = {result.label: result.throughput.value for result in run.analysis.timed}
    assert found["speedup"] == pytest.approx(speeds["onnxruntime int8-tuned"] / speeds["onnxruntime fp32"])
    file = run.folder / found["graph_file"]
    assert list(file.parent.iterdir()) == [file] and found["graph_file"] in printed
    assert found["graph_file"] in (run.folder / "report.html").read_text()
    assert "128 of 128 distinct inputs" in answer.lead.numbers

    names, task = pasted(answer), import_builder(HARD, {})(16)
    assert names["outputs"][0].shape == (16, 4)
    judged = [inputs["input"] for inputs, _ in task.data[1::2]]
    own = np.concatenate([names["session"].run(None, {"input": x.numpy()})[0] for x in judged])
    exact = task.model(torch.cat(judged)).detach().numpy()
    assert np.linalg.norm(own - exact) / np.linalg.norm(exact) == pytest.approx(found["error"], rel=0.01)

    assert found["graph_file"] in run.report("elsewhere").read_text()
    assert found["graph_file"] in ampbench.merge("first", run.folder, out="merged").page.read_text()
    assert not [*Path("elsewhere").rglob("*.onnx"), *Path("merged").rglob("*.onnx")]
    shutil.rmtree(run.folder / "graphs")
    (answer,) = ampbench.load(run.folder).answers
    assert answer.lead.next_step.code.startswith("ampbench tune") and "no longer" in " ".join(answer.notes)


def test_an_onnx_file_is_mended_by_its_settings_alone():
    task = import_builder(HARD, {"why": "channel"})(16)
    exported(task.model, task.data[0][0]["input"])
    np.savez("real.npz", x=torch.cat([inputs["input"] for inputs, _ in task.data]).numpy())
    run = unreported("tune", "model.onnx", shape={"inputs": "real.npz"}, **BRIEFLY)
    found, rows = run.tuning, run.summary[run.summary["stage"] == ""].set_index("precision")
    assert (found["outcome"], found["quantiser"], found["kept_fp32"]) == ("recipe", "balanced", [])
    assert (found["low_precision_share"], found["agreement"]) == (1, 1)
    assert rows["numerics"].to_dict() == {"fp32": "ok", "int8": "broken", "int8-tuned": "ok"}
    assert len(list(run.folder.rglob("*.onnx"))) == 2, "the user's own file is not copied"

    again = unreported("tune", run.folder / found["graph_file"], **BRIEFLY)
    assert again.analysis.failed and "in int8 already" in again.answers[0].lead.advice


def test_a_goal_that_int8_cannot_meet_ends_with_the_fp32_file():
    run = unreported("tune", HARD, precision="int8", tolerance="0.001%", **BRIEFLY)
    assert (run.tuning["outcome"], run.tuning["graph_file"], run.analysis.exit_status) == (
        "impossible",
        None,
        1,
    )
    names = pasted(run.answers[0])
    exact = import_builder(HARD, {})(16).model(torch.from_numpy(names["inputs"]["input"]))
    assert names["outputs"][0] == pytest.approx(exact.detach().numpy(), abs=0.01)


def test_a_choice_that_fails_on_the_unseen_batches_is_not_recommended():
    target = HARD.replace("hard_to_quantise", "badly_calibrated")
    run = unreported("tune", target, precision="int8", **BRIEFLY)
    assert (run.tuning["outcome"], run.analysis.exit_status) == ("not-validated", 1)
    assert "misses the goal" in run.answers[0].lead.advice


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"precision": "int8", "framework": "tensorrt"}, "Pass -f onnxruntime"),
        ({"precision": "int8", "device": "cuda"}, "only on a CPU"),
        ({"precision": "int8", "mode": "train"}, "no train mode"),
        ({"precision": "int8", "batch_size": [1, 2]}, "one mode and batch size"),
        ({"precision": "int8", "no_audit": True}, "--no-audit"),
        ({"precision": "int8", "agreement": "101%"}, "such as 97%"),
        ({"precision": "fp16", "agreement": 97}, "is for -p int8"),
        ({"precision": "fp16", "framework": "onnxruntime"}, "-p int8"),
    ],
)
def test_what_cannot_be_searched_is_refused(options, words):
    with pytest.raises(UsageError, match=words):
        unreported("tune", "cnn", **options)


class Residual(nn.Module):
    """It has a residual stream, groups, a convolution with no bias, and a tensor that leaves the stream."""

    def __init__(self):
        super().__init__()
        self.stem, self.depthwise = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.grouped, self.last = nn.Conv2d(8, 8, 1, groups=2, bias=False), nn.Conv2d(8, 6, 1)
        self.gate, self.head = nn.Conv2d(6, 6, 1), nn.Linear(4, 5)
        self.out = nn.Linear(120, 3)

    def forward(self, x):
        x = self.stem(x).relu()
        x = self.last((x + self.grouped(self.depthwise(x).relu())).relu())
        return self.out(self.head(self.gate(x) * x.sigmoid()).flatten(1))


def test_balancing_changes_the_weights_and_no_result():
    torch.manual_seed(0)
    x = torch.randn(2, 3, 4, 4)
    model, inputs = onnx.load(exported(Residual(), x)), {"x": x.numpy()}

    def run(graph, names=None):
        return [onnxruntime.InferenceSession(graph.SerializeToString()).run(names, inputs)]

    before, weights = run(model), {one.name: one.raw_data for one in model.graph.initializer}
    expected = channels.balance(model, channels.measure(model, run))
    changed = {one.name for one in model.graph.initializer if one.raw_data != weights.get(one.name)}
    assert {f"model.{name}.weight" for name in ("stem", "depthwise", "grouped", "last", "out")} <= changed
    assert "model.gate.weight" not in changed and any(name.endswith("factors") for name in changed)
    assert run(model)[0][0] == pytest.approx(before[0][0], abs=1e-5)
    for tensor, seen in channels.measure(model, run).items():
        if tensor in expected:
            assert seen.mean == pytest.approx(expected[tensor].mean, abs=1e-5)


def test_corrected_biases_take_the_shift_out_of_rounded_weights():
    torch.manual_seed(0)
    layer, x = nn.Conv2d(64, 8, 1), 1 + 0.1 * torch.randn(4, 64, 4, 4)
    layer.weight.data[:, 0] = 20  # which makes the steps coarse for the others
    x[:, 0] = 0
    graph, inputs, errors = exported(nn.Sequential(layer), x), {"x": x.numpy()}, {}
    quantiser = Quantiser(graph, [inputs], False, Path())
    for settings in ("plain", "corrected"):
        quantiser.write(settings, [], Path("int8.onnx"))
        # As the graph states it. A CPU without VNNI would overflow on weights of 8 bits.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        (found,) = onnxruntime.InferenceSession("int8.onnx", options).run(None, inputs)
        errors[settings] = np.linalg.norm(found - layer(x).detach().numpy())
    assert errors["corrected"] < errors["plain"] / 3


@pytest.mark.parametrize("is_convolutional", [True, False])
def test_a_kept_layer_really_runs_in_fp32_under_every_setting(is_convolutional):
    make = (lambda: nn.Conv2d(8, 8, 1)) if is_convolutional else (lambda: nn.Linear(8, 8))
    x = torch.randn((2, 8, 4, 4) if is_convolutional else (2, 8))
    model = nn.Sequential(make(), nn.ReLU(), make(), nn.ReLU(), make())
    quantiser = Quantiser(exported(model, x), [{"x": x.numpy()}], True, Path())
    for settings in quantiser.settings():
        quantiser.write(settings, ["2"], Path("int8.onnx"))
        operators = LoadedSession(Path("int8.onnx"), "cpu").execution({"x": x.numpy()}).operators
        assert [operator.dtype for operator in operators] == ["int8", "float32", "int8"], settings
        assert operators[1].layer == "2"


def test_layers_are_named_as_each_exporter_has_them():
    def product(name, weight):
        return onnx.helper.make_node("Conv", ["x", weight], [f"{name}{weight}"], name)

    nodes = [
        product("/layer1/layer1.0/conv1/Conv", "a"),
        product("node_Conv_3", "b.0.weight"),
        product("", "c"),
    ]
    weights = [onnx.numpy_helper.from_array(np.ones(1), node.input[1]) for node in nodes]
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", [], [], weights))
    layers.name_every_node(model)
    assert list(layers.layers_by_node(model).values()) == ["layer1.0.conv1", "b.0", "Conv_2"]


def test_a_graph_is_two_files_only_where_one_cannot_hold_it(monkeypatch):
    x, model = torch.randn(2, 64), nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
    assert len(graphs.files_of(exported(model, x, "small.onnx"))) == 1
    monkeypatch.setattr(graphs, "LARGEST_SINGLE_FILE", 20_000)
    large = exported(model, x, "large.onnx")
    assert graphs.describe(large)[0].has_weights_file
    quantiser = Quantiser(large, [{"x": x.numpy()}], True, Path())
    for settings in quantiser.settings():
        quantiser.write(settings, [], Path("int8.onnx"))
        (found,) = onnxruntime.InferenceSession("int8.onnx").run(None, {"x": x.numpy()})
        assert found == pytest.approx(model(x).detach().numpy(), abs=0.05)
        assert len(graphs.files_of(Path("int8.onnx"))) == 1


def test_a_graph_that_would_fill_the_disk_is_not_kept(monkeypatch):
    monkeypatch.setattr("ampbench.runner.graphs.MOST_OF_THE_DISK", 0)
    run = unreported("run", HARD, framework="onnxruntime", precision="fp32", no_audit=True, **BRIEFLY)
    assert not list(run.folder.rglob("*.onnx")) and "was not kept" in " ".join(run.answers[0].notes)


def test_the_fewest_of_the_worst_parts_are_kept():
    macs = {f"{block}.{layer}": 10 for block in "abcd" for layer in "xy"}
    tree = Tree(dict.fromkeys(name for leaf in macs for name in (leaf[0], leaf)), macs)
    assert [sorted(part) for part in tree.parts(2)] == [["a", "b"], ["c", "d"]]
    parts = tree.parts(24)
    assert len(parts) == 8
    for needed in range(1, 8):
        search = Search(tree, lambda kept, needed=needed: Verdict(len(kept) >= needed, {}))
        search.for_ranking(parts)
        assert len(search.kept) == needed
    assert tree.merged(frozenset(["a.x", "a.y", "b.x"])) == {"a", "b.x"}


def test_an_agreement_counts_pictures_and_texts_and_not_crops_or_tokens():
    def crops(size):
        return (
            Batch((np.full((size, 2), number) + np.arange(size)[:, None] / size,), {}, None, size, (2,))
            for number in range(999)
        )

    parts = split(crops(1), pictures=37)
    assert (len(parts.calibration), len(parts.judged), parts.overlaps) == (19, 18, False)
    parts = split(crops(32), pictures=10)
    assert parts.overlaps and distinct_inputs(parts.judged, 10) == DistinctInputs(10, "picture")
    texts = distinct_inputs([Batch((), {"input_ids": np.array([[1, 2], [1, 2], [3, 4]])}, None, 3, (2,), 6)])
    assert (
        agreeing(Predictions(predictions=6, agreement=0.5, rests_on=texts)) == "3 of 6, from 2 distinct texts"
    )

    options = {"mode": "infer", "precision": "bf16", "device": "cpu", "batch_size": 16, "workers": 0}
    Path("photos/cats").mkdir(parents=True)
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(256, size=(20, 24, 24, 3), dtype=np.uint8)
    ):
        Image.fromarray(pixels).save(f"photos/cats/{number}.png")
    run = unreported("check", "cnn", data="photos", **options)
    (judged,) = (result.audit.predictions for result in run.view.shown[1:])
    assert (judged.predictions, judged.rests_on) == (32, DistinctInputs(20, "picture"))
