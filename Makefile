PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint wheel-check bench

demo: $(VENV)/.core
	$(BIN)/sketchla demo

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/.lint
	bash .ci/wheel-check $(BIN)/python

bench: $(VENV)/.test
	$(BIN)/python benchmarks/run.py $(SUITES) $(if $(SAVE),--save $(SAVE))

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[test]"
	touch $@

$(VENV)/.lint: $(VENV)/.test
	$(BIN)/python -m pip install -q -e ".[lint]"
	touch $@
