PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Paddle has no build for a later Python, so its tests and the race against it get an environment.
PADDLE_PYTHON ?= python3.13
WITH_PADDLE := $(MAKE) PYTHON=$(PADDLE_PYTHON) VENV=.venv-paddle
# The generator runs from the sources, so that `check` sees generated/ before a build refreshes it.
OPFORGE := PYTHONPATH=codegen:runtime $(BIN)/python -m opforge_codegen
PARALLEL := -q -n auto --maxprocesses 8 --dist loadgroup
SOURCES := ops.yaml setup.py $(shell find codegen runtime layers -type f ! -name '*.so' ! -name '*.pyc')

.PHONY: example test test-project test-paddle test-long build generate check lint docs clean
.PHONY: bench bench-gpu
.PHONY: sanitize sanitize-address sanitize-thread
.PHONY: gpu test-gpu sanitize-gpu sanitize-memcheck sanitize-racecheck

example: build
	$(BIN)/python examples/word_vectors.py

test: build $(VENV)/has-docs
	$(BIN)/python -m pytest $(PARALLEL)

test-project: build
	cd examples/activations && $(abspath $(BIN))/opforge test && $(abspath $(BIN))/pytest -q

test-paddle:
	$(WITH_PADDLE) build
	.venv-paddle/bin/python -m pip install -q paddlepaddle mpi4py mpich
	.venv-paddle/bin/python -m pytest $(PARALLEL) -k paddle \
	tests/frameworks/test_arrays.py tests/distributed tests/test_docs.py

test-long: build
	OPFORGE_TESTS_SLOW=1 $(BIN)/python -m pytest -q tests/ops/test_huge.py
	OPFORGE_TESTS_FUZZ_CASES=1000000 OPFORGE_TESTS_LEAK_REPEATS=2500 \
	$(BIN)/python -m pytest $(PARALLEL) tests/safety

sanitize: sanitize-address sanitize-thread

sanitize-address sanitize-thread: sanitize-%: build
	$(BIN)/python tests/safety/sanitize.py $* $(PARALLEL)

# The GPU's targets need PyTorch built for CUDA, and take CuPy and JAX too if they are installed.
test-gpu: gpu
	$(BIN)/python -m pytest $(PARALLEL) tests/devices \
	tests/distributed/test_alone.py::test_device_arrays tests/distributed/test_launches.py::test_nccl

sanitize-gpu: sanitize-memcheck sanitize-racecheck

# PyTorch's cache of memory would hide an array's ends, but a graph's capture needs it.
sanitize-memcheck sanitize-racecheck: sanitize-%: gpu
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $* --kernel-name kne=run \
	$(if $(filter memcheck,$*),--padding 32) \
	--target-processes all --launch-timeout 0 --report-api-errors no --error-exitcode 1 \
	$(BIN)/python -m pytest $(PARALLEL) tests/devices -k "torch and not captured and not overhead"

bench-gpu: gpu
	$(BIN)/python -m benchmarks.gpu

# Without a GPU the tests would be skipped, and so pass.
gpu: build $(VENV)/has-bench $(VENV)/has-cuda
	$(BIN)/python -c "import torch, cuda.bindings; print(torch.cuda.get_device_name())"

build: $(VENV)/built

generate check: $(VENV)/has-dev
	$(OPFORGE) $@

lint: $(VENV)/has-dev $(VENV)/has-docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: build $(VENV)/has-docs
	$(OPFORGE) docs

bench:
	$(WITH_PADDLE) build .venv-paddle/has-bench
	.venv-paddle/bin/python -m benchmarks

clean:
	rm -rf build $(VENV)/built .venv-paddle/built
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
