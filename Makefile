PYTHON ?= python3
# `run` has only the harness, which then fetches the PyTorch that suits this machine's driver.
BIN := .venv-dev/bin
GPU_SITE := build/gpu-check

.PHONY: run test lint test-system gpu-check docker-lint docker-check

# For example: make run ARGS="resnet18 --mode infer"
run: .venv/.installed
	.venv/bin/ampbench run $(ARGS)

# Two files at a time with a thread each, since much of a test is one process starting up.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not system and not gpu" -n 2 --dist loadfile $(ARGS)

lint: .venv-dev/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs a C compiler and Chromium.
test-system: .venv-dev/.installed
	$(BIN)/pytest -m system

HADOLINT ?= hadolint
docker-lint:
	$(HADOLINT) docker/Dockerfile

docker-check:
	docker/check.sh

# Uses the packages that $(PYTHON) already has, and no network.
gpu-check: export PYTHONPATH := $(CURDIR)/$(GPU_SITE)$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check:
	rm -rf $(GPU_SITE) build/lib
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --target $(GPU_SITE) .
	$(PYTHON) -m ampbench run resnet50 --device cuda $(ARGS)
	$(PYTHON) -m pytest -m gpu tests/gpu
	$(PYTHON) benchmarks/h100.py

.venv-dev/.installed: EXTRAS := [torch,fp8,timm,hf,dev]
.venv/.installed .venv-dev/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "ampbench needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --constraint constraints.txt --editable ".$(EXTRAS)"
	touch $@
