PYTHON ?= python3
BIN := .venv/bin
# PyTorch's idle threads must sleep, or two processes would spin on each other's cores.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile
DATA ?= data

.PHONY: demo test test-all lint bench

demo: .venv/run-installed
	$(BIN)/uwaga chat "Why is the sky blue?"

test: lint
	$(PYTEST) -m "not large"

test-all: lint
	$(PYTEST)

lint: .venv/test-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/test-installed
	$(BIN)/python -m benchmarks "$(DATA)" $(ARGS)

.venv/run-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/test-installed: .venv/run-installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@
