PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BACKEND ?= numpy
# The extra that each backend needs, besides the demo's own.
EXTRA_jax := ,jax
EXTRA_torch := ,torch
EXTRA_autograd := ,autograd
EXTRA_cupy := ,cuda13

.PHONY: demo test lint conformance docs bench test-gpu

demo: $(VENV)/.demo-$(BACKEND)
	$(BIN)/python examples/digits.py --backend $(BACKEND)

# The tests run side by side and call most programs once, so threads and XLA's optimiser only cost time.
test: export OMP_NUM_THREADS := 1
test: export ADINTERFACE_NUM_THREADS := 2
test: export JAX_DISABLE_MOST_OPTIMIZATIONS := 1
test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --dist worksteal -q -m "not gpu"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: $(VENV)/.dev
	$(BIN)/adinterface check numpy jax torch autograd --quick

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

# Installs nothing, so that it runs from a checkout with no network, on the packages that $(PYTHON) has.
test-gpu: export PYTHONPATH := .:backends:testsuite
# JAX would otherwise take most of the GPU's memory from CuPy and PyTorch.
test-gpu: export XLA_PYTHON_CLIENT_PREALLOCATE := false
test-gpu:
	$(PYTHON) -m pytest -q -m gpu tests/gpu
	$(PYTHON) -m adinterface_testsuite check cupy jax torch --device gpu
	$(PYTHON) -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@

$(VENV)/.demo-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[demo$(EXTRA_$*)]"
	touch $@
