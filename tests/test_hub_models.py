"""timm: and hf: targets."""

import json

import peft
import pytest
import torch
import transformers

import ampbench
from ampbench import Unsupported
from ampbench.errors import TaskError
from ampbench_workloads.huggingface import torch as huggingface
from ampbench_workloads.timm_models import torch as timm_models
from support import cli


@pytest.mark.other_frameworks
def test_a_timm_model_and_a_local_image_model_run_by_name():
    config = transformers.ViTConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, image_size=32
    )
    transformers.ViTForImageClassification(config).bfloat16().save_pretrained("my vit")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("my vit")
    timm, vit = json.loads(cli("check", "timm:resnet18", "hf:my vit", "-p", "fp32", "--json").stdout)
    assert (timm["parameters"], timm["macs"], timm["shape"]) == (11_689_512, 1_814_073_344, "3x224x224")
    assert (vit["shape"], vit["numerics"], vit["stray_low_precision_share"]) == ("3x32x32", "ok", 0)


def test_a_timm_model_of_fixed_size_is_built_for_another():
    task = timm_models.build(2, "vit_tiny_patch16_224", image_size=32)
    assert task.model(task.data[0][0]).shape == (2, 1000)


def test_a_misspelt_timm_model_names_the_nearest():
    with pytest.raises(TaskError, match="resnet50"):
        timm_models.build(1, "resnet5O")


@pytest.mark.other_frameworks
def test_a_language_model_gets_real_text_and_its_true_targets():
    task = huggingface.build(2, "google/flan-t5-small", length=12)
    inputs, targets = task.data[0]
    with torch.no_grad():
        expected = task.model(inputs["input_ids"], labels=targets).loss
        torch.testing.assert_close(task.loss(task.model(**inputs), targets), expected)


def test_a_models_own_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text("open('ran', 'w')")
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    )
    with pytest.raises(Unsupported, match="code of its own"):
        huggingface.build(1, str(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.other_frameworks
def test_tune_mends_flan_t5():
    flags = {"mode": "infer", "objective": "coverage", "device": "cpu", "quiet": True}
    found = ampbench.tune("hf:google/flan-t5-small", **flags).tuning
    assert found["plain_error"] is None and found["validation_error"] < 1e-2
    assert len(found["kept_fp32"]) <= 8 and all(name.endswith(".wo") for name in found["kept_fp32"])
    assert found["low_precision_share"] > 0.9 and found["evaluations"] <= 40


TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


@pytest.mark.other_frameworks
def test_audio_and_image_text_models_adapters_and_bare_folders_pass_check():
    sizes = {
        "d_model": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 16,
        "decoder_ffn_dim": 16,
    }
    whisper = transformers.WhisperConfig(encoder_attention_heads=2, decoder_attention_heads=2, **sizes)
    transformers.WhisperForConditionalGeneration(whisper).save_pretrained("whisper")
    transformers.WhisperFeatureExtractor().save_pretrained("whisper")
    clip = transformers.CLIPConfig(text_config=TINY, vision_config=TINY | {"image_size": 64})
    transformers.CLIPModel(clip).save_pretrained("clip")
    transformers.BertModel(transformers.BertConfig(**TINY)).save_pretrained("bert")
    base = transformers.AutoModelForSequenceClassification.from_pretrained("bert", num_labels=3)
    peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", r=2)).save_pretrained("adapter")
    names = [f"hf:{name}" for name in ("whisper", "clip", "adapter")]
    rows = json.loads(cli("check", *names, "-p", "bf16", "--json").stdout)[1::2]
    assert [(row["numerics"], row["engaged"], row["batch_size"]) for row in rows] == [("ok", True, 1)] * 3
    assert all(row["gradient_error"] > 0 and "no tokenizer" in row["engagement_notes"][-1] for row in rows)
    assert rows[2]["parameters"] == 2 * 2 * (2 * 16) + 3 * 17


@pytest.mark.parametrize(
    ("config", "kind", "message"),
    [
        ("VideoMAEConfig", "VideoMAEModel", "takes video"),
        ("LlavaConfig", "LlavaForConditionalGeneration", "images or sounds among their tokens"),
        ("PatchTSTConfig", "PatchTSTModel", "takes past_values"),
    ],
)
def test_a_model_that_cannot_be_fed_is_refused_without_its_weights(config, kind, message):
    getattr(transformers, config)(architectures=[kind]).save_pretrained("only config")
    with pytest.raises(Unsupported, match=message):
        huggingface.build(1, "only config")
