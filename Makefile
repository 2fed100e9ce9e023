PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs wheel-check bench

demo: $(VENV)/.core
	$(BIN)/sketchla demo

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# -E reads every page afresh, since a page that has not changed can still hold a broken link.
docs: $(VENV)/.docs
	$(BIN)/python -m sphinx -q -E --fail-on-warning -c docs -d build/doctrees . build/site
	cp build/site/README.html build/site/index.html
	@echo "Open build/site/index.html"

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

$(VENV)/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[docs]"
	touch $@

$(VENV)/.lint: $(VENV)/.test
	$(BIN)/python -m pip install -q -e ".[lint]"
	touch $@
