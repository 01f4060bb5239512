"""`hf:NAME`: a Hugging Face model or adapter, by name or folder, with its pretrained weights."""

from ampbench import Size, Workload

HUGGING_FACE = Workload(
    summary="A Hugging Face text, image or audio model, by name or folder, with its weights",
    builders={"torch": "ampbench_workloads.huggingface.torch:build"},
    standard=Size(16),
    small=Size(1),
    optional_shape={"length": 128},
    modes=("train", "infer", "generate"),
    attends=True,
    takes_name=True,
    packages={"torch": ("transformers==5.27.1", "peft==0.22.0", "pillow==13.0.0")},
)
