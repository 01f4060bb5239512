# Build from the repository's root: docker build -f docker/Dockerfile -t ampbench .
# BASE is any Debian or Ubuntu image whose python3 is 3.11 or later.
ARG BASE=debian:bookworm-slim
# cuda or cpu
ARG DEVICE=cuda

FROM ${BASE} AS system
# torch.compile needs the compiler and Python's headers, and MXNet the two libraries.
# Debian drops superseded versions, so a pin here would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates g++ libgomp1 libquadmath0 python3 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
ENV AMPBENCH_CACHE_DIR=/opt/ampbench \
    UV_PYTHON_INSTALL_DIR=/opt/ampbench/python \
    PATH=/opt/ampbench/harness/bin:$PATH

FROM system AS build
ARG DEVICE
# Any of torch, tensorflow, mxnet, jax (or all four), onnxruntime and tensorrt, with commas
ARG FRAMEWORKS=torch
# 13 needs driver 580 and a card from Turing on; 12 needs driver 525
ARG CUDA=13
# Any of timm, hf, fp8 and int8, with commas
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY harness harness
COPY workloads workloads
# The optional secret `ca` is a certificate bundle, for a proxy with an authority of its own.
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca SSL_CERT_FILE=/run/secrets/ca; fi \
    && python3 -m venv /opt/ampbench/harness \
    && pip install --no-cache-dir --constraint constraints.txt . \
    && if [ "$DEVICE" = cuda ]; then set -- --cuda "$CUDA"; else set -- --device "$DEVICE"; fi \
    && UV_NO_CACHE=1 ampbench env create "$FRAMEWORKS" "$@" --with "$EXTRAS" \
    && chmod -R a+rX /opt/ampbench

FROM system AS image
ARG DEVICE
COPY --from=build /opt/ampbench /opt/ampbench
RUN useradd --non-unique --uid 1000 --no-create-home ampbench && install -d -o 1000 /results
# HOME and USER suit any --user. Without a GPU, a CUDA image says so and does not fall back on the CPU.
ENV AMPBENCH_DEVICE=${DEVICE} \
    AMPBENCH_OFFLINE=1 \
    HOME=/tmp/home \
    USER=ampbench \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
# Runs go to results/ under the working folder, and so to /results.
WORKDIR /
ENTRYPOINT ["ampbench"]
CMD ["run"]
