# mkdir -p results && CALLER="$(id -u):$(id -g)" docker compose -f docker/compose.yaml run --rm gpu run resnet50
x-common: &common
  user: "${CALLER:?set CALLER to your user and group ids, so that the results are yours}"
  init: true
  network_mode: none
  shm_size: 8gb
  ulimits:
    memlock: -1
  volumes:
    - type: bind
      source: ${RESULTS:-../results}
      target: /results
    - type: bind
      source: ${DATA:-../examples}
      target: /data
      read_only: true

x-arguments: &arguments
  BASE: ${BASE:-debian:bookworm-slim}
  FRAMEWORKS: ${FRAMEWORKS:-torch}
  EXTRAS: ${EXTRAS:-}

services:
  gpu:
    <<: *common
    image: ampbench:cuda
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        <<: *arguments
        DEVICE: cuda
        CUDA: ${CUDA:-13}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

  cpu:
    <<: *common
    image: ampbench:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        <<: *arguments
        DEVICE: cpu
