PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint benchmark constraints

demo: $(VENV)/.installed
	$(BIN)/modeseek demo

test: lint
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs MODESEEK_TEST_DATA; see docs/performance.md.
benchmark: | $(BIN)/python
	$(INSTALL) --editable ".[benchmark]"
	$(BIN)/python benchmarks/speed.py

# Needs uv. One file pins every supported Python and platform.
constraints:
	uv pip compile --quiet pyproject.toml --universal --python-version 3.11 --all-extras \
		--no-header --no-annotate --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[test,s3,jobqueue,geo]"
	touch $@ $(VENV)/.installed
