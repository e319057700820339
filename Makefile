PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The generator runs from the sources, so that `check` sees generated/ before a build refreshes it.
OPFORGE := PYTHONPATH=codegen:runtime $(BIN)/python -m opforge_codegen
PARALLEL := -q -n auto --maxprocesses 8 --dist loadgroup
SOURCES := ops.yaml setup.py $(shell find codegen runtime layers -type f ! -name '*.so' ! -name '*.pyc')

.PHONY: example test test-project test-long build generate check lint docs bench bench-gpu clean
.PHONY: sanitize sanitize-address sanitize-thread

example: build
	$(BIN)/python examples/word_vectors.py

test: build $(VENV)/has-docs
	$(BIN)/python -m pytest $(PARALLEL)

test-project: build
	cd examples/activations && $(abspath $(BIN))/opforge test && $(abspath $(BIN))/pytest -q

test-long: build
	OPFORGE_TESTS_SLOW=1 $(BIN)/python -m pytest -q tests/ops/test_huge.py
	OPFORGE_TESTS_FUZZ_CASES=1000000 OPFORGE_TESTS_LEAK_REPEATS=2500 \
	$(BIN)/python -m pytest $(PARALLEL) tests/safety

sanitize: sanitize-address sanitize-thread

sanitize-address sanitize-thread: sanitize-%: build
	$(BIN)/python tests/safety/sanitize.py $* $(PARALLEL)

build: $(VENV)/built

generate check: $(VENV)/has-dev
	$(OPFORGE) $@

lint: $(VENV)/has-dev $(VENV)/has-docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: build $(VENV)/has-docs
	$(OPFORGE) docs

bench: build $(VENV)/has-bench
	$(BIN)/python -m benchmarks

# It needs PyTorch built for CUDA, and races CuPy and JAX too if they are installed.
bench-gpu: build $(VENV)/has-bench $(VENV)/has-cuda
	$(BIN)/python -m benchmarks.gpu

clean:
	rm -rf build $(VENV)/built
	find runtime generated -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The dependencies and one extra, without the project itself.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -c "import tomllib; p = tomllib.load(open('$<', 'rb'))['project']; \
	print(*p['dependencies'], *p['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/python -m pip install -q -r $@.txt
	mv $@.txt $@

$(VENV)/built: $(VENV)/has-dev $(SOURCES)
	if [ -e $@ ]; then $(BIN)/python setup.py -q build_ext --inplace; \
	else $(BIN)/python -m pip install -q --no-build-isolation --no-deps -e .; fi
	touch $@
