PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# A process that has run out of tests takes some of the other's, so that no long file ends alone.
USUAL_TESTS := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not window"
# For the passes that compile the engine in another way. They leave out the tests that compile in processes
# of their own, and those that score a whole data set. They take only the time that the other tests leave, so may wait long.
ENGINE_TESTS := nice -n 19 $(BIN)/python -m pytest --quiet -p no:cacheprovider --timeout 2400 tests/engine \
	--ignore tests/engine/test_jit.py -k "not generic_processor and not on_val"
AVX2 := NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+bmi,+bmi2,+sse4.2,+popcnt,+lzcnt
HAS_AVX2 := $(BIN)/python -c "import llvmlite.binding as llvm; exit(not llvm.get_host_cpu_features().get('avx2'))"
PACKAGES := $(dir $(wildcard pipeline/modeseek/*/__init__.py))

.PHONY: demo test test-usual test-bounds test-avx2 test-napari compile coverage lint benchmark constraints

demo: $(VENV)/.installed
	$(BIN)/modeseek demo

test: $(VENV)/.installed-test
	$(MAKE) --jobs 4 test-usual test-bounds test-avx2

test-usual: $(VENV)/.installed-test
	$(MAKE) lint compile
	$(USUAL_TESTS) --durations 25
	$(MAKE) test-napari

# Not part of `make test`, since counting slows the tests. It counts the lines that ran in pytest's own processes,
# and not those of workers.
# The engine's own tests are left out too: they mostly compile, which takes far longer while lines are counted.
coverage: compile
	$(USUAL_TESTS) --cov --cov-report=
	@for package in $(PACKAGES); do \
		echo "$$($(BIN)/coverage report --format total --include "$$package*")% $$package"; \
	done
	@echo "$$($(BIN)/coverage report --format total)% of all lines"

# Or else each of the tests' processes would compile the engine for itself, all at once.
compile: $(VENV)/.installed-test
	$(BIN)/python -c "import modeseek, imagecodecs; \
		modeseek.segment(imagecodecs.imread('pipeline/modeseek/samples/coffee.png')); \
		sets = {'nuclei': {'model': 'nuclei-fluorescent'}, 'cells': {'seeds': 'nuclei', 'channels': [0]}, \
			'spots': {'method': 'spots', 'parent': 'cells'}}; \
		modeseek.segment(imagecodecs.imread('pipeline/modeseek/nuclei/field.png'), {'objects': sets})"

# Qt gets a process of its own, and a virtual screen where there is one.
test-napari: $(VENV)/.installed-test
	$(if $(shell command -v xvfb-run),xvfb-run --auto-servernum) $(BIN)/python -m pytest --quiet -p no:cacheprovider \
		tests/view -m window

# Compiled code does not check its indices unless it is told to.
test-bounds: $(VENV)/.installed-test
	NUMBA_BOUNDSCHECK=1 $(ENGINE_TESTS)

# Vectors of 8 floats, also on a processor that has wider ones.
test-avx2: $(VENV)/.installed-test
	if $(HAS_AVX2); then $(AVX2) $(ENGINE_TESTS); else echo "SKIPPED test-avx2: this processor has no AVX2"; fi

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Writes build/site/index.html, and fails on a broken link. tests/test_docs.py does the same, and runs the examples.
.PHONY: docs
docs: | $(BIN)/python
	$(INSTALL) --editable ".[docs]"
	$(BIN)/mkdocs build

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
	$(INSTALL) --editable ".[test,geo,s3,jobqueue,medical,microscopy,napari]"
	touch $@ $(VENV)/.installed
