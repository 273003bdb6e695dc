PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

CXX_SOURCES = $(shell find csrc tests examples -regex '.*\.\(h\|cpp\|cu\|cuh\)')

.PHONY: build demo test bench lint format

build: $(VENV)/.installed
	@echo "Building detops; the first time takes a few minutes."
	DETOPS_DEVELOP=1 $(VENV)/bin/pip install --quiet --no-build-isolation --no-deps --editable .

demo: build
	$(VENV)/bin/python examples/mask_rcnn.py $(ARGS)

test: build
	$(VENV)/bin/pytest $(ARGS)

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
