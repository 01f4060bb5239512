"""`timm:NAME`: any model of the timm library, at its own input size."""

from ampbench import Size, Workload

TIMM = Workload(
    summary="Any timm model; with a tag, as in resnet18.a1_in1k, its pretrained weights",
    builders={"torch": "ampbench_workloads.timm_models.torch:build"},
    standard=Size(64),
    small=Size(2),
    optional_shape={"image_size": 224, "classes": 1000},
    takes_images=True,
    attends=True,
    takes_name=True,
    packages={"torch": ("timm==1.0.32",)},
)
