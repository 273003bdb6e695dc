PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

CXX_SOURCES = $(shell find csrc tests examples -regex '.*\.\(h\|cpp\|cu\|cuh\)')

# One architecture is quicker to build: that of this machine's GPUs, if it has any.
GPUS = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep '^[0-9]')
export TORCH_CUDA_ARCH_LIST ?= $(or $(sort $(GPUS)),9.0)
export DETOPS_DEVELOP = 1

.PHONY: build demo test sanitize bench lint format

build: $(VENV)/.installed
	$(VENV)/bin/python setup.py --quiet build_ext --inplace
	$(VENV)/bin/pip install --quiet --no-build-isolation --no-deps --editable .

demo: build
	$(VENV)/bin/python examples/mask_rcnn.py $(ARGS)

test: build
	$(VENV)/bin/cmake --build build/develop --target detops_emulated
	OMP_WAIT_POLICY=passive $(VENV)/bin/pytest --numprocesses 2 --dist worksteal $(ARGS)

sanitize: build
	scripts/sanitize.sh $(ARGS)

bench: build
	$(VENV)/bin/python -m benchmarks $(ARGS)

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(CXX_SOURCES)

format: $(VENV)/.installed
	$(VENV)/bin/ruff format
	$(VENV)/bin/ruff check --fix
	$(VENV)/bin/clang-format -i $(CXX_SOURCES)

$(VENV)/.installed: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --requirement $<
	touch $@
