PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BACKEND ?= numpy
# The extra that each backend needs, besides the demo's own.
EXTRA_jax := ,jax
EXTRA_torch := ,torch
EXTRA_autograd := ,autograd
EXTRA_cupy := ,cuda13

GPU_PARTS := test-gpu-cupy test-gpu-conformance test-gpu-frameworks test-gpu-bench
REPORTS ?= gpu-reports
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

.PHONY: demo test test-whole test-scipy test-clang lint conformance mutants docs bench test-gpu $(GPU_PARTS)

# Packages are installed uncompiled, and each of the many processes would compile them again.
unexport PYTHONDONTWRITEBYTECODE

demo: $(VENV)/.demo-$(BACKEND)
	$(BIN)/python examples/digits.py --backend $(BACKEND)

# The tests run side by side and call most programs once, so threads and XLA's optimiser only cost time.
test test-clang test-newest test-oldest test-platforms: export OMP_NUM_THREADS := 1
test test-clang test-newest test-oldest test-platforms: export ADINTERFACE_NUM_THREADS := 2
test test-newest test-oldest: export JAX_DISABLE_MOST_OPTIMIZATIONS := 1
PYTEST := -m pytest -n auto --dist worksteal -q -m "not gpu and not platforms"

test: $(VENV)/.dev
	$(BIN)/python $(PYTEST) $(ARGS)

# Where `make test` takes a sample of a table, these take every row.
test-whole:
	ADINTERFACE_WHOLE_SWEEP=1 $(MAKE) test

test-scipy:
	$(MAKE) test-whole ARGS="tests/scipy $(ARGS)"

include tests/platforms/environments.mk

test-clang: $(VENV)/.dev
	CC=clang $(BIN)/python -m pytest -n auto -q tests/native/test_kernels.py tests/native/test_flow.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: $(VENV)/.dev
	$(BIN)/adinterface check numpy jax torch autograd --quick

mutants: $(VENV)/.dev
	$(BIN)/python tests/suite/mutants.py $(ARGS)

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# These install nothing, so that they run from a checkout with no network, on the packages that $(PYTHON) has.
# The most telling part comes first, and a failure stops neither its part nor the next.
test-gpu:
	$(MAKE) --keep-going $(GPU_PARTS)

$(GPU_PARTS): export PYTHONPATH := $(CURDIR):$(CURDIR)/backends:$(CURDIR)/testsuite$(PYTHONPATH:%=:%)
# JAX would otherwise take most of the GPU's memory from CuPy and PyTorch.
$(GPU_PARTS): export XLA_PYTHON_CLIENT_PREALLOCATE := false
$(GPU_PARTS): | $(REPORTS)

CHECK_ON_GPU = $(PYTHON) -m adinterface_testsuite check --device gpu --jobs $(JOBS) --dtype float64 --dtype float32

test-gpu-cupy: export OMP_NUM_THREADS := 1
test-gpu-cupy:
	$(PYTHON) -m pytest -n $(JOBS) --dist worksteal -q -m gpu --tb=short --junitxml $(REPORTS)/cupy.xml tests/gpu

test-gpu-conformance:
	$(CHECK_ON_GPU) cupy --json $(REPORTS)/conformance.json $(ARGS)

test-gpu-frameworks:
	$(CHECK_ON_GPU) jax torch --quick --json $(REPORTS)/frameworks.json $(ARGS)

test-gpu-bench:
	$(PYTHON) -m benchmarks.gpu --report $(REPORTS)/bench.txt $(ARGS)

$(REPORTS):
	mkdir -p $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[bench]"
	touch $@

$(VENV)/.demo-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[demo$(EXTRA_$*)]"
	touch $@
