PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_FILES = $(shell find csrc tests benchmarks examples -name '*.[ch]')
TIDY_FILES ?= $(shell find csrc -name '*.c' -not -path 'csrc/compat/*')

.PHONY: build demo demo-torch test test-mock test-gpu gpu-wheels lint lint-python lint-c lint-mock format clean bench bench-overhead bench-compute

build: $(VENV)/.test
	@$(BIN)/python build_ext.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[test]'
	@touch $@

$(VENV)/.lint: $(VENV)/.test
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[test,lint]'
	@touch $@

demo: build
	@sim=$$($(BIN)/hamipy smi -L >/dev/null 2>&1 || echo --sim); set -ex; \
	$(BIN)/hamipy probe $$sim --memory 2000m --cores 30; \
	$(BIN)/hamipy run $$sim --memory 2000m --cores 30 -- $(BIN)/python examples/fill_memory.py --smi

# Real PyTorch, libcuda and nvidia-smi, on the mock kernel driver; docs/contributing.md.
demo-torch: build
	VENV=$(VENV) .ci/fetch frameworks
	@HAMIPY_HOME=$(abspath build/demo-home) $(BIN)/python -m tests.nvmock sh -exc '\
		$(BIN)/hamipy run --memory 2000m --cores 30 -- .downloads/frameworks/bin/python examples/train.py; \
		$(BIN)/hamipy why'

test: build
	$(BIN)/python -m pytest -n 2 --ignore tests/mock $(ARGS)

# NVIDIA's own libraries and the frameworks, on the mock kernel driver; docs/contributing.md.
test-mock: build
	VENV=$(VENV) .ci/fetch mock frameworks
	.ci/fetch-cluster
	TEST_EVERYTHING=1 $(BIN)/python -m pytest -n 2 -o testpaths=tests/mock $(ARGS)

# It installs nothing from the network. docs/contributing.md covers a machine with no $(VENV).
test-gpu:
	@if $(BIN)/python -c 'import hamipy._native' 2>/dev/null; then \
		$(BIN)/python build_ext.py && $(BIN)/python -m tests.gpu $(ARGS); \
	else \
		[ ! -d wheelhouse ] || $(PYTHON) -m pip install -q --disable-pip-version-check --no-index \
			--no-deps --upgrade --target build/gpu-site wheelhouse/*.whl; \
		PYTHONPATH=build/gpu-site$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m tests.gpu $(ARGS); \
	fi

# What test-gpu needs besides the built checkout, for that machine's Python.
gpu-wheels: build
	$(BIN)/python -m pip download -q --disable-pip-version-check --only-binary :all: -d wheelhouse \
		$(if $(FOR_PYTHON),--python-version $(FOR_PYTHON)) cffi click nvidia-ml-py prometheus-client psutil

# LIBRARY=/path/to/libvgpu.so measures another enforcer in the same run; ONLY=text picks rows.
BENCH_OPTIONS = $(addprefix --library ,$(LIBRARY)) --only '$(ONLY)'
.PHONY: bench-cost bench-coordinator bench-queues
# A missed target fails the run, but only after every table is printed.
bench:
	@$(MAKE) -j1 -k bench-cost bench-overhead bench-compute bench-views bench-coordinator bench-queues bench-parking

bench-overhead: build
	$(BIN)/python -m benchmarks.overhead $(BENCH_OPTIONS)

bench-cost bench-compute: bench-%: build
	VENV=$(VENV) .ci/fetch mock
	$(BIN)/python -m benchmarks.$* $(BENCH_OPTIONS)

.PHONY: bench-views
bench-views: build
	$(BIN)/python -m benchmarks.views

bench-coordinator: build
	.ci/fetch-cluster
	$(BIN)/python -m benchmarks.coordinator; status=$$?; \
	$(BIN)/python -m benchmarks.coordinator_sharing && exit $$status

bench-queues: build
	$(BIN)/python -m benchmarks.queues; status=$$?; \
	$(BIN)/python -m benchmarks.queues_scale && exit $$status

.PHONY: bench-parking
bench-parking: build
	VENV=$(VENV) .ci/fetch mock
	$(BIN)/python -m tests.gpu --mock --only parking.cost --report build/bench-parking.json

.PHONY: dist
dist: $(VENV)/.test
	release/fetch
	$(BIN)/python release/dist.py

# examples/kubernetes/base and canary, from the Helm chart.
.PHONY: manifests
manifests: $(VENV)/.test
	.ci/fetch-cluster
	$(BIN)/python release/manifests.py .downloads/cluster/bin/helm

# docs/reference, from the source.
.PHONY: docs
docs: build
	$(BIN)/python release/reference.py

# The long forms of tests/faults.
.PHONY: soak breaks
soak: build
	$(BIN)/python -m tests.faults.soak $(ARGS)
	SOAK=1 TEST_EVERYTHING=1 $(BIN)/python -m pytest tests/faults

breaks: build
	$(BIN)/python -m tests.faults.breaks $(ARGS)

lint: lint-python lint-c

lint-python: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lint-c: $(VENV)/.lint
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	CFLAGS=-Werror $(BIN)/python build_ext.py --into build/strict
	@echo $(TIDY_FILES) | xargs -n 4 -P 2 sh -c \
		'$(BIN)/clang-tidy --quiet "$$@" -- '"$$($(BIN)/python build_ext.py --flags)" tidy

# The mock's C needs NVIDIA's headers, so `make lint` checks only its format.
lint-mock: $(VENV)/.lint
	VENV=$(VENV) .ci/fetch mock
	for driver in 535 550; do \
		CFLAGS=-Werror $(BIN)/python -m tests.nvmock --driver $$driver true || exit; \
	done
	@$(BIN)/python -c 'from tests.nvmock.build import flags; print(*flags("550"), sep="\n")' \
		>build/nvmock/compile_flags.txt
	@find tests/nvmock -name '*.c' | xargs -n 4 -P 2 $(BIN)/clang-tidy --quiet -p build/nvmock

format: $(VENV)/.lint
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .
	@$(BIN)/clang-format -i $(C_FILES)

clean:
	rm -rf build dist hamipy/lib hamipy/*.so *.egg-info
