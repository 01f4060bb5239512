"""NVIDIA's libraries for TensorFlow and JAX, which would otherwise take the newest of each."""

CUDA_12 = (
    "nvidia-cublas-cu12==12.9.3.13",
    "nvidia-cuda-cccl-cu12==12.9.27",
    "nvidia-cuda-cupti-cu12==12.9.79",
    "nvidia-cuda-nvcc-cu12==12.9.86",
    "nvidia-cuda-nvrtc-cu12==12.9.86",
    "nvidia-cuda-runtime-cu12==12.9.79",
    "nvidia-cudnn-cu12==9.10.2.21",  # 9.11 dropped the cards before Turing, which only CUDA 12 serves
    "nvidia-cufft-cu12==11.4.1.4",
    "nvidia-cusolver-cu12==11.7.5.82",
    "nvidia-cusparse-cu12==12.5.10.65",
    "nvidia-nccl-cu12==2.32.7",
    "nvidia-nvjitlink-cu12==12.9.86",
    "nvidia-nvshmem-cu12==3.9.1",
)
CURAND_12 = "nvidia-curand-cu12==10.3.10.19"  # only TensorFlow needs it
CUDA_13 = (
    "nvidia-cublas==13.11.0.59",
    "nvidia-cuda-cccl==13.3.5.0.6",
    "nvidia-cuda-crt==13.5.79",
    "nvidia-cuda-cupti==13.5.76",
    "nvidia-cuda-nvcc==13.5.37",
    "nvidia-cuda-nvrtc==13.5.79",
    "nvidia-cuda-runtime==13.5.76",
    "nvidia-cudnn-cu13==9.29.0.40",
    "nvidia-cufft==12.5.0.65",
    "nvidia-cusolver==12.4.2.4",
    "nvidia-cusparse==12.9.8.2",
    "nvidia-nccl-cu13==2.32.7",
    "nvidia-nvjitlink==13.5.79",
    "nvidia-nvshmem-cu13==3.9.1",
    "nvidia-nvvm==13.5.79",
)
