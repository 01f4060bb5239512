"""Public architectures from timm, torchvision and transformers, untrained, at sizes that a CPU can audit.

timm's and torchvision's are whole, with small inputs. transformers' are cut to two narrow layers.
"""

import torch
from torch.nn.functional import cross_entropy

from ampbench import Task

NAMES = {
    "timm": """resnet18 resnet34 seresnet18 regnety_002 efficientnet_b0 mobilenetv3_small_100
        mobilenetv4_conv_small convnext_atto convnextv2_atto ghostnet_050 vit_tiny_patch16_224
        deit_tiny_patch16_224 poolformer_s12 edgenext_xx_small mobilevit_xxs pvt_v2_b0 xcit_nano_12_p16_224
        resmlp_12_224""",
    "classifier": """resnet50 alexnet squeezenet1_1 densenet121 mobilenet_v2 shufflenet_v2_x0_5 mnasnet0_5
        regnet_x_400mf swin_t""",
    "segmenter": "lraspp_mobilenet_v3_large deeplabv3_mobilenet_v3_large",
    "detector": "fasterrcnn_mobilenet_v3_large_320_fpn ssdlite320_mobilenet_v3_large",
    "causal": "gpt2 llama mistral qwen3 gemma2 phi gpt_neox opt bloom falcon mamba",
    "experts": "mixtral qwen2_moe olmoe granitemoe",
    "masked": "bert roberta albert electra deberta-v2 modernbert",
    "seq2seq": "t5 bart",
    "audio": "wav2vec2 hubert wavlm whisper",
    "objects": "yolos",
}
FAMILIES = {family: names.split() for family, names in NAMES.items()}
SIDE, LENGTH, WORDS, CLASSES = 64, 32, 512, 10
# Each configuration takes those of these that it knows.
KEYS_BY_SIZE = {
    0: "pad_token_id",
    1: "bos_token_id decoder_start_token_id",
    2: "eos_token_id num_hidden_layers decoder_layers num_decoder_layers num_experts_per_tok",
    4: "num_attention_heads num_key_value_heads decoder_attention_heads",
    8: "num_experts num_local_experts",
    16: "head_dim",
    32: "embedding_size",
    50: "max_source_positions",
    64: "hidden_size moe_intermediate_size shared_expert_intermediate_size word_embed_proj_dim",
    128: "intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim",
    WORDS: "vocab_size",
    (32,) * 7: "conv_dim",
}
NARROW = {key: size for size, keys in KEYS_BY_SIZE.items() for key in keys.split()}


def build(batch_size: int, family: str, name: str) -> Task:
    if family in ("timm", "classifier", "segmenter", "detector"):
        return _vision(batch_size, family, name)
    import transformers

    defaults = transformers.AutoConfig.for_model(name)
    known = defaults.to_dict().keys() | defaults.attribute_map.keys() | {"decoder_start_token_id"}
    sizes = {key: value for key, value in NARROW.items() if key in known}
    config = transformers.AutoConfig.for_model(
        name, **sizes, **({"image_size": [SIDE] * 2} if name == "yolos" else {})
    )
    config.use_cache = False
    kinds = {
        "masked": "MaskedLM",
        "seq2seq": "Seq2SeqLM",
        "audio": "AudioClassification",
        "objects": "ObjectDetection",
    }
    model = getattr(transformers, f"AutoModelFor{kinds.get(family, 'CausalLM')}").from_config(config)

    def batch() -> dict[str, object]:
        if family == "audio":
            key, shape = ("input_features", (80, 100)) if name == "whisper" else ("input_values", (8000,))
            return {key: torch.randn(batch_size, *shape), "labels": torch.randint(2, (batch_size,))}
        if family == "objects":
            boxes = {"class_labels": torch.tensor([1]), "boxes": torch.tensor([[0.5, 0.5, 0.3, 0.4]])}
            return {"pixel_values": torch.randn(batch_size, 3, SIDE, SIDE), "labels": [boxes] * batch_size}
        tokens = torch.randint(3, WORDS, (batch_size, LENGTH))
        return {"input_ids": tokens, "labels": tokens}

    return Task(model, [batch() for _ in range(2)], optimizer=torch.optim.AdamW(model.parameters(), 1e-4))


def _vision(batch_size: int, family: str, name: str) -> Task:
    import timm
    import torchvision

    def images() -> torch.Tensor:
        return torch.randn(batch_size, 3, SIDE, SIDE)

    if family == "detector":
        small = {"min_size": 96, "max_size": 96, "box_batch_size_per_image": 16} if "rcnn" in name else {}
        model = torchvision.models.get_model(name, weights_backbone=None, num_classes=3, **small)
        boxes = {"boxes": torch.tensor([[8.0, 8.0, 40.0, 50.0]]), "labels": torch.tensor([1])}
        return Task(model, [(list(images().sigmoid()), [boxes] * batch_size) for _ in range(2)])
    if family == "segmenter":
        model = torchvision.models.get_model(name, weights_backbone=None, num_classes=CLASSES)
        data = [(images(), torch.randint(CLASSES, (batch_size, SIDE, SIDE))) for _ in range(2)]
        return Task(model, data, lambda outputs, labels: cross_entropy(outputs["out"], labels))
    if family == "timm":
        sized = {"img_size": SIDE} if name.endswith("_224") else {}
        model = timm.create_model(name, num_classes=CLASSES, **sized)
    else:
        model = torchvision.models.get_model(name, num_classes=CLASSES)
    return Task(model, [(images(), torch.randint(CLASSES, (batch_size,))) for _ in range(2)], cross_entropy)
