PYTHON ?= python3
BIN := .venv/bin
# PyTorch's idle threads must sleep, or two processes would spin on each other's cores.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile
DATA ?= data
# The GPU targets install nothing: they take a Python that has PyTorch for CUDA, and the package from the checkout.
GPU_PYTHON := PYTHONPATH=src$(if $(PYTHONPATH),:$(PYTHONPATH)) $(PYTHON)
GPU_TESTS := tests/ops/test_cuda.py tests/engine/test_eager.py tests/engine/test_cuda.py tests/training/test_cuda.py

.PHONY: demo test test-all test-gpu lint bench bench-gpu

demo: .venv/run-installed
	$(BIN)/uwaga chat "Why is the sky blue?"

test: lint
	$(PYTEST) -m "not large"

test-all: lint .venv/harness-installed
	$(PYTEST)

test-gpu:
	$(GPU_PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch sees no GPU')"
	OMP_NUM_THREADS=1 $(GPU_PYTHON) -m pytest --numprocesses auto --maxprocesses 16 $(GPU_TESTS) $(ARGS)

lint: .venv/test-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/test-installed
	$(BIN)/python -m benchmarks "$(DATA)" $(ARGS)

bench-gpu:
	$(GPU_PYTHON) -m benchmarks.gpu $(ARGS)

.venv/run-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/test-installed: .venv/run-installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@

.venv/harness-installed: .venv/test-installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[harness]"
	touch $@
