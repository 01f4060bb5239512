PYTHON ?= python3
# `run` has only the harness, which then fetches the PyTorch that suits this machine's driver.
BIN := .venv-dev/bin
GPU_SITE := build/gpu-check

.PHONY: run test test-quick lint test-system gpu-check gpu-site gpu-run gpu-test gpu-targets docker-check

# For example: make run ARGS="resnet18 --mode infer"
run: .venv/.installed
	.venv/bin/ampbench run $(ARGS)

# Two files at a time with a thread each, since much of a test is one process starting up.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not system and not gpu" -n 2 --dist loadfile $(ARGS)

# The tests that start no framework.
test-quick: .venv-dev/.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/quick -n 2 $(ARGS)

lint: .venv-dev/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint docker/Dockerfile

# Needs a C compiler, Chromium, and Slurm's and munge's programs, which it starts on loopback.
test-system: .venv-dev/.installed
	$(BIN)/pytest -m system

docker-check:
	docker/check.sh

# These use the packages that $(PYTHON) already has, and no network.
gpu-check: gpu-run gpu-test gpu-targets
gpu-site gpu-run gpu-test gpu-targets: export PYTHONPATH := $(CURDIR)/$(GPU_SITE)$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-site:
	rm -rf $(GPU_SITE) build/lib
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --target $(GPU_SITE) .
gpu-run: gpu-site
	$(PYTHON) -m ampbench run resnet50 --device cuda $(ARGS)
gpu-test: gpu-site
	$(PYTHON) -m pytest -m gpu tests/gpu
gpu-targets: gpu-site
	$(PYTHON) benchmarks/h100.py

.venv-dev/.installed: EXTRAS := [torch,fp8,timm,hf,onnxruntime,dev]
.venv/.installed .venv-dev/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "ampbench needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --constraint constraints.txt --editable ".$(EXTRAS)"
	touch $@
