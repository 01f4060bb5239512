PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
GPU_SITE := build/gpu-check

.PHONY: run test lint test-system gpu-check

# For example: make run ARGS="resnet18 --mode infer"
run: .venv/.run
	$(BIN)/ampbench run $(ARGS)

test: lint
	$(BIN)/pytest -m "not system and not gpu"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs a C compiler and Chromium.
test-system: .venv/.dev
	$(BIN)/pytest -m system

# Uses the packages that $(PYTHON) already has, and no network.
gpu-check: export PYTHONPATH := $(CURDIR)/$(GPU_SITE)$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check:
	rm -rf $(GPU_SITE) build/lib
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --target $(GPU_SITE) .
	$(PYTHON) -m ampbench run resnet50 --device cuda $(ARGS)
	$(PYTHON) -m pytest -m gpu tests/gpu

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ampbench needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[torch]"
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[torch,dev]"
	touch $@ .venv/.run
