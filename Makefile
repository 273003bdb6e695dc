PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

CXX_SOURCES = $(shell find csrc tests examples -regex '.*\.\(h\|cpp\|cu\|cuh\)')

# One architecture is quicker to build: that of this machine's GPUs, if it has any.
GPUS = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep '^[0-9]')
export TORCH_CUDA_ARCH_LIST ?= $(or $(sort $(GPUS)),9.0)
export DETOPS_DEVELOP = 1

# The wheel has a binding for each of these.
TORCH_VERSIONS = 2.11 2.12 2.13 2.14 2.15 2.16
OLDEST_AND_NEWEST = $(firstword $(TORCH_VERSIONS)) $(lastword $(TORCH_VERSIONS))

# Without their dependencies, since their OpenCV needs a display's libraries.
MMCV = mmcv-lite==2.1.0 mmengine==0.10.7

.PHONY: build demo wheel test test-all sanitize test-clang test-arm test-torch test-install
.PHONY: test-hosts test-wheel bench docs lint format
.NOTPARALLEL:

build: $(VENV)/.installed
	$(VENV)/bin/python setup.py --quiet build_ext --inplace
	$(VENV)/bin/pip install --quiet --no-build-isolation --no-deps --editable .

demo: build
	$(VENV)/bin/python examples/mask_rcnn.py $(ARGS)

wheel: $(VENV)/.installed
	scripts/build_wheel.sh $(TORCH_VERSIONS)

test: build
	$(VENV)/bin/cmake --build build/develop --target detops_emulated
	OMP_WAIT_POLICY=passive $(VENV)/bin/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-all:
	$(MAKE) test ARGS='-m ""'
	$(MAKE) sanitize test-clang test-arm test-torch test-install test-hosts

sanitize: build
	scripts/sanitize.sh $(ARGS)

test-clang: build
	scripts/test_clang.sh $(ARGS)

test-arm: $(VENV)/.installed
	scripts/test_arm.sh $(firstword $(TORCH_VERSIONS)) $(ARGS)

test-torch: build
	for version in $(OLDEST_AND_NEWEST); do scripts/test_torch.sh $$version $(ARGS) || exit; done

test-install: $(VENV)/.installed
	scripts/test_install.sh $(firstword $(TORCH_VERSIONS))

test-hosts: build
	scripts/test_hosts.sh $(ARGS)

test-wheel: wheel
	scripts/test_wheel.sh $(OLDEST_AND_NEWEST) 2.14

bench: build
	$(VENV)/bin/python -m benchmarks $(ARGS)

docs: $(VENV)/.installed
	rm -rf build/docs && mkdir -p build/docs
	cp -r README.md CHANGELOG.md CONTRIBUTING.md docs examples build/docs
	$(VENV)/bin/mkdocs build

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	@$(VENV)/bin/clang-format --dry-run --Werror $(CXX_SOURCES)

format: $(VENV)/.installed
	$(VENV)/bin/ruff format
	$(VENV)/bin/ruff check --fix
	@$(VENV)/bin/clang-format -i $(CXX_SOURCES)

$(VENV)/.installed: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --requirement $<
	$(VENV)/bin/pip install --no-deps $(MMCV)
	touch $@
